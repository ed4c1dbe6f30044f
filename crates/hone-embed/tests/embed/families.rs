use std::fs;
use std::path::Path;

use hone_embed::{EncoderTokenizer, Purpose};
use hone_graph::Pooling;
use hone_models::{Checkpoint, TextEncoder};
use hone_testkit::text_encoders::{self, TINY, file, folder, judge};
use hone_weights::{Gguf, Tensor, Value};
use serde_json::json;

use crate::reference;

#[test]
fn the_reference_matches_sentence_transformers() {
    text_encoders::check(&reference);
}

#[test]
#[ignore = "needs the files of tools.oracles.record_text_encoders --convert"]
fn converted_text_encoders() {
    let converted = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/converted");
    for name in TINY {
        let path = converted.join(format!("{name}.gguf"));
        crate::tokenizers::check_sequences(&path, name);
        match TextEncoder::open(&path) {
            Err(error) if name == "tiny-cross-encoder" => {
                assert!(error.to_string().contains("lacks its pooler"), "{error}");
            }
            encoder => drop(judge(&reference, &encoder.unwrap(), name).expect(name)),
        }
    }
}

fn edited(name: &str, edit: impl FnOnce(&mut Gguf)) -> Result<TextEncoder, String> {
    let mut gguf = Gguf::open(&file(name)).unwrap();
    edit(&mut gguf);
    TextEncoder::from_gguf(Path::new(name), gguf).map_err(|error| error.to_string())
}

#[test]
fn planted_faults_in_settings_do_not_match() {
    let faults = [
        ("tiny-bert", "bert.pooling_type", Value::Integer(2)),
        ("tiny-bert", "bert.attention.head_count", Value::Integer(4)),
        ("tiny-bert-cased", "bert.attention.layer_norm_epsilon", Value::Float(0.05)),
        ("tiny-nomic-bert", "nomic-bert.rope.freq_base", Value::Float(2e3)),
        ("tiny-qwen3-embedding", "qwen3.pooling_type", Value::Integer(1)),
        ("tiny-qwen3-reranker", "qwen3.rope.freq_base", Value::Float(5e5)),
    ];
    for (name, key, value) in faults {
        let encoder = edited(name, |gguf| gguf.metadata.insert(key, value)).unwrap();
        assert!(judge(&reference, &encoder, name).is_err(), "{name} with a wrong {key}");
    }
}

#[test]
fn planted_faults_in_tensors_do_not_match() {
    let faults = [
        ("tiny-bert", "position_embd.weight"),
        ("tiny-bert", "blk.0.attn_q.bias"),
        ("tiny-bert-cased", "blk.1.attn_output_norm.bias"),
        ("tiny-cross-encoder", "token_types.weight"),
        ("tiny-cross-encoder", "cls.bias"),
        ("tiny-nomic-bert", "token_types.weight"),
        ("tiny-qwen3-embedding", "output_norm.weight"),
        ("tiny-qwen3-reranker", "cls.output.weight"),
    ];
    for (name, tensor) in faults {
        // By one row of a table, or one element of a vector.
        let shift = |gguf: &mut Gguf| {
            let it = gguf.tensors.iter_mut().find(|it| it.name() == tensor).unwrap();
            let mut values = it.to_f32();
            values.rotate_left(if it.rows() > 1 { it.columns() } else { 1 });
            *it = Tensor::from_f32(tensor, it.shape(), &values);
        };
        let encoder = edited(name, shift).unwrap();
        assert!(judge(&reference, &encoder, name).is_err(), "{name} with a shifted {tensor}");
    }
}

#[test]
fn a_folders_own_settings_apply() {
    let settings = |path: &Path| {
        let it = TextEncoder::open(path).unwrap();
        (it.pooling(), it.normalizes, it.usual_length, it.longest)
    };
    assert_eq!(settings(&folder("tiny-bert")), (Pooling::Mean, true, 256, 512));
    assert_eq!(settings(&folder("tiny-bert-cased")), (Pooling::First, false, 512, 512));
    assert_eq!(settings(&file("tiny-bert-cased")), (Pooling::First, true, 512, 512));
    assert_eq!(settings(&folder("tiny-nomic-bert")), (Pooling::Mean, true, 2048, 2048));
}

#[test]
fn none_passes_for_a_chat_model() {
    for name in TINY {
        let reranks = name.contains("cross") || name.contains("reranker");
        let purpose = if reranks { Purpose::Reranking } else { Purpose::Embedding };
        for path in [folder(name), file(name)] {
            assert_eq!(Purpose::of(&path), purpose, "{path:?}");
            let error = Checkpoint::open(&path).unwrap_err();
            assert!(error.to_string().contains(&purpose.to_string()), "{error}");
        }
    }
    assert_eq!(Purpose::of(&hone_testkit::folder("qwen3")), Purpose::Chat);
}

#[test]
fn a_file_that_would_run_wrongly_is_refused_by_name() {
    let without = |name, start: &'static str| {
        edited(name, |gguf| gguf.tensors.retain(|it| !it.name().starts_with(start)))
    };
    let with = |name, key, value| edited(name, |gguf| gguf.metadata.insert(key, value));
    let cases = [
        (without("tiny-cross-encoder", "cls.weight"), "lacks its pooler"),
        (without("tiny-qwen3-reranker", "cls."), "cls.output.weight is missing"),
        (without("tiny-bert", "position_embd"), "position_embd.weight is missing"),
        (without("tiny-bert", "token_"), "token_embd.weight is missing"),
        (with("tiny-bert", "bert.pooling_type", Value::Integer(0)), "pooling_type is 0"),
        (with("tiny-bert", "bert.attention.max_alibi_bias", Value::Float(8.0)), "max_alibi_bias"),
        (
            with("tiny-qwen3-embedding", "qwen3.attention.causal", Value::Integer(0)),
            "bidirectional",
        ),
        (with("tiny-bert", "general.architecture", Value::String("neo-bert".into())), "neo-bert"),
    ];
    for (outcome, cause) in cases {
        let error = outcome.expect_err(cause);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_folder_that_would_run_wrongly_is_refused_by_name() {
    let unigram = json!({"type": "Unigram", "vocab": [["a", 0.0]]});
    let prompt = json!({"default_prompt_name": "q", "prompts": {"q": "query: "}});
    let cases = [
        ("config.json", "/model_type", json!("mpnet"), "\"mpnet\" is not supported"),
        ("config.json", "/hidden_act", json!("relu"), "hidden_act = relu"),
        ("config.json", "/position_embedding_type", json!("alibi"), "alibi"),
        ("modules.json", "/2/type", json!("sentence_transformers.models.Dense"), "module Dense"),
        ("1_Pooling/config.json", "/pooling_mode_max_tokens", json!(true), "max_tokens"),
        ("config_sentence_transformers.json", "", prompt, "default_prompt_name"),
        ("tokenizer.json", "/model", unigram, "\"Unigram\" is not supported"),
        ("tokenizer.json", "/normalizer/type", json!("NFKC"), "normalizer"),
    ];
    for (changed, place, value, cause) in cases {
        let (source, copy) = (folder("tiny-bert"), tempfile::tempdir().unwrap());
        fs::create_dir(copy.path().join("1_Pooling")).unwrap();
        let settings = ["config.json", "modules.json", "1_Pooling/config.json", "tokenizer.json"];
        for name in settings.into_iter().chain(["model.safetensors"]) {
            fs::copy(source.join(name), copy.path().join(name)).unwrap();
        }
        let mut json = hone_weights::read_json(&source.join(changed)).unwrap_or_default();
        match place.rsplit_once('/') {
            Some((parent, key)) => json.pointer_mut(parent).unwrap()[key] = value,
            None => json = value,
        }
        fs::write(copy.path().join(changed), json.to_string()).unwrap();
        let of_model = TextEncoder::open(copy.path()).err().map(|it| it.to_string());
        let of_tokenizer = EncoderTokenizer::open(copy.path()).err().map(|it| it.to_string());
        let error = of_model.or(of_tokenizer).expect(cause);
        assert!(error.contains(cause), "{error}");
    }
}
