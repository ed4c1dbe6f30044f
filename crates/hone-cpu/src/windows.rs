//! The sliding layers' caches: pages of their own, which a sequence holds only for its window.

use std::ops::Range;

use hone_graph::{
    CacheFormat, CacheShape, DeviceError, Graph, PAGE_TOKENS, Slot, Span, Step, WindowPages,
};

use crate::pages::Pages;

pub struct Windows {
    pub pages: Pages,
    /// The running step, with these pages in place of the engine's.
    pub step: Option<Step>,
    held: WindowPages,
    /// The earlier tokens that a row sees.
    remembered: usize,
}

impl Windows {
    /// `None` for a graph with no sliding layer.
    pub fn new(graph: &Graph) -> Option<Self> {
        let (format, remembered) = (CacheFormat::F16, graph.window_tokens());
        let pages =
            Pages::new(CacheShape::offsets(graph.sliding_caches(), format).collect(), format);
        (remembered > 0).then(|| Self {
            pages,
            step: None,
            held: WindowPages::default(),
            remembered,
        })
    }

    /// Commits the pages that a step reads and writes.
    pub fn begin(&mut self, step: &Step) -> Result<(), DeviceError> {
        let mut spans = Vec::new();
        for span in &step.spans {
            self.hold(span.slot, span.position, span.end());
            let pages = self.held.table(span.slot);
            let seen = &pages[span.position.saturating_sub(self.remembered) / PAGE_TOKENS..];
            seen.iter().try_for_each(|&page| self.pages.commit(page).map(drop))?;
            spans.push(Span { pages, ..span.clone() });
        }
        self.step = Some(Step { spans });
        Ok(())
    }

    /// Lets go of what the running step has slid past.
    pub fn finish(&mut self) {
        for span in self.step.take().into_iter().flat_map(|step| step.spans) {
            self.hold(span.slot, span.committed_end(), span.end());
        }
    }

    pub fn release(&mut self, slot: Slot) {
        self.hold(slot, 0, 0);
    }

    /// Copies the windows after `len` tokens of the running step into a snapshot's zeros.
    pub fn save(&mut self, slot: Slot, len: usize, snapshot: &mut [f32]) {
        let (snapshot, table) = (bytemuck::cast_slice_mut(snapshot), self.held.table(slot));
        for (number, head, position, records) in self.records(len) {
            let (layout, head) = self.pages.head(table[position / PAGE_TOKENS], number, head);
            layout.read(head, position % PAGE_TOKENS, &mut snapshot[records]);
        }
    }

    pub fn restore(&mut self, slot: Slot, len: usize, snapshot: &[f32]) -> Result<(), DeviceError> {
        self.hold(slot, len, len);
        let (snapshot, table) = (bytemuck::cast_slice(snapshot), self.held.table(slot));
        let seen = table.iter().skip(len.saturating_sub(self.remembered) / PAGE_TOKENS);
        for &page in seen {
            // The tokens before the window get a weight of nearly zero, so they must be finite.
            self.pages.commit(page)?.fill(0);
        }
        for (number, head, position, records) in self.records(len) {
            let (layout, head) = self.pages.head(table[position / PAGE_TOKENS], number, head);
            layout.write(head, position % PAGE_TOKENS, &snapshot[records]);
        }
        Ok(())
    }

    /// Keeps pages for what the row at `next` sees, and for the rows from there to `end`.
    fn hold(&mut self, slot: Slot, next: usize, end: usize) {
        let released = self.held.hold(slot, next.saturating_sub(self.remembered)..end);
        released.into_iter().for_each(|page| self.pages.release(page));
    }

    /// Each cache, KV head and position in a snapshot after `len` tokens, with its bytes there.
    fn records(
        &self,
        len: usize,
    ) -> impl Iterator<Item = (usize, usize, usize, Range<usize>)> + use<> {
        let (remembered, caches) = (self.remembered, self.pages.caches().to_vec());
        caches.into_iter().enumerate().flat_map(move |(number, (offset, shape))| {
            let size = CacheFormat::F16.token_bytes(shape.head_size);
            (0..shape.heads).flat_map(move |head| {
                let end = (offset / PAGE_TOKENS + (head + 1) * size) * remembered;
                (len.saturating_sub(remembered)..len).map(move |position| {
                    let start = end - (len - position) * size;
                    (number, head, position, start..start + size)
                })
            })
        })
    }
}
