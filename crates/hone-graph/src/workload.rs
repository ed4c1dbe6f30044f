//! Made-up steps and pages, for planning, timing and checking.

use crate::cache::Encoding;
use crate::{CacheFormat, CacheShape, Indexer, Output, PAGE_TOKENS, PageId, Sampling, Span, Step};

/// Enough for so many tokens.
pub fn first_pages(tokens: usize) -> Vec<PageId> {
    (0..tokens.div_ceil(PAGE_TOKENS) as PageId).collect()
}

/// Rows of the sequence in slot 0, which has the [`first_pages`].
pub fn single_sequence_step(position: usize, tokens: &[u32], outputs: Vec<Output>) -> Step {
    let (pages, tokens) = (first_pages(position + tokens.len()), tokens.into());
    Step::decode(vec![Span { position, tokens, pages, outputs, ..Span::default() }])
}

/// A step of equal spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    pub sequences: usize,
    pub rows_each: usize,
    /// The tokens that each sequence already holds.
    pub depth: usize,
}

impl Workload {
    pub fn rows(self) -> usize {
        self.sequences * self.rows_each
    }

    /// How many its [`random_step`] has.
    pub fn pages(self) -> PageId {
        (self.sequences * (self.depth + self.rows_each).div_ceil(PAGE_TOKENS)) as PageId
    }
}

/// Random tokens in the lowest slots and pages. It samples the last row of each span.
pub fn random_step(workload: Workload, vocabulary: usize) -> Step {
    let (mut random, mut pages) = (fastrand::Rng::with_seed(0), 0..workload.pages());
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

/// Random keys and values for these caches, in the portable layout.
pub fn noise_page(caches: impl IntoIterator<Item = CacheShape>, format: CacheFormat) -> Vec<u8> {
    let (mut random, mut page) = (fastrand::Rng::with_seed(1), Vec::new());
    for cache in caches {
        let token = [(format.keys(), cache.head_size), (format.values(), cache.value_size)];
        let index = (Encoding::F16, Indexer::PAGE_BLOCKS * cache.index_size);
        for (encoding, size) in token.repeat(cache.heads * PAGE_TOKENS).into_iter().chain([index]) {
            let head = Vec::from_iter((0..size).map(|_| random.f32() - random.f32()));
            let mut record = vec![0; encoding.record_bytes(size)];
            encoding.encode(&head, &mut record);
            page.extend(record);
        }
    }
    page
}
