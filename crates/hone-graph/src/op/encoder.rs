//! The settings of the ops that only encoders have.

use crate::Weight;

/// Takes off the mean and divides by the deviation, then a weight and a bias for each element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerNorm {
    pub weight: Weight,
    pub bias: Option<Weight>,
    pub epsilon: f32,
}

/// What an encoder returns of a span's rows: all of them, or one. Kernels know these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    None = 0,
    Mean = 1,
    First = 2,
    Last = 3,
}
