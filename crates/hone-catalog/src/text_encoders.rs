//! The embedding and reranking models that hone knows by name.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::{canonical_name, without_separators};

#[derive(Debug, Deserialize)]
pub struct TextEncoderEntry {
    pub id: String,
    pub repo: String,
    /// In the GGUF file's name. `None` for safetensors.
    pub label: Option<String>,
    pub licence: String,
    /// `embedding` or `reranking`.
    pub purpose: String,
}

pub fn text_encoders() -> &'static [TextEncoderEntry] {
    #[derive(Deserialize)]
    struct Data {
        models: Vec<TextEncoderEntry>,
    }
    static DATA: LazyLock<Data> = LazyLock::new(|| {
        toml::from_str(include_str!("../data/text_encoders.toml")).expect("a tested catalogue")
    });
    &DATA.models
}

/// By its id in any letter case, or by Ollama's `NAME:SIZE`.
pub fn look_up_text_encoder(name: &str) -> Option<&'static TextEncoderEntry> {
    let name = without_separators(&canonical_name(name));
    text_encoders().iter().find(|entry| without_separators(&entry.id) == name)
}
