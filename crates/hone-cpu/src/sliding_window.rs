//! The sliding layers' caches: pages of their own, which a sequence holds only for its window.

use std::ops::Range;

use hone_graph::{CacheFormat, DeviceError, Graph, PAGE_TOKENS, SlidingWindows, Slot, Step};

use crate::pages::Pages;

pub struct Windows {
    pub held: SlidingWindows<Pages>,
    /// The running step, with these pages in place of the engine's.
    pub step: Option<Step>,
}

impl Windows {
    /// `None` for a graph with no sliding layer.
    pub fn new(graph: &Graph) -> Option<Self> {
        let held = SlidingWindows::new(graph, Pages::new(graph.sliding_caches(), CacheFormat::F16));
        (held.tokens > 0).then_some(Self { held, step: None })
    }

    pub fn begin(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.held.begin(step)?;
        self.step = Some(self.held.view(step));
        Ok(())
    }

    pub fn finish(&mut self) {
        self.step.take().inspect(|step| self.held.finish(step));
    }

    /// Copies the windows after `len` tokens of the running step into a snapshot's zeros.
    pub fn save(&mut self, slot: Slot, len: usize, snapshot: &mut [f32]) {
        let (snapshot, table) = (bytemuck::cast_slice_mut(snapshot), self.held.table(slot));
        for (number, head, position, records) in self.records(len) {
            let (layout, head) = self.held.memory.head(table[position / PAGE_TOKENS], number, head);
            layout.read(head, position % PAGE_TOKENS, &mut snapshot[records]);
        }
    }

    pub fn restore(&mut self, slot: Slot, len: usize, snapshot: &[f32]) -> Result<(), DeviceError> {
        self.held.commit(slot, len..len)?;
        let (snapshot, table) = (bytemuck::cast_slice(snapshot), self.held.table(slot));
        for &page in &table[self.held.places(len..len)] {
            // The tokens before the window get a weight of nearly zero, so they must be finite.
            self.held.memory.commit(page)?.fill(0);
        }
        for (number, head, position, records) in self.records(len) {
            let (layout, head) = self.held.memory.head(table[position / PAGE_TOKENS], number, head);
            layout.write(head, position % PAGE_TOKENS, &snapshot[records]);
        }
        Ok(())
    }

    /// Each cache, KV head and position in a snapshot after `len` tokens, with its bytes there.
    fn records(
        &self,
        len: usize,
    ) -> impl Iterator<Item = (usize, usize, usize, Range<usize>)> + use<> {
        let (window, caches) = (self.held.tokens, self.held.memory.caches.clone());
        caches.into_iter().enumerate().flat_map(move |(number, (offset, shape))| {
            let size = CacheFormat::F16.token_bytes(shape);
            (0..shape.heads).flat_map(move |head| {
                let end = (offset / PAGE_TOKENS + (head + 1) * size) * window;
                (len.saturating_sub(window)..len).map(move |position| {
                    let start = end - (len - position) * size;
                    (number, head, position, start..start + size)
                })
            })
        })
    }
}
