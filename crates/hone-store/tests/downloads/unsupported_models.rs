//! Models that hone cannot run are refused before their weights are fetched.

use std::fs;

use crate::external_models::model;
use crate::mock::Fault;
use crate::{CONFIG, assert_fails, fetch, set_up};

const MIB: usize = 1 << 20;

/// The tiny model as a file of this size, with `inserted` keys in front of its own.
fn file(mebibytes: usize, inserted: &[(&str, &str)]) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let mut bytes = model();
    for (key, value) in inserted {
        bytes[16] += 1;
        bytes.splice(24..24, [text(key), 8u32.to_le_bytes().into(), text(value)].concat());
    }
    bytes.resize(mebibytes * MIB, 0);
    bytes
}

/// Overwrites what follows `marker` at a distance.
fn edited(mut bytes: Vec<u8>, marker: &str, distance: usize, new: &[u8]) -> Vec<u8> {
    let start = bytes.windows(marker.len()).position(|it| it == marker.as_bytes()).unwrap();
    bytes[start + marker.len() + distance..][..new.len()].copy_from_slice(new);
    bytes
}

fn of_an_unknown_type(mebibytes: usize) -> Vec<u8> {
    edited(file(mebibytes, &[]), "blk.0.attn_q.weight", 20, &[34])
}

#[test]
fn a_type_scaling_splitter_or_key_that_hone_lacks_is_refused_from_the_header() {
    let cases = [
        (of_an_unknown_type(6), "has type TQ1_0"),
        (file(6, &[("llama.rope.scaling.type", "longrope")]), "longrope RoPE scaling"),
        (edited(file(6, &[]), "tokenizer.ggml.pre", 12, b"novel"), "splitting rule \"novel\""),
        (file(6, &[("prism.hadamard.transform", "walsh")]), "prism.hadamard.transform"),
    ];
    for (refused, cause) in cases {
        let (mock, store, home) = set_up(&[("m-Q4_K_M.gguf", &refused)]);
        assert_fails(&store, "hf:o/r", cause);
        assert_eq!(mock.take_offsets(), [0]);
        assert!(store.inventory().unwrap().is_empty());
        assert_eq!(fs::read_dir(home.path().join("models/files/o/r")).unwrap().count(), 0);
    }
}

#[test]
fn the_refusal_names_the_nearest_file_that_runs() {
    let files = [
        ("m-Q8_0.gguf", &file(9, &[])[..]),
        ("m-IQ3_M.gguf", &of_an_unknown_type(4)),
        ("m-IQ2_M.gguf", &of_an_unknown_type(4)),
        ("m-Q3_K_S.gguf", &of_an_unknown_type(4)),
        ("m-Q4_0.gguf", &file(6, &[])),
    ];
    let (mock, store, _home) = set_up(&files);
    assert_fails(&store, "hf:o/r:IQ3_M", "`hone pull hf:o/r:m-Q4_0` fetches the nearest that runs");
    assert_eq!(mock.take_offsets(), [0, 0, 0]);
    assert_eq!(fetch(&store, "hf:o/r:m-Q4_0").unwrap().id, "m-Q4_0");
}

#[test]
fn a_long_header_is_read_to_its_end_through_faults() {
    let long =
        [("llama.rope.scaling.type", "longrope"), ("general.description", &"x".repeat(2 * MIB))];
    let (mock, store, _home) = set_up(&[("m.gguf", &file(9, &long))]);
    mock.plan(&[Fault::DropAfter(10), Fault::Status(503), Fault::IgnoreRange, Fault::IgnoreRange]);
    assert_fails(&store, "hf:o/r", "longrope RoPE scaling");
    assert_eq!(mock.take_offsets(), [0, 0, 0, MIB]);
}

#[test]
fn a_model_that_runs_passes_on_its_header_alone() {
    for name in ["tiny-qwen35moe", "tiny-gemma3"] {
        let mut bytes = fs::read(hone_testkit::preset(name, "q4_k_m")).unwrap();
        bytes.resize(bytes.len() + MIB, 0);
        let (_mock, store, _home) = set_up(&[("m.gguf", &bytes)]);
        fetch(&store, "hf:o/r").unwrap().check().unwrap();
    }
}

#[test]
fn a_folders_tokenizer_is_refused_before_its_weights() {
    let tokenizer = br#"{"model": {"type": "Unigram"}}"#;
    let files =
        [("model.safetensors", &b"w"[..]), ("config.json", CONFIG), ("tokenizer.json", tokenizer)];
    let (mock, store, _home) = set_up(&files);
    assert_fails(&store, "hf:o/r", "only BPE is supported");
    assert_eq!((mock.take_offsets().len(), store.inventory().unwrap().len()), (2, 0));
}

#[test]
fn a_stored_model_that_cannot_run_is_listed_with_the_reason() {
    let (_mock, store, home) = set_up(&[]);
    let path = home.path().join("m.gguf");
    fs::write(&path, edited(file(6, &[]), "tokenizer.ggml.pre", 12, b"novel")).unwrap();
    store.add(&fetch(&store, path.to_str().unwrap()).unwrap()).unwrap();
    assert!(store.inventory().unwrap()[0].problem.as_ref().unwrap().contains("\"novel\""));
}
