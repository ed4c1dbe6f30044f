//! The memory that a model takes on a GPU apart from its context, known without a GPU.

use hone_gpu::Arena;
use hone_graph::Graph;

use crate::scratch::Scratch;
use crate::weights::Weights;

/// Larger steps give each expert more rows. A smaller one is taken where memory is short.
pub(crate) const MAX_ROWS: [usize; 5] = [4096, 2048, 1024, 512, 256];
pub(crate) const LEAST_ROWS: usize = MAX_ROWS[MAX_ROWS.len() - 1];

pub fn weight_bytes(graph: &Graph) -> usize {
    let mut memory = Arena::of_bytes(0);
    Weights::lay_out(&graph.with_padded_heads(), &mut memory);
    memory.end
}

/// For each size of step, from the largest to the smallest. A step's rows in sliding layers count,
/// and so do the pages of an encoder, whose steps have only one size.
pub fn scratch_bytes(graph: &Graph) -> [usize; MAX_ROWS.len()] {
    let graph = &graph.with_padded_heads();
    let sizes = graph.encoder_rows().map_or(MAX_ROWS, |rows| [rows.max(LEAST_ROWS); _]);
    let pages = |rows: usize| rows * graph.sliding_token_bytes() + graph.scratch_page_bytes();
    sizes.map(|rows| Scratch::bytes(graph, rows) + pages(rows))
}

/// The driver rounds each slab of pages up to 2 MiB, which adds at most one part in this many.
pub const SLAB_ROUNDING: usize = 16;

/// What a process has of a GPU before it loads anything, and the last slab of pages.
pub const DRIVER_BYTES: usize = 640 << 20;

/// What the driver's context takes of a GPU.
pub const CONTEXT_BYTES: usize = 576 << 20;

/// What a model may allocate, so that its process holds at most `capacity` of the GPU.
pub fn vram_budget(capacity: usize) -> usize {
    capacity.saturating_sub(CONTEXT_BYTES)
}
