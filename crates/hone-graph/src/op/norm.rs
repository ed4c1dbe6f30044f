//! The settings of norms and of the output head.

use crate::Weight;

/// RMS normalisation, then a weight for each element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub weight: Weight,
    pub epsilon: f32,
}

/// The hidden state is `norm(input)`, and the logits are `weight` times that.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub norm: Norm,
    pub weight: Weight,
    /// Turns a logit `x` into `cap * tanh(x / cap)`.
    pub cap: Option<f32>,
}
