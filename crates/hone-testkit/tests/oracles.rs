//! The reference and the decoders against outside implementations.

use std::path::Path;

use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device, Graph};
use hone_models::Checkpoint;
use hone_testkit::oracle::{self, Oracle};
use hone_testkit::{generated, logits, preset, preset_graph};
use hone_weights::{Gguf, TensorType, Value};

fn reference(graph: Graph, format: CacheFormat) -> Box<dyn Device> {
    Box::new(Reference::new(graph, format))
}

#[test]
fn the_reference_matches_llama_cpp_and_transformers() {
    oracle::check(&reference);
}

/// Both forms of a checkpoint are held to the same logits, and so to each other.
#[test]
#[ignore = "needs the files of tools.oracles.record_transformers --llama-cpp"]
fn converted_folders() {
    let converted = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/converted");
    for layout in oracle::layouts() {
        let file = converted.join(format!("{layout}.gguf"));
        oracle::check_model(&reference, &file, &format!("folders/{layout}"));
    }
}

#[test]
fn planted_faults_do_not_match() {
    let faults = [
        ("tiny-llama", "f32", "llama.rope.freq_base", Value::Float(6e5)),
        ("tiny-llama", "q4_k_m", "llama.rope.freq_base", Value::Float(1e6)),
        ("tiny-qwen35moe", "f32", "qwen35moe.rope.dimension_count", Value::Integer(62)),
        ("tiny-qwen35moe", "q4_k_m", "qwen35moe.expert_used_count", Value::Integer(3)),
        ("tiny-gemma3", "f32", "gemma3.attention.sliding_window", Value::Integer(17)),
        ("tiny-gemma3-scaled", "f32", "gemma3.rope.scaling.factor", Value::Float(4.0)),
        ("tiny-gemma4", "f32", "gemma4.rope.freq_base_swa", Value::Float(1.2e4)),
        ("tiny-gemma4-moe", "q4_k_m", "gemma4.attention.sliding_window", Value::Integer(15)),
        ("tiny-lfm2moe", "f32", "lfm2moe.expert_weights_scale", Value::Float(1.1)),
        ("tiny-nemotron_h_moe", "f32", "nemotron_h_moe.expert_weights_scale", Value::Float(2.4)),
    ];
    for (name, quant, key, value) in faults {
        let mut gguf = Gguf::open(&preset(name, quant)).unwrap();
        gguf.metadata.insert(key, value);
        let graph = Checkpoint::from_gguf(Path::new(name), gguf).unwrap().graph().unwrap();
        let verdict = Oracle::read(&format!("{name}-{quant}"))
            .judge(&mut Reference::new(graph, CacheFormat::F16), 64);
        println!("{name} {quant} with a wrong {key}: {verdict:?}");
        assert!(verdict.is_err());
    }
}

#[test]
fn one_logit_that_is_not_finite_fails() {
    let (oracle, graph) = (Oracle::read("tiny-llama-f32"), preset_graph("tiny-llama", "f32"));
    let mut found = logits(&mut Reference::new(graph, CacheFormat::F16), &oracle.tokens, 64);
    assert!(oracle.compare(&found).is_ok());
    *found[40].last_mut().unwrap() = f32::NAN;
    assert!(oracle.compare(&found).unwrap_err().contains("position 40"));
}

#[test]
fn decoders_match_the_gguf_package() {
    let names = TensorType::ALL.map(|kind| kind.to_string());
    let file =
        generated("oracles.decoded_blocks", &names.each_ref().map(String::as_str), "blocks.gguf");
    let tensors = Gguf::open(&file).unwrap().tensors;
    assert!(tensors.iter().step_by(2).map(|blocks| blocks.kind()).eq(TensorType::ALL));
    for [blocks, decoded] in tensors.as_chunks().0 {
        let same = |(a, b): (f32, f32)| a == b || (a.is_nan() && b.is_nan());
        assert_eq!(blocks.shape(), decoded.shape());
        assert!(blocks.to_f32().into_iter().zip(decoded.to_f32()).all(same), "{blocks:?}");
    }
}
