//! What Ollama's Modelfile adds to a model's weights: system text, messages and parameters.

use std::fs::File;
use std::path::Path;

use hone_chat::{Message, RequestDefaults, Sampling};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::ollama_manifest::Manifest;
use crate::{Model, StoreError};

/// They only say how Ollama loads a model, or Ollama itself no longer reads them.
const WITHOUT_EFFECT: [&str; 18] = [
    "f16_kv",
    "logits_all",
    "low_vram",
    "main_gpu",
    "mirostat_eta",
    "mirostat_tau",
    "num_batch",
    "num_gpu",
    "num_gqa",
    "num_keep",
    "num_thread",
    "numa",
    "penalize_newline",
    "rope_frequency_base",
    "rope_frequency_scale",
    "use_mlock",
    "use_mmap",
    "vocab_only",
];
/// Samplers that hone lacks, each with the value that turns it off.
const TURNED_OFF: [(&str, f64); 3] = [("mirostat", 0.0), ("tfs_z", 1.0), ("typical_p", 1.0)];
const USUAL_REPEAT_LAST_N: i64 = 64;

/// Defaults, which the user's settings and a request both override.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Modelfile {
    pub defaults: RequestDefaults,
    pub sampling: Sampling,
    pub context: Option<usize>,
}

impl Modelfile {
    /// Empty for a model that is not Ollama's. What cannot be applied is refused by name.
    pub fn of(model: &Model) -> Result<Self, StoreError> {
        let mut modelfile = Self::default();
        for (kind, blob) in Manifest::of(model).into_iter().flat_map(|it| it.0) {
            let refuse = |problem| StoreError::Modelfile { id: model.id.clone(), problem };
            modelfile.apply(&kind, &blob).map_err(refuse)?;
        }
        Ok(modelfile)
    }

    fn apply(&mut self, kind: &str, blob: &Path) -> Result<(), String> {
        let text = || {
            let file = File::open(blob).map_err(Into::into);
            let text = file.and_then(hone_files::text::read);
            text.map_err(|error| format!("{} cannot be read: {error}", blob.display()))
        };
        match kind {
            "system" => self.defaults.system = Some(text()?).filter(|it| !it.is_empty()),
            "messages" => self.defaults.history = history(parse("MESSAGE", &text()?)?)?,
            "params" => self.set_parameters(parse("PARAMETER", &text()?)?)?,
            // The weights' own template stands in for Ollama's. The store finds the encoder.
            "model" | "license" | "template" | "prompt" | "projector" => {}
            other => return Err(format!("{} is not supported", other.to_uppercase())),
        }
        Ok(())
    }

    fn set_parameters(&mut self, parameters: Map<String, Value>) -> Result<(), String> {
        let mut last_n = None;
        for (name, value) in &parameters {
            let refuse = || format!("PARAMETER {name} {value} is not supported");
            let number = || value.as_f64().ok_or_else(refuse);
            let real = || number().map(|it| Some(it as f32));
            // Ollama writes a negative number for no limit, and for no seed.
            let limit = || number().map(|it| (it > 0.0).then_some(it as usize));
            let sampling = &mut self.sampling;
            match name.as_str() {
                "temperature" => sampling.temperature = real()?,
                "top_k" => sampling.top_k = Some(limit()?.unwrap_or(0)),
                "top_p" => sampling.top_p = real()?,
                "min_p" => sampling.min_p = real()?,
                "repeat_penalty" => sampling.repetition_penalty = real()?,
                "presence_penalty" => sampling.presence_penalty = real()?,
                "frequency_penalty" => sampling.frequency_penalty = real()?,
                "seed" => sampling.seed = value.as_u64(),
                "repeat_last_n" => last_n = Some(number()? as i64),
                "stop" => self.defaults.stop = Vec::deserialize(value).map_err(|_| refuse())?,
                "num_predict" => self.defaults.max_tokens = limit()?,
                "num_ctx" => self.context = limit()?,
                name if WITHOUT_EFFECT.contains(&name) => {}
                name if TURNED_OFF.contains(&(name, number()?)) => {}
                _ => return Err(refuse()),
            }
        }
        last_n.map_or(Ok(()), |last_n| self.limit_penalties(last_n))
    }

    /// hone's penalties count the whole reply, so they have no reach to set.
    fn limit_penalties(&mut self, last_n: i64) -> Result<(), String> {
        let off = self.sampling.without_penalties();
        match last_n {
            0 => self.sampling = off,
            ..0 | USUAL_REPEAT_LAST_N => {}
            _ if self.sampling.or(off) == off => {}
            _ => return Err(format!("PARAMETER repeat_last_n {last_n} is not supported")),
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    content: String,
}

fn history(turns: Vec<Turn>) -> Result<Vec<Message>, String> {
    let message = |Turn { role, content: text }| match role.as_str() {
        "system" => Ok(Message::System(text)),
        "user" => Ok(Message::User(text.into())),
        "assistant" => Ok(Message::Assistant { reasoning: String::new(), text, calls: Vec::new() }),
        _ => Err(format!("MESSAGE {role} is not supported")),
    };
    turns.into_iter().map(message).collect()
}

fn parse<T: DeserializeOwned>(instruction: &str, json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| format!("{instruction} is damaged: {error}"))
}
