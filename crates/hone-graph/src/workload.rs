//! Made-up steps, for planning and timing.

use std::ops::Range;

use hone_graph::{Output, PAGE_TOKENS, PageId, Sampling, Span, Step, Workload};

/// The pages of [`random_step`].
pub fn pages_of(Workload { sequences, rows_each, depth }: Workload) -> Range<PageId> {
    0..(sequences * (depth + rows_each).div_ceil(PAGE_TOKENS)) as PageId
}

/// Random tokens in the lowest slots and pages. It samples the last row of each span.
pub fn random_step(workload: Workload, vocabulary: usize) -> Step {
    let (mut random, mut pages) = (fastrand::Rng::with_seed(0), pages_of(workload));
    let (pages_each, rows) = (pages.len() / workload.sequences, workload.rows_each);
    let last = Output { row: rows - 1, sampling: Some(Sampling::GREEDY), ..Output::default() };
    let span = |slot: usize| Span {
        slot,
        position: workload.depth,
        tokens: (0..rows).map(|_| random.u32(..vocabulary as u32)).collect(),
        pages: pages.by_ref().take(pages_each).collect(),
        outputs: vec![last.clone()],
        ..Span::default()
    };
    Step::decode((0..workload.sequences).map(span).collect())
}
