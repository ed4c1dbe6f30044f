//! Prompts in which embeddings take the place of some tokens.

use std::ops::Range;

use super::*;
use crate::{DiskConfig, Engine, Media};

const IMAGE: Range<usize> = 100..700;

fn image(seed: u64, rows: Range<usize>) -> Media {
    let embeddings = text(seed, rows.len()).into_iter().map(|it| it as f32).collect();
    Media { rows, hash: seed.into(), embeddings }
}

/// The prompt's own tokens are the same whatever the image.
fn showing(image: Media, len: usize) -> Request {
    Request { media: vec![image], boundaries: vec![IMAGE.start, 790], ..ask(&text(1, len), 30) }
}

#[test]
fn an_image_is_cached_by_its_content_in_memory_and_on_disk() {
    for kind in KINDS {
        let folder = tempfile::tempdir().unwrap();
        let start = || {
            let (folder, model, identity) = (folder.path().into(), "m".into(), "a".into());
            let disk = DiskConfig {
                folder,
                model,
                identity,
                max_bytes: 1 << 20,
                save_after: Duration::MAX,
            };
            Harness::with(kind, Config { disk: Some(disk), ..kind.config() })
        };
        let cached = |harness: &mut Harness, seed, len| {
            harness.run(showing(image(seed, IMAGE), len)).hit().cached
        };
        let mut harness = start();
        assert_eq!(cached(&mut harness, 5, 800), 0);
        assert!(cached(&mut harness, 5, 850) >= 790, "{kind:?}");
        assert_eq!(cached(&mut harness, 6, 850), IMAGE.start, "{kind:?}");
        assert_eq!(harness.run(ask(&text(1, 850), 3)).hit().cached, IMAGE.start, "{kind:?}");
        harness.scheduler.shut_down().unwrap();

        let mut harness = start();
        assert!(cached(&mut harness, 7, 900) <= IMAGE.start, "{kind:?}");
        assert!(cached(&mut harness, 5, 900) >= 768, "{kind:?}");
    }
}

/// Two images could agree in their first rows' share of the hash, as these are made to.
#[test]
fn a_match_that_ends_inside_an_image_does_not_count() {
    let mut harness = Harness::new(KINDS[0]);
    harness.run(showing(Media { hash: 6, ..image(5, IMAGE.start..IMAGE.start + 4) }, 800));
    assert_eq!(harness.run(showing(image(6, IMAGE), 800)).hit().cached, IMAGE.start);
}

#[test]
fn the_key_of_a_text_is_that_of_the_first_release() {
    let folder = tempfile::tempdir().unwrap();
    let disk = DiskConfig {
        folder: folder.path().into(),
        model: "m".into(),
        identity: "a".into(),
        max_bytes: 1 << 20,
        save_after: Duration::MAX,
    };
    let mut harness = Harness::with(KINDS[0], Config { disk: Some(disk), ..KINDS[0].config() });
    harness.run(ask(&[1, 2, 3], 0));
    harness.scheduler.shut_down().unwrap();
    let hash = xxhash_rust::xxh3::xxh3_128;
    let key = hash(&[&[0; 16][..], &[1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0]].concat());
    assert!(folder.path().join(format!("m/{:032x}", key ^ hash(b"a"))).exists());
}

#[test]
fn media_that_does_not_fit_is_refused() {
    let engine = Engine::start(Box::new(KINDS[0].model()), KINDS[0].config());
    let refusal = |request| engine.generate(request).err().unwrap().to_string();
    assert!(refusal(showing(image(1, IMAGE), 699)).contains("within the prompt"));
    assert!(refusal(showing(image(1, 5..8), 800)).contains("4 rows or more"));
    assert!(refusal(showing(Media { rows: 5..20, ..image(1, IMAGE) }, 800)).contains("each of 1"));
    let scored = Request { prompt_logprobs: true, ..showing(image(1, IMAGE), 800) };
    assert!(refusal(scored).contains("log-probabilities"));
}
