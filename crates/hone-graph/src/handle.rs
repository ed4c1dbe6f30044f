//! The names of a graph's entries, activations and weights.

/// A way into a model: a run of ops that a step asks for by name. All share weights and devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry(pub &'static str);

impl Entry {
    /// Every graph's first, also an encoder's. Only its steps change a slot's recurrent state and pending drafts.
    pub const DECODE: Self = Self("decode");
    /// Guesses the token after the next, from a token and the hidden state before it.
    pub const DRAFT: Self = Self("draft");
    /// Takes an image encoder's merged rows to the width of the text model.
    pub const PROJECT: Self = Self("project");
}

impl Default for Entry {
    fn default() -> Self {
        Self::DECODE
    }
}

/// An activation: one f32 vector for each row of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub(crate) id: usize,
    pub width: usize,
}

/// An index into [`crate::Graph::weights`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Weight(pub usize);
