//! An engine must reply alike with drafts and without them.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hone_engine::{
    Config, DiskConfig, Embeddings, Engine, Event, Generation, Media, Request, Sampler, Summary,
};
use hone_graph::{CacheFormat, Graph};
use hone_models::DrafterFile;
use hone_weights::{Gguf, Value};

use crate::conformance::Load;
use crate::{Random, drafter, drafter_oracle, preset_graph};

/// Noise then decides nearly alone. Drafts share it, so even random weights have most accepted.
const HOT: f32 = 100.0;
/// Its replies cross a page's border.
const PROMPT_TOKENS: usize = 54;
/// Enough for a snapshot at the end of each.
const REPLY_TOKENS: usize = 36;
const MAX_LOGPROB_ERROR: f32 = 0.03;
/// Their sequences keep the most kinds of state.
pub const PRESETS_FOR_TURNS: [&str; 2] = ["tiny-qwen4exp", "tiny-inkling"];

struct Reply {
    tokens: Vec<u32>,
    logprobs: Vec<f32>,
    summary: Summary,
}

/// Alone, in a batch, after an image, and from a cached prefix in memory and on disk. `folder` is
/// for saved context. Says how many drafts were accepted.
pub fn check(load: Load, name: &str, folder: &Path) -> String {
    let mut file = Gguf::open(&drafter(name, "f32")).expect("a valid preset");
    let plain = drafter_oracle::target(name).graph().expect("a valid preset");
    // Else a selector would leave out what the noise picks.
    file.metadata.insert("dflash.selector_top_k", Value::Integer(plain.vocabulary() as i64));
    let drafting = drafter_oracle::graph_with(name, &DrafterFile::from_gguf(Path::new(name), file));
    let [expected, actual] = [plain, drafting].map(|graph| replies(load, &graph, folder));
    for (number, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert_alike(actual, expected, &format!("{name}: reply {number}"));
    }
    let accepted = Vec::from_iter(actual.iter().map(|it| it.summary.accepted_drafts));
    let drafted: usize = actual.iter().map(|it| it.summary.drafted_tokens).sum();
    let figure = format!("{name}: of {drafted} drafts, each reply accepted {accepted:?}");
    // How much is drafted later depends on timings, but each engine starts from its estimates.
    assert!(accepted[0] > 0 && accepted[accepted.len() - 2] > 0, "{figure}");
    assert!(drafted > accepted.iter().sum(), "{figure}");
    figure
}

/// Three turns of a preset: with drafts from repeated text, and from a cached prefix in memory and
/// on disk. Each is held to a new engine that does not speculate.
pub fn check_turns(load: Load, preset: &str, folder: &Path) {
    let graph = &preset_graph(preset, "f32");
    let reply =
        |engine: &Engine, prompt: &[u32]| finish(ask(engine, prompt.into(), HOT, Vec::new()));
    let plain = |prompt: &[u32]| reply(&start(load, graph, false, None), prompt);
    // The seed must bring no near tie between experts or blocks, which a GPU's rounding would decide.
    let mut random = Random::new(8);
    let mut prompt = random.tokens(2 * PROMPT_TOKENS, graph.vocabulary());
    // The noise depends only on the prompt's length, so the reply will repeat this but for a token.
    let repeated = plain(&prompt).tokens;

    let mut turn = |engine: &Engine, prompt: &mut Vec<u32>| {
        let actual = reply(engine, prompt);
        assert_alike(&actual, &plain(prompt), &format!("{preset} after {} tokens", prompt.len()));
        prompt.extend([actual.tokens, random.tokens(5, graph.vocabulary())].concat());
        actual.summary
    };
    let engine = start(load, graph, true, Some(folder));
    // Measured times decide how long drafts are, so one may end just before the wrong token.
    let has_rejection = (REPLY_TOKENS / 2..REPLY_TOKENS - 8).any(|wrong| {
        prompt.truncate(2 * PROMPT_TOKENS);
        prompt[..REPLY_TOKENS].copy_from_slice(&repeated);
        prompt[wrong] ^= 1;
        let first = turn(&engine, &mut prompt);
        (1..first.drafted_tokens).contains(&first.accepted_drafts)
    });
    assert!(has_rejection, "no reply had both accepted and rejected drafts");
    let second = turn(&engine, &mut prompt);
    drop(engine);
    let third = turn(&start(load, graph, true, Some(folder)), &mut prompt);
    assert!(second.cached_tokens > 2 * PROMPT_TOKENS, "{second:?}");
    assert!(third.cached_tokens > second.cached_tokens, "{third:?}");
}

fn assert_alike(actual: &Reply, expected: &Reply, name: &str) {
    assert_eq!(actual.tokens, expected.tokens, "{name}");
    let errors = actual.logprobs.iter().zip(&expected.logprobs).map(|(a, b)| (a - b).abs());
    let worst = errors.fold(0.0, f32::max);
    assert!(worst < MAX_LOGPROB_ERROR, "{name} is off by {worst}");
}

fn start(load: Load, graph: &Graph, speculation: bool, folder: Option<&Path>) -> Engine {
    let disk = folder.map(|folder| DiskConfig {
        folder: folder.into(),
        model: "model".into(),
        identity: format!("{} bytes", graph.weight_bytes()),
        max_bytes: 1 << 30,
        save_after: Duration::MAX,
    });
    let config = Config { speculation, disk, ..Config::new(graph, CacheFormat::F16, 1024) };
    Engine::start(load(graph.clone(), CacheFormat::F16), config)
}

fn replies(load: Load, graph: &Graph, folder: &Path) -> Vec<Reply> {
    let start = || start(load, graph, graph.drafting().is_some(), Some(folder));
    let mut random = Random::new(7);
    let mut text = |len| random.tokens(len, graph.vocabulary());
    let (prompt, others) = (text(PROMPT_TOKENS), [text(9), text(40)]);

    let engine = start();
    let mut all = vec![finish(ask(&engine, prompt.clone(), HOT, Vec::new()))];
    let longer = [prompt, all[0].tokens.clone(), text(5)].concat();
    let batch = [
        ask(&engine, longer.clone(), HOT, Vec::new()),
        ask(&engine, others[0].clone(), HOT, Vec::new()),
        ask(&engine, others[1].clone(), HOT, vec![image(graph.embedding_width())]),
    ];
    all.extend(batch.map(finish));
    assert!(all[1].summary.cached_tokens > PROMPT_TOKENS, "{:?}", all[1].summary);
    drop(engine);

    let (engine, longest) = (start(), [longer.clone(), all[1].tokens.clone(), text(5)].concat());
    let resumed = finish(ask(&engine, longest, HOT, Vec::new()));
    assert!(resumed.summary.cached_tokens > longer.len(), "{:?}", resumed.summary);
    all.push(resumed);
    drop(engine);
    // Nearly all of its drafts are wrong.
    all.push(finish(ask(&start(), text(PROMPT_TOKENS), 0.7, Vec::new())));
    all
}

fn ask(engine: &Engine, prompt: Vec<u32>, temperature: f32, media: Vec<Media>) -> Generation {
    let sampler = Sampler { temperature, seed: Some(prompt.len() as u64), ..Sampler::default() };
    let (max_tokens, logprobs) = (Some(REPLY_TOKENS), Some(0));
    let request = Request { prompt, media, sampler, max_tokens, logprobs, ..Request::default() };
    engine.generate(request).expect("a valid request")
}

fn image(width: usize) -> Media {
    let fetch = Arc::new(move |place: Weak<Embeddings>| {
        let rows = Random::new(8).normals(12 * width, 0.0, 1.0);
        if let Some(place) = place.upgrade() {
            _ = place.set(Ok(rows));
        }
    });
    Media { rows: 20..32, hash: 1, columns: Some(4), fetch }
}

fn finish(events: Generation) -> Reply {
    let (mut tokens, mut logprobs) = (Vec::new(), Vec::new());
    for event in events {
        match event {
            Event::Token { token, logprobs: Some(it) } => {
                tokens.push(token);
                logprobs.push(it.logprob);
            }
            Event::Finished(summary) => return Reply { tokens, logprobs, summary },
            Event::Failed(failure) => panic!("{failure}"),
            _ => {}
        }
    }
    unreachable!("every request gets a last event")
}
