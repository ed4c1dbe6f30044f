//! The settings of attention over depth, which some models have in place of a plain residual.

use crate::{Value, Weight};

/// For each query, the mean of a row's normalised `sources` under the softmax of its scores. A
/// score is the query's dot product with a normalised source, over the root of their width.
#[derive(Clone, Debug)]
pub struct DepthMix {
    pub sources: Vec<Value>,
    /// A row for each output.
    pub queries: Weight,
    pub epsilon: f32,
    pub outputs: Vec<Value>,
}

impl DepthMix {
    /// Kernels keep a row of each close at hand.
    pub const MAX_SOURCES: usize = 8;
    pub const MAX_QUERIES: usize = 4;

    pub fn width(&self) -> usize {
        self.sources[0].width
    }
}
