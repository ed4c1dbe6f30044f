//! A request that has been tokenized, counted and checked.

use serde::{Deserialize, Serialize};

/// Each sequence gives one vector: its embedding, or from a reranker one logit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub sequences: Vec<Sequence>,
    /// Only this many first elements of each embedding are wanted.
    pub dimensions: Option<usize>,
}

/// With the model's special tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    pub tokens: Vec<u32>,
    /// Where the document starts, for a model that tells it from the query by its token type.
    pub second_text: Option<usize>,
}

impl Task {
    pub fn tokens(&self) -> usize {
        self.sequences.iter().map(|sequence| sequence.tokens.len()).sum()
    }
}

impl From<Vec<u32>> for Sequence {
    fn from(tokens: Vec<u32>) -> Self {
        Self { tokens, second_text: None }
    }
}
