//! What a model is for.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Chat,
    Embedding,
    Reranking,
}

impl Purpose {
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
