//! A folder of BERT or nomic-bert, under GGUF's names.

use std::path::Path;

use hone_weights::{Gguf, Tensor, Value, safetensors};
use serde_json::Value as Json;

use super::Config;
use super::names::{Names, look_up};
use crate::families::bert::{BERT, NOMIC_BERT};
use crate::{ModelError, Purpose, Reason};

/// Each `model_type`, with GGUF's name for it.
pub const TYPES: [(&str, &str); 2] = [("bert", BERT.name), ("nomic_bert", NOMIC_BERT.name)];

/// A later one wins. nomic-bert's own code has GPT-2's names.
const KEYS: [(&str, &str); 11] = [
    ("/num_hidden_layers", "block_count"),
    ("/n_layer", "block_count"),
    ("/n_positions", "context_length"),
    ("/max_position_embeddings", "context_length"),
    ("/max_trained_positions", "context_length"),
    ("/hidden_size", "embedding_length"),
    ("/n_embd", "embedding_length"),
    ("/num_attention_heads", "attention.head_count"),
    ("/n_head", "attention.head_count"),
    ("/layer_norm_eps", "attention.layer_norm_epsilon"),
    ("/layer_norm_epsilon", "attention.layer_norm_epsilon"),
];

const OF_MODEL: Names = &[
    ("token_embd", &["embeddings.word_embeddings"]),
    ("token_types", &["embeddings.token_type_embeddings"]),
    ("position_embd", &["embeddings.position_embeddings"]),
    ("token_embd_norm", &["embeddings.LayerNorm", "emb_ln"]),
    ("cls", &["pooler.dense"]),
    ("cls.output", &["classifier"]),
];

const OF_LAYER: Names = &[
    ("attn_q", &["attention.self.query"]),
    ("attn_k", &["attention.self.key"]),
    ("attn_v", &["attention.self.value"]),
    ("attn_qkv", &["attn.Wqkv"]),
    ("attn_output", &["attention.output.dense", "attn.out_proj"]),
    ("attn_output_norm", &["attention.output.LayerNorm", "norm1"]),
    ("ffn_up", &["intermediate.dense", "mlp.fc11"]),
    ("ffn_gate", &["mlp.fc12"]),
    ("ffn_down", &["output.dense", "mlp.fc2"]),
    ("layer_output_norm", &["output.LayerNorm", "norm2"]),
];

pub fn open(
    folder: &Path,
    json: Json,
    architecture: &'static str,
    purpose: Purpose,
) -> Result<Gguf, ModelError> {
    let config = configure(json, architecture);
    let config = config.map_err(|reason| reason.at(&folder.join("config.json")))?;
    // Checkpoints keep the heads of their pretraining, and a pooler that only a classifier reads.
    let is_used = |name: &str| {
        let is_spare_pooler = name.contains("pooler.") && purpose != Purpose::Reranking;
        !(name.starts_with("cls.") || name.ends_with("inv_freq") || is_spare_pooler)
    };
    let renamed = |tensor: Tensor| {
        let name = translate(tensor.name());
        tensor.renamed(&name)
    };
    let stored = safetensors::open_folder(folder)?.into_iter();
    let tensors = stored.filter(|it| is_used(it.name())).map(renamed).collect();
    Ok(Gguf { metadata: config.metadata, tensors })
}

fn configure(mut json: Json, architecture: &'static str) -> Result<Config, Reason> {
    json.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| !value.is_null()));
    let mut config = Config::new(architecture, json);
    config.set("attention.layer_norm_epsilon", Value::Float(1e-12));
    config.copy(&KEYS);
    config.refuse("/is_decoder", "BERT as a decoder")?;
    if architecture == BERT.name {
        config.expect("/hidden_act", &["gelu"])?;
        config.expect("/position_embedding_type", &["absolute"])?;
        return Ok(config);
    }
    config.expect("/hidden_act", &["silu"])?;
    config.expect("/activation_function", &["swiglu"])?;
    let lacked = [
        "causal",
        "prenorm",
        "parallel_block",
        "use_rms_norm",
        "rotary_emb_interleaved",
        "rotary_emb_scale_base",
        "scale_attn_by_inverse_layer_idx",
    ];
    lacked.into_iter().try_for_each(|key| config.refuse(&format!("/{key}"), key))?;
    if config.json["rotary_emb_fraction"].as_f64().is_some_and(|share| share != 1.0) {
        return Err(Reason::Unsupported("a rotary_emb_fraction other than 1".into()));
    }
    // Dynamic scaling starts only beyond the trained length, which is as far as hone goes.
    config.expect("/rope_parameters/rope_type", &["default", "dynamic"])?;
    config.set("rope.freq_base", Value::Float(1e3));
    config.copy(&[
        ("/rotary_emb_base", "rope.freq_base"),
        ("/rope_parameters/rope_theta", "rope.freq_base"),
    ]);
    Ok(config)
}

/// An unknown name is kept, so that it can be reported.
fn translate(name: &str) -> String {
    let name = ["bert.", "nomic_bert."].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
    let (stem, part) = match name.rsplit_once('.').unwrap_or((name, "")) {
        (stem, "gamma") => (stem, "weight"),
        (stem, "beta") => (stem, "bias"),
        parts => parts,
    };
    let in_layer =
        ["encoder.layer.", "encoder.layers."].iter().find_map(|it| stem.strip_prefix(it));
    match in_layer.and_then(|it| it.split_once('.')) {
        Some((layer, stem)) => format!("blk.{layer}.{}.{part}", look_up(OF_LAYER, stem)),
        None => format!("{}.{part}", look_up(OF_MODEL, stem)),
    }
}
