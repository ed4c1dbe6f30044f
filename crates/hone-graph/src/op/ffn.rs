//! The settings of dense FFNs and of experts.

use crate::{Norm, Weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Silu,
    /// The approximation by `tanh`.
    Gelu,
    ReluSquared,
    Sigmoid,
}

/// `down · (activation(gate · x) * (up · x))`, or without a gate `down · activation(up · x)`.
#[derive(Clone, Copy, Debug)]
pub struct Ffn {
    pub gate: Option<Weight>,
    pub up: Weight,
    pub down: Weight,
    pub activation: Activation,
}

impl Ffn {
    pub fn matrices(&self) -> impl Iterator<Item = Weight> + use<> {
        self.gate.into_iter().chain([self.up, self.down])
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Experts {
    pub router: Router,
    /// Each matrix is a stack with one slice for each expert.
    pub routed: Ffn,
    pub shared: Option<SharedExpert>,
}

/// Chooses the `used` experts with the highest scores, and weighs them in proportion to those.
#[derive(Clone, Copy, Debug)]
pub struct Router {
    pub weight: Weight,
    /// What the input of the router and of the shared gate passes in place of the experts' norm.
    pub norm: Option<Norm>,
    pub scoring: Scoring,
    /// Added to sigmoid scores for the choice, but not for the weights.
    pub bias: Option<Weight>,
    pub used: usize,
    /// What the weights add up to.
    pub total: f32,
}

/// How the router's logits become scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scoring {
    Softmax,
    Sigmoid,
}

impl Router {
    pub fn softmax(weight: Weight, used: usize) -> Self {
        Self { weight, norm: None, scoring: Scoring::Softmax, bias: None, used, total: 1.0 }
    }
}

/// An expert that every row uses, weighted by `sigmoid(gate · x)` if it has a gate.
#[derive(Clone, Copy, Debug)]
pub struct SharedExpert {
    pub ffn: Ffn,
    pub gate: Option<Weight>,
}
