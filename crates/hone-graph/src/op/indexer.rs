//! The settings of sparse attention.

use crate::{Norm, PAGE_TOKENS, Span, Step, Value};

/// Chooses the blocks of tokens that a row attends to, besides its own unfinished one.
///
/// A block's last row leaves its key in the page, normalised, rotated as the block's first row is,
/// and rounded to f16. Queries are normalised, rotated and rounded too. A block's score is the sum
/// over the heads of the positive dot products. The earlier block wins a tie.
#[derive(Clone, Copy, Debug)]
pub struct Indexer {
    /// Heads as wide as the key.
    pub queries: Value,
    pub key: Value,
    /// For queries, and for keys.
    pub norms: [Norm; 2],
    /// How many blocks a row chooses.
    pub chosen: usize,
}

impl Indexer {
    pub const BLOCK_TOKENS: usize = 4;
    pub const PAGE_BLOCKS: usize = PAGE_TOKENS / Self::BLOCK_TOKENS;
    /// A GPU has room for this many scores, and takes a step's rows in batches that fit.
    pub const MAX_SCORES: usize = 1 << 22;

    pub fn size(&self) -> usize {
        self.key.width
    }

    pub fn heads(&self) -> usize {
        self.queries.width / self.size()
    }

    /// The finished blocks at a position.
    pub fn blocks_at(position: usize) -> usize {
        (position + 1) / Self::BLOCK_TOKENS
    }

    /// How many tokens the row at `position` attends to.
    pub fn tokens_at(&self, position: usize) -> usize {
        position + 1 - Self::blocks_at(position).saturating_sub(self.chosen) * Self::BLOCK_TOKENS
    }

    /// Whether some row of the span leaves a block out. Otherwise its attention is dense.
    pub fn is_sparse(&self, span: &Span) -> bool {
        Self::blocks_at(span.end() - 1) > self.chosen
    }

    /// A power of two that holds any row's scores in whole pages. Zero if no span is sparse.
    pub fn most_scores(&self, step: &Step) -> usize {
        let sparse = step.spans.iter().filter(|span| self.is_sparse(span));
        let most = sparse.map(|span| Self::blocks_at(span.end() - 1)).max();
        most.map_or(0, |blocks| blocks.next_power_of_two().max(Self::PAGE_BLOCKS))
    }
}
