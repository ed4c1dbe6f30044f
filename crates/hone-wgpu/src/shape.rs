//! What the grids depend on, beyond the numbers of rows and outputs.

use std::ops::Range;

use hone_graph::{Graph, Step};

/// Longer runs attend with the kernel for prefill.
const FEW_ROWS: usize = 8;
const LEAST_DEPTH: usize = 256;

pub type Shape = hone_gpu::Shape<Geometry>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    pub longest_span: usize,
    /// Whether a span starts with accepted drafts.
    pub replays: bool,
    /// For all rows and then for the outputs alone: the short runs and the long ones.
    pub runs: [[Runs; 2]; 2],
    /// As [`hone_graph::Indexer::most_scores`].
    pub scores: usize,
    /// The buffers of each layer, by [`crate::launch::PoolKind`].
    pub shards: [usize; 3],
}

/// What one dispatch of attention covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Runs {
    pub count: usize,
    pub rows: usize,
    pub longest: usize,
    /// The longest context, rounded up so that a shape lasts.
    pub depth: usize,
}

/// Consecutive rows of one span.
pub struct Run {
    pub span: usize,
    /// Among all rows, or among the outputs.
    pub rows: Range<usize>,
    pub position: usize,
}

/// In the order of [`Geometry::runs`].
pub fn runs_of(step: &Step) -> [[Vec<Run>; 2]; 2] {
    let (mut runs, mut outputs) = (<[[Vec<Run>; 2]; 2]>::default(), 0);
    let mut add = |to: usize, run: Run| runs[to][usize::from(run.rows.len() > FEW_ROWS)].push(run);
    for (span, (it, rows)) in step.spans_with_rows().enumerate() {
        add(0, Run { span, rows, position: it.position });
        for run in it.outputs.chunk_by(|a, b| a.row + 1 == b.row) {
            let rows = outputs..outputs + run.len();
            outputs = rows.end;
            add(1, Run { span, rows, position: it.position + run[0].row });
        }
    }
    runs
}

pub fn shape_of(graph: &Graph, step: &Step, shards: [usize; 3]) -> Shape {
    let summarise = |runs: Vec<Run>| {
        let (lengths, ends) = (runs.iter().map(|it| it.rows.len()), runs.iter());
        let depth = ends.map(|it| it.position + it.rows.len()).max();
        Runs {
            count: runs.len(),
            rows: lengths.clone().sum(),
            longest: lengths.max().unwrap_or(0),
            depth: depth.map_or(0, |it| it.next_power_of_two().max(LEAST_DEPTH)),
        }
    };
    let geometry = Geometry {
        longest_span: step.spans.iter().map(|span| span.tokens.len()).max().unwrap_or(0),
        replays: step.spans.iter().any(|span| span.accepted_drafts > 0),
        runs: runs_of(step).map(|runs| runs.map(summarise)),
        scores: graph.indexer(step.entry).map_or(0, |it| it.most_scores(step)),
        shards,
    };
    Shape::of(step, geometry)
}
