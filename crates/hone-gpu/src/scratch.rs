//! Laying out the memory that kernels work in.

use hone_graph::{Graph, MAX_ENCODER_SPANS, MAX_OUTPUTS};

/// A place in GPU memory, as a back end's kernels count: a pointer, or a word of one buffer.
pub type Address = usize;

/// Hands out consecutive addresses that start on a cache line. Starting from zero, it measures.
#[derive(Clone, Copy)]
pub struct Arena {
    pub end: Address,
    float_size: usize,
    alignment: usize,
}

impl Arena {
    pub fn of_bytes(start: Address) -> Self {
        Self { end: start, float_size: size_of::<f32>(), alignment: 256 }
    }

    pub fn of_words() -> Self {
        Self { end: 0, float_size: 1, alignment: 32 }
    }

    /// So many bytes or words.
    pub fn take(&mut self, len: usize) -> Address {
        let start = self.end;
        self.end += len.next_multiple_of(self.alignment);
        start
    }

    pub fn floats(&mut self, len: usize) -> Address {
        self.take(len * self.float_size)
    }

    /// A place for the largest of several uses.
    pub fn largest(&mut self, floats: impl Iterator<Item = usize>) -> Address {
        self.floats(floats.max().unwrap_or(0))
    }
}

/// Where the graph's values and a step's results lie.
#[derive(Default)]
pub struct Activations {
    /// By [`Graph::buffer`].
    pub(crate) buffers: Vec<Address>,
    pub(crate) float_size: usize,
    /// Each row's token, with [`hone_graph::SAMPLED_TOKEN`] resolved.
    pub input_tokens: Address,
    /// These three have a row for each output. An encoder's pooled rows are its hidden states.
    pub logits: Address,
    pub hidden_states: Address,
    pub output_tokens: Address,
}

impl Activations {
    pub fn lay_out(graph: &Graph, rows: usize, arena: &mut Arena) -> Self {
        let widths = || graph.buffer_widths().iter();
        let hidden_rows = if graph.is_encoder() { MAX_ENCODER_SPANS } else { MAX_OUTPUTS };
        Self {
            buffers: widths().map(|width| arena.floats(rows * width)).collect(),
            float_size: arena.float_size,
            input_tokens: arena.floats(rows),
            logits: arena.floats(MAX_OUTPUTS * graph.logit_count()),
            hidden_states: arena.largest(widths().map(|width| hidden_rows * width)),
            output_tokens: arena.floats(MAX_OUTPUTS),
        }
    }
}
