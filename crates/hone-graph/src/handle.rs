//! The names of a graph's entries, activations and weights.

/// A way into a model: a run of ops that a step asks for by name. All share weights and devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry(pub &'static str);

impl Entry {
    /// Every graph's first, also an encoder's. Only its steps change a slot's recurrent state and pending drafts.
    pub const DECODE: Self = Self("decode");
    /// Guesses further tokens, as the graph's [`crate::Drafting`] says.
    pub const DRAFT: Self = Self("draft");
    /// Gives the bias that a drafted token puts on the logits for the next.
    pub const MARKOV: Self = Self("markov");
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
