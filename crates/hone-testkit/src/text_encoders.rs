//! Holds a device to sentence-transformers' results for tiny embedding and reranking models.
//! `tools/oracles/record_text_encoders.py` recorded them.

use std::path::PathBuf;

use hone_graph::{CacheFormat, Step};
use hone_models::{Purpose, TextEncoder};
use serde_json::Value;

use crate::conformance::Load;
use crate::oracle::{Verdict, report};
use crate::presets::{generated_from, generator_parts, oracles};

pub const TINY: [&str; 6] = [
    "tiny-bert",
    "tiny-bert-cased",
    "tiny-cross-encoder",
    "tiny-nomic-bert",
    "tiny-qwen3-embedding",
    "tiny-qwen3-reranker",
];
/// Of a vector, as a share of its length; and of a logit, which is about one.
const MAX_ERROR: f32 = 5e-3;

pub fn folder(name: &str) -> PathBuf {
    generated_from(generator_parts(), "synth.write_text_encoder", &[name], name)
}

/// With the folder's weights.
pub fn file(name: &str) -> PathBuf {
    let (arguments, output) = (["--quant", "f32", name], format!("{name}.gguf"));
    generated_from(generator_parts(), "synth.write_text_encoder", &arguments, &output)
}

pub fn recorded(name: &str) -> Value {
    hone_weights::read_json(&oracles().join(format!("text_encoders/{name}.json"))).expect("JSON")
}

/// Every model, as a folder and as a GGUF file.
pub fn check(load: Load) {
    report(TINY.iter().flat_map(|name| {
        [folder(name), file(name)].map(|path| {
            let verdict = judge(load, &TextEncoder::open(&path).expect("a valid model"), name);
            let named = |text| format!("{}: {text}", path.display());
            verdict.map(named).map_err(named)
        })
    }));
}

/// Runs the recorded texts in one step, and then each alone.
pub fn judge(load: Load, encoder: &TextEncoder, name: &str) -> Verdict {
    let recorded = recorded(name);
    let cases = recorded["results"].as_array().expect("a list");
    let mut device = load(encoder.graph.clone(), CacheFormat::F16);
    let span = |case: &Value| {
        let tokens = serde_json::from_value(case["tokens"].clone()).expect("tokens");
        encoder.span(tokens, case["second_text"].as_u64().map(|it| it as usize))
    };
    let mut errors = Vec::new();
    for batch in [&cases[..]].into_iter().chain(cases.chunks(1)) {
        let output = device.run(Step::encode(batch.iter().map(span).collect()));
        let pooled = output.map_err(|error| error.to_string())?.values;
        assert_eq!(pooled.len(), batch.len() * encoder.width());
        for (case, row) in batch.iter().zip(pooled.chunks(encoder.width())) {
            let expected: Vec<f32> =
                serde_json::from_value(case["result"].clone()).expect("floats");
            errors.push(error(encoder, &encoder.finish(row, None), &expected));
        }
    }
    let figure = format!("error {:.1e} at worst", errors.iter().copied().fold(0.0, f32::max));
    if errors.iter().all(|&error| error < MAX_ERROR) { Ok(figure) } else { Err(figure) }
}

fn error(encoder: &TextEncoder, found: &[f32], expected: &[f32]) -> f32 {
    let length = |squares: f32| squares.sqrt();
    let own = length(expected.iter().map(|it| it * it).sum());
    // A GGUF file cannot say that its vectors keep their length.
    let (factor, size) = match encoder.purpose() {
        Purpose::Reranking => (1.0, 1.0),
        _ if encoder.normalizes => (own.recip(), 1.0),
        _ => (1.0, own),
    };
    length(found.iter().zip(expected).map(|(a, b)| (a - factor * b).powi(2)).sum()) / size
}
