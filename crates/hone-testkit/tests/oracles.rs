//! The reference and the decoders against outside implementations.

use std::fs;
use std::path::Path;

use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Device, Graph};
use hone_models::Checkpoint;
use hone_testkit::oracle::{self, Oracle};
use hone_testkit::{generated, logits, preset, preset_graph, relative_error};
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

/// Every weight is exactly what MLX decodes, and the logits are MLX's.
#[test]
#[ignore = "needs the folders of tools.oracles.pack_folders"]
fn packed_folders() {
    let tokens = Oracle::read("folders/llama").tokens;
    let judge = |decoded: &Path| -> Result<String, String> {
        let open = |path: &Path| Checkpoint::open(path).and_then(|it| it.graph());
        let packed = open(&decoded.with_extension("")).map_err(|it| it.to_string())?;
        for (ours, theirs) in packed.weights().iter().zip(open(decoded).unwrap().weights()) {
            assert!(ours.to_f32() == theirs.to_f32(), "{ours:?} of {decoded:?}");
        }
        let bytes = fs::read(decoded.join("logits.bin")).unwrap();
        let expected = Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)));
        let found = logits(&mut Reference::new(packed, CacheFormat::F16), &tokens, 61);
        let rows = found.iter().zip(expected.chunks(found[0].len()));
        let within = rows.filter(|(ours, theirs)| relative_error(ours, theirs) < 1e-2).count();
        let figure = format!("{:?}: {within} positions match", decoded.file_stem().unwrap());
        if within >= 99 { Ok(figure) } else { Err(figure) }
    };
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/packed");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let decoded = Vec::from_iter(paths.filter(|it| it.extension().is_some()));
    assert!(!decoded.is_empty());
    oracle::report(decoded.iter().map(|it| judge(it)));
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
        ("tiny-qwen3next", "f32", "qwen3next.rope.dimension_count", Value::Integer(62)),
        ("tiny-qwen4exp", "f32", "qwen4exp.attention.indexer.top_k", Value::Integer(68)),
        ("tiny-qwen4exp", "f32", "qwen4exp.ple.eos_token_id", Value::Integer(3)),
        ("tiny-inkling", "f32", "inkling2_loop.loop.count", Value::Integer(3)),
        ("tiny-inkling", "f32", "inkling2_loop.attention.log_scale_floor", Value::Integer(48)),
        ("tiny-inkling", "f32", "inkling2_loop.attention.qk_clip", Value::Float(8.5)),
        ("tiny-gpt-oss", "f32", "gpt-oss.attention.sliding_window", Value::Integer(17)),
        ("tiny-gpt-oss", "f32", "gpt-oss.rope.scaling.factor", Value::Float(24.0)),
        ("tiny-gpt-oss", "mxfp4", "gpt-oss.rope.scaling.yarn_truncate", Value::Integer(0)),
        ("tiny-mistral3", "f32", "mistral3.attention.temperature_scale", Value::Float(0.05)),
        ("tiny-mistral3", "f32", "mistral3.rope.scaling.yarn_beta_slow", Value::Float(2.0)),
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
    let names = Vec::from_iter(TensorType::in_gguf().map(|kind| kind.to_string()));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let file = generated("oracles.decoded_blocks", &names, "blocks.gguf");
    let tensors = Gguf::open(&file).unwrap().tensors;
    assert!(tensors.iter().step_by(2).map(|blocks| blocks.kind()).eq(TensorType::in_gguf()));
    for [blocks, decoded] in tensors.as_chunks().0 {
        let same = |(a, b): (f32, f32)| a == b || (a.is_nan() && b.is_nan());
        assert_eq!(blocks.shape(), decoded.shape());
        assert!(blocks.to_f32().into_iter().zip(decoded.to_f32()).all(same), "{blocks:?}");
    }
}
