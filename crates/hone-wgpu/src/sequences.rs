//! What sequences hold on the device: pages, windows and recurrent states.

use hone_gpu::Result;
use hone_graph::CacheFormat::F16;
use hone_graph::{DeviceError, Graph, PAGE_TOKENS, PageId, SlidingWindows, Slot, Snapshot, Step};

use crate::adapter::Adapter;
use crate::context::{Context, ReadbackBuffer};
use crate::model::MOST_SLOTS;
use crate::page_layout::{layer_words, places};
use crate::pool::Pool;
use crate::recorder::{Place, Recorder};
use crate::state_layout::{item_words, segments, state_words};

/// What a place in the pool of states holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum StateKey {
    State(Slot),
    /// The inputs of the drafts that are pending.
    Drafts(Slot),
    /// Of the step that is being submitted.
    Snapshot(usize),
}

pub struct Sequences {
    pub pages: Pool<PageId>,
    pub windows: SlidingWindows<Pool<PageId>>,
    pub states: Pool<StateKey>,
}

impl Sequences {
    pub fn new(adapter: &Adapter, hone_gpu::Model { graph, format, .. }: &hone_gpu::Model) -> Self {
        let pages = graph.caches().map(|it| layer_words(it, *format));
        let windows = graph.sliding_caches().map(|it| layer_words(it, F16));
        Self {
            pages: Pool::new(adapter, "the cache", pages),
            windows: SlidingWindows::new(graph, Pool::new(adapter, "the sliding windows", windows)),
            states: Pool::new(adapter, "another sequence", graph.states().map(item_words)),
        }
    }

    pub fn shards(&self) -> [usize; 3] {
        [self.pages.shards(), self.windows.memory.shards(), self.states.shards()]
    }

    /// Finds memory for everything that the step names.
    pub fn commit(&mut self, step: &Step) -> Result<()> {
        let spans = step.spans.iter();
        if spans.clone().any(|span| span.slot >= MOST_SLOTS) {
            return Err(DeviceError::InvalidStep("a slot's number is too high"));
        }
        let pages = spans.clone().flat_map(|it| &it.pages[..it.end().div_ceil(PAGE_TOKENS)]);
        self.pages.commit(pages.copied())?;
        self.windows.begin(step)?;
        let drafts = spans.clone().filter(|it| it.drafts > 0).map(|it| StateKey::Drafts(it.slot));
        let snapshots = (0..step.snapshots().count()).map(StateKey::Snapshot);
        self.states.commit(spans.map(|it| StateKey::State(it.slot)).chain(drafts).chain(snapshots))
    }

    pub fn release(&mut self, slot: Slot) {
        self.states.release([StateKey::State(slot), StateKey::Drafts(slot)]);
        self.windows.release(slot);
        self.states.trim();
        self.windows.memory.trim();
    }

    /// Copies the step's snapshot number `index`, of `slot` after `len` tokens.
    pub fn copy_snapshot(
        &self,
        graph: &Graph,
        (index, (slot, len)): (usize, (Slot, usize)),
        recorder: &mut Recorder,
        readback: &ReadbackBuffer,
    ) {
        self.for_each_part(graph, StateKey::Snapshot(index), (slot, len), |source, at, words| {
            recorder.copy(source, (&readback.0, at), words);
        });
    }

    pub fn restore(
        &mut self,
        context: &Context,
        graph: &Graph,
        (slot, len): (Slot, usize),
        Snapshot(floats): &Snapshot,
    ) -> Result<()> {
        self.states.commit([StateKey::State(slot)].into_iter())?;
        self.windows.commit(slot, len..len)?;
        let (mut raw, words) =
            (vec![0_u32; self.raw_words(graph, len)], bytemuck::cast_slice(floats));
        self.for_each_segment(graph, len, |in_snapshot, on_device, len| {
            raw[on_device..][..len].copy_from_slice(&words[in_snapshot..][..len]);
        });
        self.for_each_part(graph, StateKey::State(slot), (slot, len), |(buffer, to), at, words| {
            context.write(buffer, to, &raw[at..][..words]);
        });
        Recorder::for_copies(context).submit().map(drop)
    }

    /// A snapshot in the device's own layout: each layer's state, then each sliding layer's pages.
    pub fn raw_words(&self, graph: &Graph, len: usize) -> usize {
        let page_words: usize = graph.sliding_caches().map(|it| layer_words(it, F16)).sum();
        let pages = self.windows.places(len..len).len();
        graph.states().map(state_words).sum::<usize>() + pages * page_words
    }

    /// Fills a snapshot of zeros from its raw form.
    pub fn fill_snapshot(&self, graph: &Graph, len: usize, raw: &[u32], snapshot: &mut Snapshot) {
        let words = bytemuck::cast_slice_mut(&mut snapshot.0);
        self.for_each_segment(graph, len, |in_snapshot, on_device, len| {
            words[in_snapshot..][..len].copy_from_slice(&raw[on_device..][..len]);
        });
    }

    /// Calls `visit` with each part of a raw snapshot in the pools, its start, and its length.
    fn for_each_part(
        &self,
        graph: &Graph,
        state: StateKey,
        (slot, len): (Slot, usize),
        mut visit: impl FnMut(Place, usize, usize),
    ) {
        let (mut at, table) = (0, self.windows.table(slot));
        let mut next = |place, words: usize| {
            visit(place, at, words);
            at += words;
        };
        for (layer, it) in graph.states().enumerate() {
            next(self.states.part(layer, state), state_words(it));
        }
        for (layer, cache) in graph.sliding_caches().enumerate() {
            for &page in &table[self.windows.places(len..len)] {
                next(self.windows.memory.part(layer, page), layer_words(cache, F16));
            }
        }
    }

    /// Calls `visit` with the start of some words in a snapshot, their start in its raw form, and
    /// their number.
    fn for_each_segment(
        &self,
        graph: &Graph,
        len: usize,
        mut visit: impl FnMut(usize, usize, usize),
    ) {
        let (mut portable, mut raw) = (0, 0);
        for layer in graph.states() {
            for it in segments(layer) {
                visit(portable + it.in_snapshot, raw + it.on_device, it.len);
            }
            (portable, raw) = (portable + layer.state_len(), raw + state_words(layer));
        }
        let (pages, window) = (self.windows.places(len..len), graph.window_tokens());
        for cache in graph.sliding_caches() {
            for head in 0..cache.heads {
                portable += window.saturating_sub(len) * F16.token_bytes(cache) / 4;
                for token in len.saturating_sub(window)..len {
                    let page = raw + (token / PAGE_TOKENS - pages.start) * layer_words(cache, F16);
                    for place in places(cache, F16, head, token % PAGE_TOKENS) {
                        visit(portable, page + place, 1);
                        portable += 1;
                    }
                }
            }
            raw += pages.len() * layer_words(cache, F16);
        }
    }
}
