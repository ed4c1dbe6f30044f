//! What opens, what is refused, and that a folder runs like its GGUF file.

use std::fs;
use std::path::Path;

use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Graph};
use hone_models::{Checkpoint, ModelError};
use hone_testkit::{Random, logits, preset, preset_graph, relative_error};
use hone_weights::{Gguf, Tensor, Value};
use serde_json::{Value as Json, json};
use tempfile::{TempDir, tempdir};

#[test]
fn presets_describe_their_layers() {
    let llama = Checkpoint::open(&preset("tiny-llama", "q4_k_m")).unwrap();
    assert_eq!((llama.architecture(), llama.context_length()), ("llama", 4096));
    assert_eq!(llama.cache_format(), CacheFormat::K8V4);
    let counts =
        |graph: Graph| (graph.caches().count(), graph.states().count(), graph.vocabulary());
    assert_eq!(counts(llama.graph().unwrap()), (3, 0, 1024));
    // The sixth block predicts further tokens, and is left out.
    assert_eq!(counts(preset_graph("tiny-qwen35moe", "q4_k_m")), (1, 4, 1024));
}

fn edited(name: &str, edit: impl FnOnce(&mut Gguf)) -> Result<Graph, ModelError> {
    let mut gguf = Gguf::open(&preset(name, "q4_k_m")).unwrap();
    edit(&mut gguf);
    Checkpoint::from_gguf(Path::new("m.gguf"), gguf)?.graph()
}

#[test]
fn a_missing_tensor_is_the_only_thing_reported() {
    for name in ["tiny-llama", "tiny-qwen35moe"] {
        for tensor in preset_graph(name, "q4_k_m").weights().iter().take(60) {
            let result = edited(name, |gguf| gguf.tensors.retain(|it| it.name() != tensor.name()));
            match result {
                Ok(_) => assert_eq!(tensor.name(), "output.weight"),
                Err(error) => {
                    let expected = format!("m.gguf: tensor {} is missing", tensor.name());
                    assert_eq!(error.to_string(), expected);
                }
            }
        }
    }
}

#[test]
fn faults_in_tensors_are_reported_together() {
    let error = edited("tiny-llama", |gguf| {
        gguf.tensors
            .retain(|it| !["blk.0.ffn_up.weight", "blk.1.ffn_norm.weight"].contains(&it.name()));
        gguf.tensors.push(Tensor::from_f32("blk.1.ffn_norm.weight", &[3], &[1.0; 3]));
        gguf.tensors.push(Tensor::from_f32("blk.2.attn_q.bias", &[256], &[0.0; 256]));
    });
    assert_eq!(
        error.unwrap_err().to_string(),
        "m.gguf: tensor blk.0.ffn_up.weight is missing; \
         tensor blk.1.ffn_norm.weight has shape [3], not [256]; \
         tensor blk.2.attn_q.bias is not part of this architecture"
    );
}

#[test]
fn absurd_hyperparameters_are_named() {
    let text = |text: &str| Value::String(text.into());
    let cases = [
        ("general.architecture", text("t5"), "architecture \"t5\" is not supported"),
        ("llama.block_count", Value::Integer(1 << 40), "block_count is 1099511627776, but must"),
        ("llama.block_count", Value::Integer(500), "blk.3.attn_norm.weight is missing"),
        ("llama.context_length", Value::Integer(0), "context_length is 0"),
        ("llama.attention.head_count", Value::Integer(8), "attn_q.weight gives 256 values"),
        ("llama.attention.head_count_kv", Value::Integers(vec![2]), "head_count_kv is a list"),
        ("llama.attention.layer_norm_rms_epsilon", Value::Float(f64::NAN), "epsilon is NaN"),
        ("llama.rope.freq_base", Value::Float(-1.0), "freq_base is -1.0"),
        ("llama.rope.dimension_count", Value::Integer(32), "rope_freqs.weight must hold 16"),
        ("llama.rope.scaling.type", text("longrope"), "longrope RoPE scaling is not supported"),
        ("llama.rope.scaling.type", text("yarn"), "rope.scaling.factor"),
        ("llama.expert_count", Value::Integer(8), "llama with experts"),
    ];
    for (key, value, cause) in cases {
        let error = edited("tiny-llama", |gguf| gguf.metadata.insert(key, value)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error} does not name {cause:?}");
        assert!(error.hint().is_some());
    }
}

#[test]
fn a_key_that_could_change_the_results_is_refused_by_name() {
    let with = |key, value| edited("tiny-qwen35moe", |gguf| gguf.metadata.insert(key, value));
    for (key, value) in [
        ("prism.hadamard.block_size", Value::Integer(1024)),
        ("qwen35moe.attn_logit_softcapping", Value::Float(50.0)),
        ("qwen35moe.attention.scale", Value::Float(1.0)),
        ("qwen35moe.rope.scaling.attn_factor", Value::Float(1.2)),
        ("qwen35moe.novel", Value::String("x".into())),
        ("qwen35moe.expert_gating_func", Value::Integer(2)),
    ] {
        let error = with(key, value).unwrap_err().to_string();
        assert!(error.contains(key.trim_start_matches("qwen35moe.")), "{error}");
    }
    for (key, value) in [
        ("quantize.imatrix.file", Value::String("x".into())),
        ("qwen35moe.attn_logit_softcapping", Value::Float(0.0)),
        ("qwen35moe.rope.scaling.attn_factor", Value::Float(1.0)),
        ("qwen35moe.vision.block_count", Value::Integer(27)),
        ("qwen35moe.expert_gating_func", Value::Integer(1)),
    ] {
        with(key, value).unwrap();
    }
}

#[test]
fn a_file_says_which_layers_rotate() {
    let logits_with = |pattern: &[i64]| {
        let graph = edited("tiny-llama", |gguf| {
            if !pattern.is_empty() {
                gguf.metadata
                    .insert("llama.attention.rope_pattern", Value::Integers(pattern.into()));
            }
        });
        logits(&mut Reference::new(graph.unwrap(), CacheFormat::F16), &[7, 8, 9], 1)
    };
    assert!(logits_with(&[1, 1, 1]) == logits_with(&[]));
    assert!(logits_with(&[1, 0, 1]) != logits_with(&[]));
}

#[test]
fn ollamas_names_for_gemmas_rope_bases_are_read() {
    let logits_with = |names: [&str; 2], bases: [f64; 2]| {
        let graph = edited("tiny-gemma3", |gguf| {
            let old = std::mem::take(&mut gguf.metadata);
            let kept = old.iter().filter(|(key, _)| !key.contains("freq_base"));
            kept.for_each(|(key, value)| gguf.metadata.insert(key, value.clone()));
            for (name, base) in names.into_iter().zip(bases) {
                gguf.metadata.insert(&format!("gemma3.rope.{name}"), Value::Float(base));
            }
        });
        logits(&mut Reference::new(graph.unwrap(), CacheFormat::F16), &[7, 8, 9], 1)
    };
    let (usual, ollamas) =
        (["freq_base", "freq_base_swa"], ["global.freq_base", "local.freq_base"]);
    assert!(logits_with(ollamas, [5e5, 3e3]) == logits_with(usual, [5e5, 3e3]));
    assert!(logits_with(ollamas, [5e5, 3e3]) != logits_with(usual, [1e4, 3e3]));
}

#[test]
fn any_value_of_any_key_gives_an_error_or_a_graph_that_runs() {
    for name in ["tiny-llama", "tiny-qwen35moe", "tiny-qwen3next", "tiny-gpt-oss", "tiny-mistral3"]
    {
        let metadata = Gguf::open(&preset(name, "q4_k_m")).unwrap().metadata;
        let keys = metadata.iter().map(|(key, _)| key);
        for key in keys.filter(|key| key.starts_with(&name["tiny-".len()..])) {
            for value in [-1, 0, 1, 3, 1024, i64::MAX] {
                let set = |gguf: &mut Gguf| gguf.metadata.insert(key, Value::Integer(value));
                if let Ok(graph) = edited(name, set) {
                    let rows = logits(&mut Reference::new(graph, CacheFormat::F16), &[7], 1);
                    assert!(rows[0].iter().all(|logit| logit.is_finite()), "{key} = {value}");
                }
            }
        }
    }
}

fn config() -> Json {
    json!({
        "model_type": "llama", "num_hidden_layers": 3, "max_position_embeddings": 4096,
        "hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5, "rope_theta": 500000,
        "rope_scaling": {
            "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    })
}

/// Undoes the conversion of tiny-llama to GGUF.
fn llama_folder() -> TempDir {
    let names = [
        ("token_embd", "model.embed_tokens"),
        ("output_norm", "model.norm"),
        ("attn_output", "self_attn.o_proj"),
        ("output", "lm_head"),
        ("blk", "model.layers"),
        ("attn_norm", "input_layernorm"),
        ("ffn_norm", "post_attention_layernorm"),
        ("attn_q", "self_attn.q_proj"),
        ("attn_k", "self_attn.k_proj"),
        ("attn_v", "self_attn.v_proj"),
        ("ffn_gate", "mlp.gate_proj"),
        ("ffn_up", "mlp.up_proj"),
        ("ffn_down", "mlp.down_proj"),
    ];
    let (mut header, mut data) = (json!({}), Vec::new());
    for tensor in preset_graph("tiny-llama", "f32").weights() {
        let name = names.iter().fold(tensor.name().to_owned(), |name, it| name.replace(it.0, it.1));
        let rotated = name.contains("q_proj") || name.contains("k_proj");
        let start = data.len();
        for row in 0..tensor.rows() {
            let from = if rotated { row / 64 * 64 + row % 32 * 2 + row % 64 / 32 } else { row };
            data.extend(tensor.bytes(from..from + 1));
        }
        let shape: Vec<_> = tensor.shape().iter().rev().collect();
        header[name] = json!({"dtype": "F32", "shape": shape, "data_offsets": [start, data.len()]});
    }
    let (folder, header) = (tempdir().unwrap(), header.to_string());
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat();
    fs::write(folder.path().join("model.safetensors"), file).unwrap();
    folder
}

fn open_with(folder: &TempDir, changes: Json) -> Result<Graph, ModelError> {
    let mut config = config();
    changes.as_object().unwrap().iter().for_each(|(key, value)| config[key] = value.clone());
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    Checkpoint::open(folder.path())?.graph()
}

#[test]
fn a_folder_gives_the_logits_of_its_gguf_file() {
    let (folder, tokens) = (llama_folder(), Random::new(1).tokens(64, 1024));
    let run = |graph| logits(&mut Reference::new(graph, CacheFormat::F16), &tokens, 64).concat();
    let expected = run(preset_graph("tiny-llama", "f32"));
    let error = |changes| relative_error(&run(open_with(&folder, changes).unwrap()), &expected);
    assert!(error(json!({})) < 1e-4);
    assert!(error(json!({"rope_scaling": null})) > 1e-3, "the scaling makes no difference");

    let mut newer = config()["rope_scaling"].clone();
    newer["rope_theta"] = 500000.into();
    assert!(
        error(json!({"rope_theta": null, "rope_scaling": null, "rope_parameters": newer})) < 1e-4
    );
}

#[test]
fn folders_that_cannot_run_are_refused_by_name() {
    let folder = llama_folder();
    let cases = [
        (json!({"quantization_config": {"quant_method": "awq", "bits": 3}}), "AWQ packing in 3"),
        (json!({"quantization_config": {"quant_method": "awq", "version": "gemv"}}), "for GEMV"),
        (json!({"quantization_config": {"quant_method": "gptq"}}), "GPTQ packing"),
        (json!({"model_type": "gpt2"}), "architecture \"gpt2\""),
        (json!({"attn_logit_softcapping": 50}), "capping attention scores"),
        (json!({"hidden_act": "gelu"}), "hidden_act = gelu"),
        (json!({"rope_scaling": {"type": "dynamic"}}), "dynamic RoPE scaling"),
        (json!({"num_hidden_layers": "many"}), "block_count is text"),
        (json!({"head_dim": 1e12}), "key_length is"),
    ];
    for (changes, cause) in cases {
        let error = open_with(&folder, changes).unwrap_err().to_string();
        assert!(error.contains(cause), "{error} does not name {cause:?}");
    }
    let error = Checkpoint::open(tempdir().unwrap().path()).unwrap_err().to_string();
    assert!(error.contains("config.json"), "{error}");
}

#[test]
fn a_window_is_extended_as_its_makers_say() {
    let open = |keys: &[(&str, Value)]| {
        let mut gguf = Gguf::open(&preset("tiny-qwen3moe", "f32")).unwrap();
        for (key, value) in [("context_length", Value::Integer(40_960))].iter().chain(keys) {
            gguf.metadata.insert(&format!("qwen3moe.{key}"), value.clone());
        }
        Checkpoint::from_gguf(Path::new("model.gguf"), gguf).unwrap()
    };
    let rope = |it: &Checkpoint| {
        it.graph().unwrap().all_ops().iter().find_map(|op| Some(op.attention()?.rope.clone()))
    };
    let stated = |factor| {
        open(&[
            ("rope.scaling.type", Value::String("yarn".into())),
            ("rope.scaling.factor", Value::Float(factor)),
            ("rope.scaling.original_context_length", Value::Integer(32_768)),
        ])
    };
    for (window, factor) in [(40_960, None), (65_536, Some(2)), (131_072, Some(4)), (131_073, None)]
    {
        let mut checkpoint = open(&[]);
        assert_eq!(checkpoint.extend_window(window), factor);
        assert_eq!(rope(&checkpoint), rope(&factor.map_or(open(&[]), |it| stated(it as f64))));
    }
    assert_ne!(rope(&stated(2.0)), rope(&open(&[])));
    assert_eq!(open(&[]).longest_extension(), Some(131_072));
    assert_eq!(stated(2.0).longest_extension(), None);
    assert_eq!(open(&[("context_length", Value::Integer(8192))]).longest_extension(), None);
}
