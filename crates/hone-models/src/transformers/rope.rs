//! A folder's rotation, in GGUF's keys and its table of divisors.

use std::f64::consts::TAU;

use hone_weights::{Tensor, Value};
use serde_json::Value as Json;

use super::Config;
use crate::Reason;
use crate::builder::{MAX_HEAD_SIZE, ORIGINAL_WINDOW, YARN_TRUNCATES, plain_frequencies};

impl Config {
    pub(super) fn translate_rope(&mut self) -> Result<(), Reason> {
        self.copy(&[
            ("/rope_theta", "rope.freq_base"),
            ("/rope_parameters/rope_theta", "rope.freq_base"),
            ("/rope_parameters/full_attention/rope_theta", "rope.freq_base"),
            ("/rope_local_base_freq", "rope.freq_base_swa"),
            ("/rope_parameters/sliding_attention/rope_theta", "rope.freq_base_swa"),
        ]);
        self.expect("/rope_parameters/sliding_attention/rope_type", &["default"])?;
        let places = ["/rope_scaling", "/rope_parameters/full_attention", "/rope_parameters"];
        let place = places.into_iter().find(|path| self.json.pointer(path).is_some());
        let rope = place.and_then(|path| self.json.pointer(path)).cloned().unwrap_or_default();
        let setting = |key: &str| self.metadata.float(&format!("{}.{key}", self.architecture));
        let by_width = || Some(setting("embedding_length")? / setting("attention.head_count")?);
        let head_size = setting("attention.key_length").or_else(by_width).unwrap_or(0.0);
        let pairs = (head_size as usize).min(MAX_HEAD_SIZE) / 2;
        let share =
            rope["partial_rotary_factor"].as_f64().or(self.json["partial_rotary_factor"].as_f64());
        let turning = (pairs as f64 * share.unwrap_or(1.0)) as usize;

        let divisors =
            match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
                // Pairs lie half the whole head apart, and the later ones stand still.
                "proportional" => {
                    (0..pairs).map(|pair| if pair < turning { 1.0 } else { 1e30 }).collect()
                }
                "llama3" => {
                    llama3_divisors(&rope, setting("rope.freq_base").unwrap_or(1e4), pairs)?
                }
                kind @ ("default" | "linear" | "yarn") => {
                    if kind != "default" {
                        self.set("rope.scaling.factor", Value::Float(number(&rope, "factor")?));
                    }
                    if let Some(place) = place.filter(|_| kind == "yarn") {
                        self.translate_yarn(place, &rope)?;
                    }
                    if share.is_some() {
                        self.set(
                            "rope.dimension_count",
                            Value::Integer((turning as i64).saturating_mul(2)),
                        );
                    }
                    return Ok(());
                }
                other => return Err(Reason::Unsupported(format!("{other} RoPE scaling"))),
            };
        self.rope_divisors = Some(Tensor::from_f32("rope_freqs.weight", &[pairs], &divisors));
        Ok(())
    }

    /// `rope` is what is at `place`.
    fn translate_yarn(&mut self, place: &str, rope: &Json) -> Result<(), Reason> {
        self.set("rope.scaling.type", Value::String("yarn".into()));
        self.set(YARN_TRUNCATES, Value::Integer(1));
        self.copy(&[("/max_position_embeddings", ORIGINAL_WINDOW)]);
        for (name, key) in [
            ("original_max_position_embeddings", ORIGINAL_WINDOW),
            ("truncate", YARN_TRUNCATES),
            ("beta_fast", "rope.scaling.yarn_beta_fast"),
            ("beta_slow", "rope.scaling.yarn_beta_slow"),
            ("attention_factor", "rope.scaling.yarn_attn_factor"),
            ("llama_4_scaling_beta", "attention.temperature_scale"),
        ] {
            self.copy(&[(&format!("{place}/{name}"), key)]);
        }
        // These two count only together, and GGUF has a key for just the second.
        match ["mscale", "mscale_all_dim"].map(|name| rope[name].as_f64().unwrap_or(0.0)) {
            [0.0, _] | [_, 0.0] => {}
            [1.0, all] => self.set("rope.scaling.yarn_log_multiplier", Value::Float(all)),
            _ => return Err(Reason::Unsupported("YaRN with an mscale other than one".into())),
        }
        Ok(())
    }
}

/// Llama 3.1 slows the pairs that turn seldom in its original window, leaves those that turn
/// often, and blends in between.
fn llama3_divisors(rope: &Json, base: f64, pairs: usize) -> Result<Vec<f32>, Reason> {
    let (factor, window) =
        (number(rope, "factor")?, number(rope, "original_max_position_embeddings")?);
    let (seldom, often) = (number(rope, "low_freq_factor")?, number(rope, "high_freq_factor")?);
    let divisor = |frequency: f64| {
        let kept = ((window * frequency / TAU - seldom) / (often - seldom)).clamp(0.0, 1.0);
        (kept + (1.0 - kept) / factor).recip() as f32
    };
    Ok(plain_frequencies(base, pairs).map(divisor).collect())
}

fn number(object: &Json, key: &str) -> Result<f64, Reason> {
    object[key].as_f64().ok_or_else(|| Reason::MissingKey(key.into()))
}
