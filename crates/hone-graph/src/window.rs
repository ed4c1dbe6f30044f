//! The KV cache pages that a device keeps for sliding-window layers, which the engine never sees.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use crate::{DeviceError, Entry, Graph, PAGE_TOKENS, PageId, Slot, Span, Step};

/// Where a device keeps those pages.
pub trait PageMemory {
    /// Gives memory to those that have none.
    fn commit_pages(&mut self, pages: &[PageId]) -> Result<(), DeviceError>;
    fn release_pages(&mut self, pages: &[PageId]);
}

/// Hands out the lowest free page, and takes it back when the window has slid past it. For a graph
/// without sliding layers it does nothing.
pub struct SlidingWindows<Memory> {
    pub memory: Memory,
    /// The earlier tokens that a row sees.
    pub tokens: usize,
    /// For each slot, its pages by their place in the sequence.
    held: HashMap<Slot, BTreeMap<usize, PageId>>,
    free: BTreeSet<PageId>,
    page_count: PageId,
}

impl<Memory: PageMemory> SlidingWindows<Memory> {
    pub fn new(graph: &Graph, memory: Memory) -> Self {
        let (held, free) = Default::default();
        Self { memory, tokens: graph.window_tokens(), held, free, page_count: 0 }
    }

    /// Commits the pages that a step reads and writes. Only decoding slides a window: other entries
    /// read what that has left, and may write beyond it.
    pub fn begin(&mut self, step: &Step) -> Result<(), DeviceError> {
        step.spans.iter().try_for_each(|span| {
            if step.entry == Entry::DECODE {
                return self.commit(span.slot, span.position..span.end());
            }
            self.take(span.slot, span.position / PAGE_TOKENS..span.end().div_ceil(PAGE_TOKENS));
            self.commit_held(span.slot)
        })
    }

    /// Lets go of what a step has slid past.
    pub fn finish(&mut self, step: &Step) {
        decoding(step).for_each(|it| self.hold(it.slot, it.committed_end()..it.end()));
    }

    /// Lets go of what a step has taken that will not run.
    pub fn abandon(&mut self, step: &Step) {
        decoding(step).for_each(|it| self.hold(it.slot, it.position..it.position));
    }

    pub fn release(&mut self, slot: Slot) {
        self.hold(slot, 0..0);
    }

    /// Commits the pages that these rows read and write, and lets go of the slot's others.
    pub fn commit(&mut self, slot: Slot, rows: Range<usize>) -> Result<(), DeviceError> {
        self.hold(slot, rows);
        self.commit_held(slot)
    }

    /// The slot's pages, indexed as a span's are. Places before the window repeat its first page.
    pub fn table(&self, slot: Slot) -> Vec<PageId> {
        let mut table = Vec::new();
        for (&place, &page) in self.held.get(&slot).into_iter().flatten() {
            table.resize(place + 1, page);
        }
        table
    }

    /// A begun step, with these pages in place of the engine's.
    pub fn view(&self, step: &Step) -> Step {
        let span = |span: &Span| Span { pages: self.table(span.slot), ..span.clone() };
        Step { entry: step.entry, spans: step.spans.iter().map(span).collect() }
    }

    /// The places in a table of the pages that these rows read and write.
    pub fn places(&self, rows: Range<usize>) -> Range<usize> {
        rows.start.saturating_sub(self.tokens) / PAGE_TOKENS..rows.end.div_ceil(PAGE_TOKENS)
    }

    fn commit_held(&mut self, slot: Slot) -> Result<(), DeviceError> {
        let pages = self.held.get(&slot).into_iter().flat_map(BTreeMap::values);
        self.memory.commit_pages(&Vec::from_iter(pages.copied()))
    }

    fn hold(&mut self, slot: Slot, rows: Range<usize>) {
        if self.tokens == 0 {
            return;
        }
        let (places, held) = (self.places(rows), self.held.entry(slot).or_default());
        let left = held.extract_if(.., |place, _| !places.contains(place));
        let mut released: Vec<PageId> = left.map(|(_, page)| page).collect();
        self.free.extend(&released);
        self.take(slot, places);
        released.retain(|page| self.free.contains(page));
        self.memory.release_pages(&released);
    }

    fn take(&mut self, slot: Slot, places: Range<usize>) {
        for place in places.filter(|_| self.tokens > 0) {
            self.held.entry(slot).or_default().entry(place).or_insert_with(|| {
                self.page_count += PageId::from(self.free.is_empty());
                self.free.pop_first().unwrap_or(self.page_count - 1)
            });
        }
    }
}

fn decoding(step: &Step) -> impl Iterator<Item = &Span> {
    step.spans.iter().filter(|_| step.entry == Entry::DECODE)
}
