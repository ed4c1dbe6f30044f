//! The server and models that an agent is connected to.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// The server's root, without `/v1`.
    pub url: String,
    pub api_key: Option<String>,
    /// The agent's default.
    pub model: ServedModel,
    /// The rest of the agent's picker.
    pub others: Vec<ServedModel>,
    /// Claude Code: every tier is the local model, and nothing is relayed.
    pub local_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServedModel {
    pub id: String,
    pub window: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sees_images: bool,
}

impl Target {
    pub fn models(&self) -> impl Iterator<Item = &ServedModel> {
        [&self.model].into_iter().chain(&self.others)
    }

    pub(crate) fn openai_url(&self) -> String {
        format!("{}/v1", self.url)
    }

    /// For agents that will not start without a key.
    pub(crate) fn key_or_dummy(&self) -> &str {
        self.api_key.as_deref().unwrap_or("hone")
    }
}

impl ServedModel {
    /// An agent's `entry` for the model, with `key` set if the model sees.
    pub(crate) fn with_images(&self, mut entry: Value, key: &str, value: Value) -> Value {
        if self.sees_images {
            entry[key] = value;
        }
        entry
    }

    /// Agents hold this much of the window back, so it must leave most for the conversation.
    pub(crate) fn output_limit(&self) -> usize {
        (self.window / 4).clamp(1, 32_000)
    }
}
