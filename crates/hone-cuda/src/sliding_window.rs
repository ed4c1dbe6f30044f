//! The sliding layers' caches: pages of their own, which a sequence holds only for its window.

use std::collections::BTreeSet;

use hone_gpu::{Address, Fields, Result};
use hone_graph::{
    CacheFormat, CacheShape, Graph, PAGE_TOKENS, PageId, PageMemory, SlidingWindows, Slot, Step,
};

use crate::launch::{Launch, Variant};
use crate::pages::Pages;

/// Freeing waits for the GPU, so pages go back only after this many steps have not needed them.
const IDLE_STEPS: usize = 32;

pub struct Windows {
    held: SlidingWindows<LazilyFreed>,
    steps_with_surplus: usize,
    caches: Vec<CacheShape>,
}

struct LazilyFreed {
    pages: Pages,
    /// Pages that no window holds, but that may still have memory.
    spare: BTreeSet<PageId>,
}

impl PageMemory for LazilyFreed {
    fn commit_pages(&mut self, pages: &[PageId]) -> Result<()> {
        pages.iter().for_each(|page| _ = self.spare.remove(page));
        self.pages.commit(pages.iter().copied())
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.spare.extend(pages);
    }
}

impl Windows {
    pub fn new(pages: Pages, graph: &Graph) -> Self {
        let held = SlidingWindows::new(graph, LazilyFreed { pages, spare: BTreeSet::new() });
        Self { held, steps_with_surplus: 0, caches: graph.sliding_caches().collect() }
    }

    pub fn pages(&self) -> &Pages {
        &self.held.memory.pages
    }

    /// The step with these pages in place of the engine's, if it has sliding layers.
    pub fn begin(&mut self, step: &Step) -> Result<Option<Step>> {
        if self.held.tokens == 0 {
            return Ok(None);
        }
        self.held.begin(step)?;
        // A decoding sequence gives up a page just before it needs another.
        let has_surplus = self.held.memory.spare.len() > step.spans.len();
        self.steps_with_surplus = if has_surplus { self.steps_with_surplus + 1 } else { 0 };
        if self.steps_with_surplus > IDLE_STEPS {
            self.free_spare(step.spans.len());
        }
        Ok(Some(self.held.view(step)))
    }

    /// Lets go of what a queued step slides past. Whoever takes it next is queued later.
    pub fn finish(&mut self, step: &Step) {
        self.held.finish(step);
    }

    /// Frees what a refused step has taken, and every other page that can be done without.
    pub fn abandon(&mut self, step: &Step) {
        if self.held.tokens > 0 {
            self.held.abandon(step);
            self.free_spare(0);
        }
    }

    pub fn release(&mut self, slot: Slot) {
        self.held.release(slot);
        self.free_spare(0);
    }

    /// Launches that copy the windows after `len` tokens of a begun step into zeros at `snapshot`.
    pub fn saving(&self, slot: Slot, len: usize, snapshot: Address) -> Vec<Launch> {
        self.copies(slot, len, snapshot, false)
    }

    /// Launches that give the slot the windows at `snapshot`.
    pub fn restoring(&mut self, slot: Slot, len: usize, snapshot: Address) -> Result<Vec<Launch>> {
        self.held.commit(slot, len..len)?;
        Ok(self.copies(slot, len, snapshot, true))
    }

    /// A launch of the kernel that those need.
    pub fn copier(heads: usize) -> Launch {
        Variant::of("sliding_window.cu").launch("copy_window", [heads, 1, 1], 256)
    }

    fn free_spare(&mut self, kept: usize) {
        let LazilyFreed { pages, spare } = &mut self.held.memory;
        let freed: Vec<PageId> = spare.iter().skip(kept).copied().collect();
        freed.iter().for_each(|page| _ = spare.remove(page));
        pages.release(&freed);
    }

    fn copies(&self, slot: Slot, len: usize, snapshot: Address, restores: bool) -> Vec<Launch> {
        let (table, window) = (self.held.table(slot), self.held.tokens);
        // What the earlier caches take of each token.
        let (mut launches, mut earlier) = (Vec::new(), 0);
        let sizes = |cache: &CacheShape| (cache.head_size, cache.value_size);
        for alike in self.caches.chunk_by(|a, b| sizes(a) == sizes(b)) {
            let heads = alike.iter().map(|cache| cache.heads).sum();
            let token_bytes = CacheFormat::F16.token_bytes(alike[0]);
            launches.extend(self.held.places(len..len).map(|place| {
                let page = self.pages().address(table[place]) + PAGE_TOKENS * earlier;
                let first = (place * PAGE_TOKENS + window).wrapping_sub(len);
                let launch = Self::copier(heads).wide([page, snapshot + window * earlier]);
                let launch = launch.ints([alike[0].head_size / 8, alike[0].value_size / 8]);
                launch.ints([first, window, restores.into()])
            }));
            earlier += heads * token_bytes;
        }
        launches
    }
}
