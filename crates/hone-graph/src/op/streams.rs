//! The settings of the ops on a residual of several streams, which lie end to end in one value.

use crate::{Norm, Value};

/// Adds `input` to each of `count` streams, or an input as wide as all of them stream by stream.
#[derive(Clone, Copy, Debug)]
pub struct StreamUpdate {
    pub streams: Value,
    pub count: usize,
    pub input: Value,
    /// Without any, each stream takes the input whole.
    pub shares: Option<Shares>,
    /// A norm with weights for every stream, and where the sums go after it, each normalised apart.
    pub normed: Option<(Norm, Value)>,
}

/// A stream takes `most * sigmoid(logit)` of the input.
#[derive(Clone, Copy, Debug)]
pub struct Shares {
    pub logits: Value,
    pub most: f32,
}

impl StreamUpdate {
    /// Of one stream.
    pub fn width(&self) -> usize {
        self.streams.width / self.count
    }
}
