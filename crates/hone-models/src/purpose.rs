//! What a model is for.

use std::fmt;
use std::path::Path;

use hone_weights::Gguf;
use serde::{Deserialize, Serialize};

use crate::families::ENCODER_ONLY;
use crate::text_encoder::pooling_type;
use crate::transformers;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Chat,
    Embedding,
    Reranking,
}

impl Purpose {
    /// A model that cannot be read counts as a chat model, and opening it tells what is wrong.
    pub fn of(path: &Path) -> Self {
        match path.is_dir() {
            true => transformers::purpose(path),
            false => Gguf::open(path).map_or(Self::Chat, |gguf| Self::of_gguf(&gguf)),
        }
    }

    pub(crate) fn of_gguf(Gguf { metadata, tensors }: &Gguf) -> Self {
        let architecture = metadata.string("general.architecture").unwrap_or_default();
        let pooling = metadata.integer(&format!("{architecture}.pooling_type")).unwrap_or(0);
        let has_classifier = tensors.iter().any(|tensor| tensor.name().starts_with("cls."));
        let pools = (pooling_type::MEAN..=pooling_type::LAST).contains(&pooling);
        match () {
            () if has_classifier || pooling == pooling_type::RANK => Self::Reranking,
            () if pools || ENCODER_ONLY.contains(&architecture) => Self::Embedding,
            () => Self::Chat,
        }
    }

    /// Where a server takes requests for such a model.
    pub fn route(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Embedding => "/v1/embeddings",
            Self::Reranking => "/v1/rerank",
        }
    }
}

/// Such as `an embedding model`.
impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Chat => "a chat model",
            Self::Embedding => "an embedding model",
            Self::Reranking => "a reranking model",
        })
    }
}
