//! How ops name their activations and weights.

/// An activation: one f32 vector for each row of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub(crate) id: usize,
    pub width: usize,
}

/// An index into [`crate::Graph::weights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Weight(pub usize);
