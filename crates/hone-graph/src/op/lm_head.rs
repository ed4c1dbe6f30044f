//! The settings of the output head.

use super::norm::Norm;
use crate::Weight;

/// The hidden state is `norm(input)`, and the logits are `weight` times that.
#[derive(Clone, Copy, Debug)]
pub struct LmHead {
    /// A head without one gives no hidden state, and multiplies the input itself.
    pub norm: Option<Norm>,
    pub weight: Weight,
    /// Turns a logit `x` into `cap * tanh(x / cap)`.
    pub cap: Option<f32>,
}
