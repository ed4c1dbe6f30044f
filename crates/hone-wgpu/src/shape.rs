//! All that a step's launches depend on. The rest of it travels in the tables.

use std::ops::Range;

use hone_graph::{MAX_OUTPUTS, Step, Workload};

/// Longer runs attend with the kernel for prefill.
const FEW_ROWS: usize = 8;
const LEAST_DEPTH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub takes_draft_entry: bool,
    pub rows: usize,
    pub spans: usize,
    pub longest_span: usize,
    /// Whether a span starts with accepted drafts.
    pub replays: bool,
    pub outputs: usize,
    pub samples: bool,
    pub wants_hidden: bool,
    /// For all rows and then for the outputs alone: the short runs and the long ones.
    pub runs: [[Runs; 2]; 2],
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

/// In the order of [`Shape::runs`].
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

impl Shape {
    pub fn of(step: &Step, shards: [usize; 3]) -> Self {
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
        Self {
            takes_draft_entry: step.takes_draft_entry(),
            rows: step.rows(),
            spans: step.spans.len(),
            longest_span: step.spans.iter().map(|span| span.tokens.len()).max().unwrap_or(0),
            replays: step.spans.iter().any(|span| span.accepted_drafts > 0),
            outputs: step.outputs().count(),
            samples: step.outputs().any(|(_, output, _)| output.sampling.is_some()),
            wants_hidden: step.outputs().any(|(_, output, _)| output.hidden),
            runs: runs_of(step).map(|runs| runs.map(summarise)),
            shards,
        }
    }

    /// Of a step that samples as many of its rows as it may.
    pub fn with_all_outputs(workload: Workload, takes_draft_entry: bool) -> Self {
        let shape = Self::of(&crate::tuning::random_step(workload, 1), [1; 3]);
        let outputs = shape.rows.min(MAX_OUTPUTS);
        Self { takes_draft_entry, outputs, wants_hidden: true, ..shape }
    }
}
