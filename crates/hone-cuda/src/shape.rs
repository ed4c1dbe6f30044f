//! What CUDA's grids depend on, beyond the numbers of rows and outputs.

use hone_gpu::replayed_rows;
use hone_graph::Step;

use crate::attention_split::{View, WorkSplit};
use crate::recurrent_layout::chunk_count;

pub type Shape = hone_gpu::Shape<Geometry>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    pub replayed_rows: usize,
    pub replayed_spans: usize,
    /// Zero if DeltaNet goes row by row.
    pub chunks: usize,
    /// As [`hone_graph::Indexer::most_scores`].
    pub scores: usize,
    /// For each view, the padded lengths of attention's two work lists.
    pub work: [[usize; 2]; View::COUNT],
    /// Whether some row has so many partial results that several warps should merge them.
    pub finely_split: [bool; View::COUNT],
}

pub fn shape_of(step: &Step, splits: &[WorkSplit; View::COUNT]) -> Shape {
    let replayed = || step.spans.iter().map(replayed_rows);
    let geometry = Geometry {
        replayed_rows: replayed().sum(),
        replayed_spans: replayed().filter(|&rows| rows > 0).count(),
        chunks: chunk_count(step),
        scores: splits[0].scores.unwrap_or(0),
        work: splits.each_ref().map(WorkSplit::padded_lens),
        finely_split: splits.each_ref().map(WorkSplit::is_fine),
    };
    Shape::of(step, geometry)
}
