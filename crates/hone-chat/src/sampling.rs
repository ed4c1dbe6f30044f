//! Sampling settings. A request wins over the user's settings, those over the model's files, and
//! those over what the family's makers recommend.

use hone_engine::Sampler;
use serde::{Deserialize, Serialize};

/// The fields of [`Sampler`], each of which may be left to the next source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub temperature: Option<f32>,
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub seed: Option<u64>,
}

impl Sampling {
    pub fn or(self, other: Self) -> Self {
        Self {
            temperature: self.temperature.or(other.temperature),
            top_k: self.top_k.or(other.top_k),
            top_p: self.top_p.or(other.top_p),
            min_p: self.min_p.or(other.min_p),
            repetition_penalty: self.repetition_penalty.or(other.repetition_penalty),
            presence_penalty: self.presence_penalty.or(other.presence_penalty),
            frequency_penalty: self.frequency_penalty.or(other.frequency_penalty),
            seed: self.seed.or(other.seed),
        }
    }

    /// They are turned off, so that no later source can set them.
    pub fn without_penalties(self) -> Self {
        let off = Sampler::default();
        Self {
            repetition_penalty: Some(off.repetition_penalty),
            presence_penalty: Some(off.presence_penalty),
            frequency_penalty: Some(off.frequency_penalty),
            ..self
        }
    }

    /// `architecture` is as GGUF or a `config.json` names it.
    pub(crate) fn of_family(architecture: &str, reasoning: bool) -> Self {
        let is = |family| architecture.starts_with(family);
        let (temperature, top_p, top_k, repetition_penalty) = match () {
            () if is("qwen4") && reasoning => (1.0, 0.95, 20, 1.0),
            () if is("qwen3") && reasoning => (0.6, 0.95, 20, 1.0),
            () if is("qwen") => (0.7, 0.8, 20, 1.0),
            () if is("gemma") || is("muse") => (1.0, 0.95, 64, 1.0),
            () if is("lfm3") => (0.1, 1.0, 50, 1.1),
            () if is("lfm") => (0.1, 1.0, 50, 1.05),
            () if is("gpt-oss") || is("gpt_oss") => (1.0, 1.0, 0, 1.0),
            () if is("mistral") || is("ministral") => (0.15, 1.0, 0, 1.0),
            () if is("nemotron") => (1.0, 0.95, 0, 1.0),
            () => (0.6, 0.9, 0, 1.0),
        };
        Self {
            temperature: Some(temperature),
            top_k: Some(top_k),
            top_p: Some(top_p),
            repetition_penalty: Some(repetition_penalty),
            ..Self::default()
        }
    }

    /// A temperature of zero asks for the likeliest tokens, so the model's penalties stay off.
    pub(crate) fn resolve(self, model: Self) -> Sampler {
        let chosen = if self.temperature == Some(0.0) { self } else { self.or(model) };
        let plain = Sampler::default();
        Sampler {
            temperature: chosen.temperature.unwrap_or(plain.temperature),
            top_k: chosen.top_k.unwrap_or(plain.top_k),
            top_p: chosen.top_p.unwrap_or(plain.top_p),
            min_p: chosen.min_p.unwrap_or(plain.min_p),
            repetition_penalty: chosen.repetition_penalty.unwrap_or(plain.repetition_penalty),
            presence_penalty: chosen.presence_penalty.unwrap_or(plain.presence_penalty),
            frequency_penalty: chosen.frequency_penalty.unwrap_or(plain.frequency_penalty),
            seed: chosen.seed,
        }
    }
}
