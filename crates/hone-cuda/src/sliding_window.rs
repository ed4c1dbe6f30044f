//! The sliding layers' caches: pages of their own, which a sequence holds only for its window.

use std::collections::BTreeSet;
use std::sync::Arc;

use hone_graph::{
    CacheFormat, CacheShape, Graph, PAGE_TOKENS, PageId, Slot, Span, Step, WindowPages,
};

use crate::Variant;
use crate::driver::{Address, Context, Result, Stream};
use crate::launch::{Fields, Launch};
use crate::pages::Pages;

/// Freeing waits for the card, so pages go back only after this many steps have not needed them.
const PATIENCE: usize = 32;

pub struct Windows {
    pub pages: Pages,
    held: WindowPages,
    /// Pages that no window holds, but that may still have memory.
    spare: BTreeSet<PageId>,
    steps_with_surplus: usize,
    caches: Vec<CacheShape>,
    /// The earlier tokens that a row sees.
    remembered: usize,
}

impl Windows {
    pub fn new(context: &Arc<Context>, graph: &Graph) -> Self {
        Self {
            pages: Pages::new(context, PAGE_TOKENS * graph.sliding_token_bytes()),
            held: WindowPages::default(),
            spare: BTreeSet::new(),
            steps_with_surplus: 0,
            caches: graph.sliding_caches().collect(),
            remembered: graph.window_tokens(),
        }
    }

    /// The step with these pages in place of the engine's, if it has sliding layers.
    pub fn begin(&mut self, step: &Step, stream: &Stream) -> Result<Option<Step>> {
        if !self.are_used_by(step) {
            return Ok(None);
        }
        let span = |span: &Span| {
            let pages = self.commit(span.slot, span.position, span.end(), stream)?;
            Ok(Span { pages, ..span.clone() })
        };
        let spans = step.spans.iter().map(span).collect::<Result<Vec<_>>>()?;
        // A decoding sequence gives up a page just before it needs another.
        let has_surplus = self.spare.len() > spans.len();
        self.steps_with_surplus = if has_surplus { self.steps_with_surplus + 1 } else { 0 };
        if self.steps_with_surplus > PATIENCE {
            self.free_spare(spans.len(), stream);
        }
        Ok(Some(Step { spans }))
    }

    /// Lets go of what a queued step slides past. Whoever takes it next is queued later.
    pub fn finish(&mut self, step: &Step) {
        if self.are_used_by(step) {
            step.spans
                .iter()
                .for_each(|span| self.hold(span.slot, span.committed_end(), span.end()));
        }
    }

    /// Frees what a refused step has taken, and every other page that can be done without.
    pub fn abandon(&mut self, step: &Step, stream: &Stream) {
        if self.are_used_by(step) {
            step.spans.iter().for_each(|span| self.hold(span.slot, span.position, span.position));
            self.free_spare(0, stream);
        }
    }

    pub fn release(&mut self, slot: Slot, stream: &Stream) {
        self.hold(slot, 0, 0);
        self.free_spare(0, stream);
    }

    /// Launches that copy the windows after `len` tokens of a begun step into zeros at `snapshot`.
    pub fn saving(&self, slot: Slot, len: usize, snapshot: Address) -> Vec<Launch> {
        self.copies(&self.held.table(slot), len, snapshot, false)
    }

    /// Launches that give the slot the windows at `snapshot`.
    pub fn restoring(
        &mut self,
        slot: Slot,
        len: usize,
        snapshot: Address,
        stream: &Stream,
    ) -> Result<Vec<Launch>> {
        let table = self.commit(slot, len, len, stream)?;
        Ok(self.copies(&table, len, snapshot, true))
    }

    /// A launch of the kernel that those need.
    pub fn copier(heads: usize) -> Launch {
        Variant::of("windows.cu").launch("copy_window", [heads, 1, 1], 256)
    }

    fn are_used_by(&self, step: &Step) -> bool {
        self.remembered > 0 && !step.takes_draft_entry()
    }

    /// Keeps pages for what the row at `next` sees, and for the rows from there to `end`.
    fn hold(&mut self, slot: Slot, next: usize, end: usize) {
        self.spare.extend(self.held.hold(slot, next.saturating_sub(self.remembered)..end));
    }

    /// The same, and gives them memory. Returns the slot's page table.
    fn commit(
        &mut self,
        slot: Slot,
        next: usize,
        end: usize,
        stream: &Stream,
    ) -> Result<Vec<PageId>> {
        self.hold(slot, next, end);
        let table = self.held.table(slot);
        let seen = table.iter().skip(next.saturating_sub(self.remembered) / PAGE_TOKENS);
        seen.clone().for_each(|page| _ = self.spare.remove(page));
        self.pages.commit(seen.copied(), stream)?;
        Ok(table)
    }

    fn free_spare(&mut self, kept: usize, stream: &Stream) {
        let freed: Vec<PageId> = self.spare.iter().skip(kept).copied().collect();
        freed.iter().for_each(|page| _ = self.spare.remove(page));
        self.pages.release(&freed, stream);
    }

    fn copies(
        &self,
        table: &[PageId],
        len: usize,
        snapshot: Address,
        restores: bool,
    ) -> Vec<Launch> {
        let places = len.saturating_sub(self.remembered) / PAGE_TOKENS..len.div_ceil(PAGE_TOKENS);
        // What the earlier caches take of each token.
        let (mut launches, mut earlier) = (Vec::new(), 0);
        for alike in self.caches.chunk_by(|a, b| a.head_size == b.head_size) {
            let heads = alike.iter().map(|cache| cache.heads).sum();
            let token_bytes = CacheFormat::F16.token_bytes(alike[0].head_size);
            launches.extend(places.clone().map(|place| {
                let page = self.pages.address(table[place]) + (PAGE_TOKENS * earlier) as Address;
                let first = (place * PAGE_TOKENS + self.remembered).wrapping_sub(len);
                Self::copier(heads)
                    .wide([page, snapshot + (self.remembered * earlier) as Address])
                    .ints([token_bytes / 32, first, self.remembered, restores.into()])
            }));
            earlier += heads * token_bytes;
        }
        launches
    }
}
