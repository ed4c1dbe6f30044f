//! The settings of dense FFNs and of experts.

use crate::{Value, Weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Silu,
    /// The approximation by `tanh`.
    Gelu,
    /// Exactly `x` times the normal distribution's share below it.
    GeluErf,
    ReluSquared,
    Sigmoid,
    /// Only for an FFN with a gate: `x · sigmoid(1.702 x)` of an `x` of at most 7. What it gates
    /// is clamped to ±7, and gains one.
    ClampedSwiglu,
    /// Only for an FFN with a gate: `4 tanh(x / 4) · sigmoid(x)`. What it gates, `y`, becomes
    /// `25 tanh(y / 25)`.
    CappedSwiglu,
}

impl Activation {
    pub const SWIGLU_SLOPE: f32 = 1.702;
    pub const SWIGLU_LIMIT: f32 = 7.0;
    pub const GATE_CAP: f32 = 4.0;
    pub const UP_CAP: f32 = 25.0;

    /// Whether it also changes what it gates.
    pub fn needs_gate(self) -> bool {
        matches!(self, Self::ClampedSwiglu | Self::CappedSwiglu)
    }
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
    pub routes: Routes,
    /// Each matrix is a stack with one slice for each expert.
    pub routed: Ffn,
    /// One that every row uses.
    pub shared: Option<Ffn>,
}

/// Chooses the `used` experts with the highest scores, and weighs them in proportion to those.
#[derive(Clone, Copy, Debug)]
pub struct Router {
    pub weight: Weight,

    pub scoring: Scoring,
    /// Added to sigmoid scores for the choice, but not for the weights.
    pub bias: Option<Weight>,
    pub used: usize,
    /// What the weights add up to.
    pub total: f32,
    /// Gives the logit of the shared expert's weight, which is otherwise one.
    pub shared_gate: Option<Weight>,
}

/// How the router's logits become scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scoring {
    Softmax,
    Sigmoid,
}

impl Router {
    pub fn softmax(weight: Weight, used: usize) -> Self {
        Self { weight, scoring: Scoring::Softmax, bias: None, used, total: 1.0, shared_gate: None }
    }
}

/// What a router has decided. Experts know nothing else of it.
#[derive(Clone, Copy, Debug)]
pub struct Routes {
    /// The experts that there are.
    pub count: usize,
    pub used: usize,
    /// For each that a row uses, its number as the bits of a u32, and then its weight.
    pub choices: Value,
    pub shared_gate: Option<Value>,
}

impl Routes {
    pub fn values(self) -> impl Iterator<Item = Value> {
        [self.choices].into_iter().chain(self.shared_gate)
    }
}
