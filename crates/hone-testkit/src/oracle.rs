//! Holds a device to outside logits: llama.cpp's for the tiny presets, and transformers' for the
//! tiny folders. The scripts in `tools/oracles/` recorded them.

use std::path::{Path, PathBuf};
use std::{fs, iter};

use half::f16;
use hone_check::Replay;
use hone_graph::{CacheFormat, Device, Entry, Output, PAGE_TOKENS, Span, Step};
use hone_models::Checkpoint;

use crate::conformance::{Load, LoadPart};
use crate::presets::oracles;

use crate::{drafter_oracle, folder, kl_divergence, logits, preset, relative_error};

const POSITIONS: usize = 100;
/// Rounding may flip an expert at one position in a hundred.
const MATCHING_POSITIONS: usize = 99;
/// With operands rounded to f16 these miss that rule: experts tie in the first three, and the last two
/// magnify even the rounding of the reference's cache to 0.004. So each is also run with the
/// reference's choice of experts, and then held to its limit here at every position.
pub const ROUNDING_SENSITIVE: [(&str, f64); 4] = [
    ("tiny-qwen3moe-f32", 3e-3),
    ("tiny-inkling-f32", 5e-3),
    ("folders/gemma4-moe", 2e-2),
    ("folders/gemma4-unified", 2e-2),
];
/// Rounding activations to bytes flips one of their few experts, which outweighs all other errors.
/// So devices that do it meet the same rule with the reference's choice of experts.
pub const TIES_IN_BYTES: [&str; 2] = ["tiny-nemotron_h_moe-q4_k_m", "tiny-gpt-oss-mxfp4"];
/// In whole steps, with the device's own choice.
const MATCHING_SENSITIVE_POSITIONS: usize = 80;
pub(crate) const MAX_RELATIVE_ERROR: f64 = 1e-2;
/// A prefill whose border lies inside a page and a sliding window, and a decode.
const CHUNKS: [usize; 2] = [61, 1];

/// Either way, says what was measured.
pub type Verdict = Result<String, String>;

/// Every stored oracle, in prefill and in decode.
pub fn check(load: Load) {
    report(stored().iter().flat_map(|name| verdicts(load, name)));
}

/// The same for a device that rounds activations to bytes.
pub fn check_rounded(load: LoadPart) {
    report(stored().iter().flat_map(|name| rounded_verdicts(load, name)));
}

/// The same for one that also rounds the operands of its matmuls to f16.
pub fn check_gpu(load: LoadPart) {
    report(stored().iter().flat_map(|name| gpu_verdicts(load, name)));
}

/// The name of every oracle, such as `tiny-llama-f32` or `folders/gemma3`.
pub fn stored() -> Vec<String> {
    let within = |prefix| names(prefix).into_iter().map(move |name| format!("{prefix}{name}"));
    wanted(["", "folders/", "drafts/", "drafters/"].into_iter().flat_map(within).collect())
}

/// `HONE_ORACLES` narrows a run to the names that hold its text, for work on one family.
fn wanted(mut names: Vec<String>) -> Vec<String> {
    let part = std::env::var("HONE_ORACLES").unwrap_or_default();
    names.retain(|name| name.contains(&part));
    assert!(!names.is_empty(), "no oracle's name holds {part}");
    names
}

/// Runs an oracle's model.
pub fn verdicts(load: Load, name: &str) -> Vec<Verdict> {
    match name.split_once('/') {
        Some(("drafts", model)) => {
            vec![named(name, judge_drafts(load, model, &Oracle::read(name)))]
        }
        Some(("drafters", drafter)) => vec![named(name, drafter_oracle::verdict(load, drafter))],
        _ => judge_model(load, &model_of(name), name, &Oracle::read(name)),
    }
}

fn rounded_verdicts(load: LoadPart, name: &str) -> Vec<Verdict> {
    match TIES_IN_BYTES.contains(&name) {
        true => replayed_verdicts(load, name, |oracle, logits| oracle.compare(logits)),
        false => verdicts(&|graph, format| load(graph, format), name),
    }
}

pub fn gpu_verdicts(load: LoadPart, name: &str) -> Vec<Verdict> {
    let whole: Load = &|graph, format| load(graph, format);
    let Some(&(_, limit)) = ROUNDING_SENSITIVE.iter().find(|it| it.0 == name) else {
        return rounded_verdicts(load, name);
    };
    let replayed = replayed_verdicts(load, name, |oracle, logits| {
        let worst = oracle.errors(logits).into_iter().fold(0.0, f64::max);
        let figure = format!("relative error {worst:.2e} at the worst position");
        if worst < limit { Ok(figure) } else { Err(figure) }
    });
    let oracle = Oracle { matching: MATCHING_SENSITIVE_POSITIONS, ..Oracle::read(name) };
    [judge_model(whole, &model_of(name), name, &oracle), replayed].concat()
}

/// With the reference's choice of experts.
fn replayed_verdicts(
    load: LoadPart,
    name: &str,
    judge: impl Fn(&Oracle, &[Vec<f32>]) -> Verdict,
) -> Vec<Verdict> {
    let oracle = Oracle::read(name);
    let graph = Checkpoint::open(&model_of(name)).and_then(|it| it.graph()).expect("a valid model");
    let replay = Replay::record(&graph, CacheFormat::F16, &oracle.tokens);
    let mut device = load(graph, CacheFormat::F16);
    let verdicts = CHUNKS.map(|chunk| {
        let logits = replay.logits_of(&mut *device, iter::repeat(chunk)).expect("valid steps");
        named(&format!("{name} replayed in steps of {chunk}"), judge(&oracle, &logits))
    });
    verdicts.into()
}

fn model_of(name: &str) -> PathBuf {
    name.strip_prefix("folders/").map(folder).unwrap_or_else(|| {
        let (model, quant) = name.rsplit_once('-').expect("a preset and its quantisation");
        preset(model, quant)
    })
}

/// Prints them all, and then panics if any is a mismatch.
pub fn report(verdicts: impl IntoIterator<Item = Verdict>) {
    let mismatches: Vec<_> =
        verdicts.into_iter().filter_map(|it| it.map(|figure| println!("{figure}")).err()).collect();
    assert!(mismatches.is_empty(), "these do not match their oracles:\n{}", mismatches.join("\n"));
}

/// Holds the model at `path` to the oracle of this name.
pub fn check_model(load: Load, path: &Path, oracle: &str) {
    report(judge_model(load, path, oracle, &Oracle::read(oracle)));
}

fn judge_model(load: Load, path: &Path, name: &str, oracle: &Oracle) -> Vec<Verdict> {
    let graph = Checkpoint::open(path).and_then(|it| it.graph());
    let mut device = load(graph.unwrap_or_else(|error| panic!("{error}")), CacheFormat::F16);
    let judge =
        |chunk| named(&format!("{name} in steps of {chunk}"), oracle.judge(&mut *device, chunk));
    CHUNKS.map(judge).into()
}

/// The MTP block, each guess from the device's own hidden state.
fn judge_drafts(load: Load, model: &str, oracle: &Oracle) -> Verdict {
    let checkpoint = Checkpoint::open(&preset(model, "f32")).expect("a valid preset");
    let graph = checkpoint.graph_with_mtp().expect("a valid preset");
    let mut embeddings = vec![0.0; graph.input_width(Entry::DRAFT).expect("a block that drafts")];
    let mut device = load(graph, CacheFormat::F16);
    let mut run = |position: usize, token: u32, embeddings: Vec<f32>| {
        let outputs = vec![Output { logits: true, hidden: true, ..Output::default() }];
        let (tokens, pages) = (vec![token], (0..=(position / PAGE_TOKENS) as u32).collect());
        let entry = if embeddings.is_empty() { Entry::DECODE } else { Entry::DRAFT };
        let span = Span { position, tokens, pages, outputs, embeddings, ..Span::default() };
        device.run(Step { entry, spans: vec![span] }).expect("a valid step").rows.remove(0)
    };
    let mut guesses = Vec::new();
    for (position, &token) in oracle.tokens.iter().enumerate() {
        guesses.push(run(position, token, embeddings.clone()).logits);
        // A wrong draft's entry in the cache must not outlive the ordinary step.
        run(position, 0, embeddings);
        embeddings = run(position, token, Vec::new()).hidden;
    }
    oracle.compare(&guesses)
}

pub(crate) fn named(trial: &str, verdict: Verdict) -> Verdict {
    let name = |figure| format!("{trial}: {figure}");
    verdict.map(name).map_err(name)
}

/// What [`folder`] takes.
pub fn layouts() -> Vec<String> {
    wanted(names("folders"))
}

fn names(within: &str) -> Vec<String> {
    let files = fs::read_dir(oracles().join(within)).expect("stored oracles");
    let paths = files.map(|file| file.expect("stored oracles").path());
    let name = |path: PathBuf| Some(path.file_name()?.to_str()?.strip_suffix(".bin")?.to_owned());
    let mut names: Vec<String> = paths.filter_map(name).collect();
    assert!(!names.is_empty(), "no oracle is stored");
    names.sort();
    names
}

pub struct Oracle {
    pub tokens: Vec<u32>,
    /// The first ones of each position, computed in f32 throughout.
    logits: Vec<f32>,
    /// For quantised weights, how far llama.cpp's integer kernels are from `logits`.
    peer_divergence: Option<f64>,
    matching: usize,
}

impl Oracle {
    pub fn read(name: &str) -> Self {
        let bytes = fs::read(oracles().join(format!("{name}.bin"))).expect("a stored oracle");
        let (divergence, rest) = bytes.split_first_chunk().expect("a whole oracle");
        let (tokens, logits) = rest.as_chunks().0.split_at(POSITIONS);
        Self {
            tokens: tokens.iter().map(|&it| u16::from_le_bytes(it).into()).collect(),
            logits: logits.iter().map(|&it| f16::from_le_bytes(it).to_f32()).collect(),
            peer_divergence: Some(f32::from_le_bytes(*divergence).into()).filter(|&it| it > 0.0),
            matching: MATCHING_POSITIONS,
        }
    }

    pub fn judge(&self, device: &mut dyn Device, chunk: usize) -> Verdict {
        self.compare(&logits(device, &self.tokens, chunk))
    }

    /// Infinite for a position with a logit that is not finite.
    fn errors(&self, actual: &[Vec<f32>]) -> Vec<f64> {
        assert_eq!(actual.len(), POSITIONS);
        let error = |(actual, expected): (&Vec<f32>, &[f32])| {
            let is_finite = actual.iter().all(|logit| logit.is_finite());
            if is_finite {
                relative_error(&actual[..expected.len()], expected)
            } else {
                f64::INFINITY
            }
        };
        actual.iter().zip(self.logits.chunks(self.logits.len() / POSITIONS)).map(error).collect()
    }

    pub fn compare(&self, actual: &[Vec<f32>]) -> Verdict {
        let mut errors = self.errors(actual);
        if let Some(position) = errors.iter().position(|error| !error.is_finite()) {
            return Err(format!("a logit at position {position} is not finite"));
        }
        let (matches, figure) = if let Some(peer) = self.peer_divergence {
            let kept = self.logits.len() / POSITIONS;
            let rows = actual.iter().map(|row| &row[..kept]).zip(self.logits.chunks(kept));
            let ours = rows.map(|(a, b)| kl_divergence(a, b)).sum::<f64>() / POSITIONS as f64;
            (ours <= 2.0 * peer, format!("mean KL divergence {ours:.2e}, llama.cpp's {peer:.2e}"))
        } else {
            errors.sort_by(f64::total_cmp);
            let within = errors.partition_point(|&error| error < MAX_RELATIVE_ERROR);
            let error = errors[MATCHING_POSITIONS - 1];
            let figure = format!("relative error {error:.2e} at 99% of positions; {within} match");
            (within >= self.matching, figure)
        };
        if matches { Ok(figure) } else { Err(figure) }
    }
}
