//! How a graph's later entries draft tokens.

use std::sync::Arc;

use hone_weights::Tensor;

/// What [`crate::Entry::DRAFT`] takes and gives.
#[derive(Clone, Debug)]
pub enum Drafting {
    /// Multi-token prediction: a token for each step. A row takes the last token at its own
    /// position, with the hidden state before it as its input.
    Mtp,
    /// The same, but every row stands at the last cached position and writes nothing. Its input is
    /// the model's hidden state and then the assistant's, of which it is given only one.
    Assistant { model_width: usize, own_width: usize },
    /// A block of tokens in one step.
    Block(Block),
}

/// A span of the last token and then mask tokens, from that token's position on.
#[derive(Clone, Debug)]
pub struct Block {
    pub rows: usize,
    pub mask_token: u32,
    /// The row whose logits are for the token after the last: zero or one.
    pub first_row: usize,
    pub bias: BlockBias,
}

/// What is added to a row's logits, given the token that was drafted before it.
#[derive(Clone, Debug)]
pub enum BlockBias {
    None,
    /// The logits of [`crate::Entry::MARKOV`] for that token.
    Markov,
    Selector(Arc<Selector>),
}

/// Keeps a row's best candidates, and adds to each the sum of the products of its row of
/// `successors`, the previous token's row of `predecessors`, and `projection` times the hidden state.
#[derive(Debug)]
pub struct Selector {
    pub candidates: usize,
    pub predecessors: Tensor,
    pub successors: Tensor,
    pub projection: Tensor,
}

impl Drafting {
    /// Whether it starts from the hidden state of the model's last row.
    pub fn reads_hidden_state(&self) -> bool {
        !matches!(self, Self::Block(_))
    }
}
