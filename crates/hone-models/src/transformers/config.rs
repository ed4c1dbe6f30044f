//! What a GGUF file would say of a folder's config.json.

use hone_weights::{Metadata, Tensor, Value};
use serde_json::Value as Json;

use crate::Reason;

/// Paths in config.json with their GGUF keys. A later one wins.
const KEYS: [(&str, &str); 13] = [
    ("/num_hidden_layers", "block_count"),
    ("/max_position_embeddings", "context_length"),
    ("/hidden_size", "embedding_length"),
    ("/num_attention_heads", "attention.head_count"),
    ("/num_key_value_heads", "attention.head_count_kv"),
    ("/head_dim", "attention.key_length"),
    ("/rms_norm_eps", "attention.layer_norm_rms_epsilon"),
    ("/sliding_window", "attention.sliding_window"),
    ("/sliding_window_pattern", "attention.sliding_window_pattern"),
    ("/final_logit_softcapping", "final_logit_softcapping"),
    ("/num_experts_per_tok", "expert_used_count"),
    ("/norm_topk_prob", "expert_weights_norm"),
    ("/routed_scaling_factor", "expert_weights_scale"),
];

/// How a family's folders differ from its GGUF files.
#[derive(Debug)]
pub struct TransformersMapping {
    /// The values of `model_type`.
    pub types: &'static [&'static str],
    /// A JSON object of what config.json may leave out.
    pub defaults: &'static str,
    /// GGUF's name for `post_attention_layernorm`.
    pub norm_after_attention: &'static str,
    /// Whether the norm with this name in GGUF is stored as its weights less one.
    pub is_zero_centred: fn(&str) -> bool,
    /// Sets the keys that are the family's own.
    pub translate: fn(&mut Config) -> Result<(), Reason>,
}

impl TransformersMapping {
    pub const fn plain(types: &'static [&'static str]) -> Self {
        let (defaults, norm_after_attention) = ("{}", "ffn_norm");
        Self {
            types,
            defaults,
            norm_after_attention,
            is_zero_centred: |_| false,
            translate: |_| Ok(()),
        }
    }
}

pub struct Config {
    pub(super) architecture: &'static str,
    /// The text model's settings, with the family's defaults.
    pub json: Json,
    pub metadata: Metadata,
    pub(super) rope_divisors: Option<Tensor>,
}

impl Config {
    pub(super) fn new(architecture: &'static str, json: Json) -> Self {
        let mut metadata = Metadata::default();
        metadata.insert("general.architecture", Value::String(architecture.into()));
        Self { architecture, json, metadata, rope_divisors: None }
    }

    pub(super) fn translate(
        whole: Json,
        architecture: &'static str,
        mapping: &TransformersMapping,
    ) -> Result<Self, Reason> {
        let mut json: Json = serde_json::from_str(mapping.defaults).expect("a JSON object");
        let settings = [&whole, &whole["text_config"]].into_iter().filter_map(Json::as_object);
        for (key, value) in settings.flatten().filter(|(_, value)| !value.is_null()) {
            json[key] = value.clone();
        }
        // The outer model's word on the head is the one that counts.
        if let Some(tied) = whole["tie_word_embeddings"].as_bool() {
            json["tie_word_embeddings"] = tied.into();
        }

        let mut config = Self::new(architecture, json);
        config.copy(&KEYS);
        if config.json["layer_types"].is_array() {
            let pattern = config.sliding_layers().into_iter().map(i64::from).collect();
            config.set("attention.sliding_window_pattern", Value::Integers(pattern));
        }
        config.expect("/hidden_act", &["silu", "swish"])?;
        config.refuse("/attn_logit_softcapping", "capping attention scores")?;
        (mapping.translate)(&mut config)?;
        config.translate_rope()?;
        Ok(config)
    }

    /// Sets each key to what is at its path, if anything is.
    pub fn copy(&mut self, keys: &[(&str, &str)]) {
        for (path, key) in keys {
            let Some(found) = self.json.pointer(path).filter(|it| !it.is_null()) else { continue };
            let integer = found.as_i64().or(found.as_bool().map(i64::from)).map(Value::Integer);
            let number = integer.or(found.as_f64().map(Value::Float));
            self.set(key, number.unwrap_or(Value::String(found.to_string())));
        }
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.metadata.insert(&format!("{}.{key}", self.architecture), value);
    }

    pub fn sliding_layers(&self) -> Vec<bool> {
        let kinds = self.json["layer_types"].as_array().into_iter().flatten();
        kinds.map(|kind| kind == "sliding_attention").collect()
    }

    /// Refuses any other text at `path`.
    pub fn expect(&self, path: &str, known: &[&str]) -> Result<(), Reason> {
        match self.json.pointer(path).and_then(Json::as_str) {
            Some(other) if !known.contains(&other) => {
                Err(Reason::Unsupported(format!("{} = {other}", &path[1..])))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a feature that `path` turns on.
    pub fn refuse(&self, path: &str, feature: &str) -> Result<(), Reason> {
        match self.json.pointer(path) {
            None | Some(Json::Null | Json::Bool(false)) => Ok(()),
            Some(_) => Err(Reason::Unsupported(feature.into())),
        }
    }
}
