//! A graph as it lies on a chip. All of this is known without a device.
//!
//! Kernels work in one scratch buffer, whose addresses count words.

use std::collections::HashMap;
use std::ops::Deref;

use hone_gpu::{Activations, Address, Arena};
use hone_graph::{CacheFormat, Graph, Op, Rope, Weight};

use crate::chain;
use crate::chip::Chip;
use crate::weights::Weights;

/// Each has a word for its last sampled token.
pub const MOST_SLOTS: usize = 1 << 14;

pub struct Model {
    pub base: hone_gpu::Model,
    pub chip: Chip,
    pub weights: Weights,
    /// The distinct ones.
    pub ropes: Vec<Rope>,
    /// Norms and other small tensors, as floats. For a matrix, its bias.
    pub vectors: HashMap<Weight, Address>,
    pub last_tokens: Address,
    /// From here on, each op may use what it likes.
    pub temporaries: Arena,
    /// Up to the end of the largest op's temporaries. Only a plan tells.
    pub scratch_words: usize,
}

impl Model {
    pub fn lay_out(graph: Graph, format: CacheFormat, chip: Chip, max_rows: usize) -> Self {
        let (mut memory, mut vectors, mut ropes) = (Arena::of_words(), HashMap::new(), Vec::new());
        memory.take(chain::STALLED + 1);
        for attention in graph.all_ops().iter().filter_map(Op::attention) {
            if !ropes.contains(&attention.rope) {
                ropes.push(attention.rope.clone());
            }
        }
        let biased =
            graph.all_ops().iter().flat_map(Op::matrices).filter(|&it| graph.bias(it).is_some());
        for weight in graph.all_ops().iter().flat_map(Op::vectors).chain(biased) {
            let len = graph
                .bias(weight)
                .map_or(graph[weight].rows() * graph[weight].columns(), <[f32]>::len);
            vectors.entry(weight).or_insert_with(|| memory.take(len));
        }
        let activations = Activations::lay_out(&graph, max_rows, &mut memory);
        let (weights, last_tokens) =
            (Weights::lay_out(&graph, chip.shard_bytes), memory.take(MOST_SLOTS));
        let base = hone_gpu::Model { activations, ..hone_gpu::Model::new(graph, format, max_rows) };
        Self {
            base,
            chip,
            weights,
            ropes,
            vectors,
            last_tokens,
            temporaries: memory,
            scratch_words: 0,
        }
    }

    /// Its place among [`Self::ropes`].
    pub fn rope_number(&self, rope: &Rope) -> usize {
        self.ropes.iter().position(|it| it == rope).expect("a listed rotation")
    }

    pub fn bytes(&self) -> usize {
        self.weights.bytes() + 4 * self.scratch_words
    }
}

impl Deref for Model {
    type Target = hone_gpu::Model;

    fn deref(&self) -> &hone_gpu::Model {
        &self.base
    }
}
