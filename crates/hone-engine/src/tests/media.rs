//! Prompts in which embeddings take the place of some tokens.

use std::ops::Range;
use std::sync::Weak;

use hone_graph::Entry;

use super::*;
use crate::{DiskConfig, Embeddings, Engine, Failure, Media};

const IMAGE: Range<usize> = 100..700;

fn image(seed: u64, rows: Range<usize>) -> Media {
    let values = Vec::from_iter(text(seed, rows.len()).into_iter().map(|it| it as f32));
    let fetch =
        move |place: Weak<Embeddings>| place.upgrade().unwrap().set(Ok(values.clone())).unwrap();
    Media { rows, hash: seed.into(), columns: None, fetch: Arc::new(fetch) }
}

/// An image whose embeddings the test must bring to the places that are asked for.
fn slow_image(seed: u64) -> (Media, Arc<Mutex<Vec<Weak<Embeddings>>>>) {
    let places = Arc::new(Mutex::new(Vec::new()));
    let asked = Arc::clone(&places);
    let fetch = Arc::new(move |place| asked.lock().unwrap().push(place));
    (Media { fetch, ..image(seed, IMAGE) }, places)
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
            let summary = harness.run(showing(image(seed, IMAGE), len)).summary();
            assert_eq!(summary.fetched_media, usize::from(summary.cached_tokens < IMAGE.end));
            summary.cached_tokens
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

/// Every page ends inside a tile, and the next prompt parts from this one soon after the last.
#[test]
fn a_tiled_image_comes_whole_from_disk_whatever_follows_it() {
    let folder = tempfile::tempdir().unwrap();
    let ask_once = |ending| {
        let (folder, model, identity) = (folder.path().into(), "m".into(), "a".into());
        let disk =
            DiskConfig { folder, model, identity, max_bytes: 1 << 20, save_after: Duration::MAX };
        let mut harness = Harness::with(KINDS[0], Config { disk: Some(disk), ..KINDS[0].config() });
        let media = (0..4).map(|tile| image(tile as u64, 5 + 66 * tile..69 + 66 * tile)).collect();
        let prompt = [text(1, 275), text(ending, 9)].concat();
        let summary = harness.run(Request { media, ..ask(&prompt, 3) }).summary();
        harness.scheduler.shut_down().unwrap();
        (summary.cached_tokens, summary.fetched_media)
    };
    assert_eq!([ask_once(2), ask_once(3)], [(0, 4), (267, 0)]);
}

/// Two images could agree in their first rows' share of the hash, as these are made to.
#[test]
fn a_match_that_ends_inside_an_image_does_not_count() {
    let mut harness = Harness::new(KINDS[0]);
    harness.run(showing(image(6, IMAGE.start..IMAGE.start + 4), 800));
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
    assert!(refusal(showing(Media { columns: Some(7), ..image(1, IMAGE) }, 800)).contains("grid"));
    let scored = Request { prompt_logprobs: true, ..showing(image(1, IMAGE), 800) };
    assert!(refusal(scored).contains("log-probabilities"));
}

#[test]
fn other_streams_go_on_while_an_image_is_encoded() {
    for kind in KINDS {
        let (mut harness, (slow, places)) = (Harness::new(kind), slow_image(5));
        let expected = plain_run(&showing(slow.clone(), 800), None);
        let (waiting, other) =
            (harness.send(showing(slow, 800)), harness.send(ask(&text(2, 50), 200)));
        harness
            .tick_until(|it| other.has_ended() && it.scheduler.idle_time() > Some(Duration::ZERO));
        assert_eq!((other.tokens().len(), waiting.has_ended()), (200, false));

        let [place] = <[_; 1]>::try_from(places.lock().unwrap().clone()).unwrap();
        (image(5, IMAGE).fetch)(place.clone());
        harness.tick_until(|_| !waiting.tokens().is_empty());
        harness.tick();
        assert!(place.upgrade().is_none(), "the embeddings outlive their use");
        harness.drain();
        assert_eq!(waiting.tokens(), expected);
    }
}

#[test]
fn an_image_that_fails_or_is_given_up_ends_only_its_request() {
    for kind in KINDS {
        let mut harness = Harness::new(kind);
        let outcomes = [Some(Err("no light".into())), Some(Ok(vec![0.0; 7])), None];
        for (outcome, cause) in outcomes.into_iter().zip(["no light", "rows of 1", ""]) {
            let (slow, places) = slow_image(5);
            let call = harness.send(Request { boundaries: Vec::new(), ..showing(slow, 800) });
            harness.tick_until(|it| it.scheduler.idle_time() > Some(Duration::ZERO));
            let place = places.lock().unwrap().remove(0);
            match outcome {
                Some(outcome) => place.upgrade().unwrap().set(outcome).unwrap(),
                None => call.cancel(),
            }
            harness.run(ask(&text(2, 50), 20));
            match call.events().pop().unwrap() {
                Event::Failed(Failure::Media(said)) => assert!(said.contains(cause), "{said}"),
                other => assert!(matches!(other, Event::Finished(_)) && cause.is_empty()),
            }
            assert!(place.upgrade().is_none());
        }
    }
}

#[test]
fn rows_that_see_each_other_lie_in_one_step() {
    for kind in KINDS {
        let mut harness =
            Harness::with(kind, Config { has_bidirectional_media: true, ..kind.config() });
        harness.model.machine().spans = Some(Vec::new());
        harness.model.machine().precise_rows = Some(32);
        let (stream, ranges) = (harness.send(ask(&text(2, 9), 400)), [9..320, 322..822, 830..900]);
        harness.tick_until(|_| !stream.tokens().is_empty());
        let media = (0..).zip(ranges.clone()).map(|(seed, rows)| image(seed, rows)).collect();
        harness.run(Request { media, ..ask(&text(1, 900), 5) });
        let spans = harness.model.machine().spans.take().unwrap();
        assert!(spans.into_iter().flat_map(|(_, span)| span.bidirectional).eq(ranges));

        let too_long = harness.send(showing(image(9, IMAGE), 800));
        harness.drain();
        assert!(matches!(too_long.events().last(), Some(Event::Failed(Failure::Media(_)))));
    }
}

#[test]
fn positions_after_a_grid_hold_for_replies_drafts_and_cached_turns() {
    // Grids of two rows by three columns, and of four by two.
    let grid = |seed, rows, columns| Media { columns: Some(columns), ..image(seed, rows) };
    let expected = |row: u32| match row {
        0..2 => [row; 3],
        2..8 => [2, 2 + (row - 2) / 3, 2 + (row - 2) % 3],
        8 => [5; 3],
        9..17 => [6, 6 + (row - 9) / 2, 6 + (row - 9) % 2],
        _ => [row - 7; 3],
    };
    for (kind, drafting) in KINDS.into_iter().flat_map(|kind| [(kind, MTP), (kind, BLOCKS)]) {
        let mut harness = Harness::with(kind, Config { drafting, ..kind.config() });
        harness.model.machine().spans = Some(Vec::new());
        for len in [100, 140] {
            let media = vec![grid(1, 2..8, 3), grid(2, 9..17, 2)];
            let call =
                harness.run(Request { media, boundaries: vec![90], ..ask(&text(1, len), 200) });
            assert_eq!(call.summary().fetched_media, if len == 100 { 2 } else { 0 });
        }
        let spans = harness.model.machine().spans.take().unwrap();
        assert!(
            spans.iter().any(|it| it.0 == Entry::DRAFT) && spans.iter().any(|it| it.1.drafts > 0)
        );
        for (_, span) in spans {
            for (row, position) in (span.position..span.end()).enumerate() {
                assert_eq!(span.rope_position(row), expected(position as u32), "at {position}");
            }
        }
    }
}
