//! The sizes that the recurrent kernels, their tables and their memory agree on.

use std::ops::Range;

use hone_graph::{MAX_DRAFTS, Recurrent, Span, Step};

/// The rows that DeltaNet takes at once.
pub const CHUNK: usize = 16;
/// Chunks pay only if they have this many rows on average.
pub const ROWS_PER_CHUNK: usize = 4;
/// The size of `Solution` in `delta_chunks.cu`.
pub const SOLUTION_BYTES: usize = 1168;

/// A span's rows in chunks, each of which ends where the state is wanted at the latest.
pub fn chunks(span: &Span) -> impl Iterator<Item = Range<usize>> {
    let rows = span.tokens.len();
    let ends = span.snapshots.iter().map(|row| row + 1).chain([rows - span.drafts, rows]);
    let runs = ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end));
    runs.flat_map(|run| {
        run.clone().step_by(CHUNK).map(move |first| first..run.end.min(first + CHUNK))
    })
}

/// Zero if the step should go row by row.
pub fn chunk_count(step: &Step) -> usize {
    let count = step.spans.iter().flat_map(chunks).count();
    if step.rows() > 2 * CHUNK && count * ROWS_PER_CHUNK <= step.rows() { count } else { 0 }
}

/// The floats that a layer keeps for one sequence's drafts.
pub fn pending_len(layer: &Recurrent) -> usize {
    let (channels, gates) = match *layer {
        Recurrent::DeltaNet(net) => (net.channels(), 2 * net.value_heads),
        Recurrent::Mamba(mamba) => (mamba.channels(), mamba.heads),
        _ => (layer.output_width(), 0),
    };
    MAX_DRAFTS * (channels + gates.next_multiple_of(4))
}

/// One run of a layer: over the accepted drafts, or over the step's own rows.
#[derive(Clone, Copy)]
pub struct Pass {
    pub rows: usize,
    pub spans: usize,
    pub replays: bool,
    /// Where the layer's floats start in a sequence's state, and in its pending drafts.
    pub offsets: [usize; 2],
}
