//! What sequences hold on the device: pages, windows and recurrent states.

use std::collections::HashMap;
use std::ops::Range;

use hone_graph::CacheFormat::F16;
use hone_graph::{
    DeviceError, Graph, MAX_DRAFTS, PAGE_TOKENS, PageId, Slot, Snapshot, Span, Step, WindowPages,
};

use crate::context::{Context, Mailbox};
use crate::model::Model;
use crate::page::{layer_words, places};
use crate::pool::Pool;
use crate::recorder::Recorder;
use crate::scratch::MOST_SLOTS;
use crate::state::{item_words, state_words, stretches};
use crate::{Adapter, Result};

/// What a place in the pool of states holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Held {
    State(Slot),
    /// The inputs of the drafts that are pending.
    Drafts(Slot),
    /// Of the step that is being submitted.
    Snapshot(usize),
}

pub struct Sequences {
    pub pages: Pool<PageId>,
    pub windows: Pool<PageId>,
    pub states: Pool<Held>,
    pub window_pages: WindowPages,
    /// For each slot whose state has been written.
    pending_drafts: HashMap<Slot, usize>,
}

impl Sequences {
    pub fn new(adapter: &Adapter, Model { graph, format, .. }: &Model) -> Self {
        let windows = graph.sliding_caches().map(|it| layer_words(it, F16));
        Self {
            pages: Pool::new(
                adapter,
                "the cache",
                graph.caches().map(|it| layer_words(it, *format)),
            ),
            windows: Pool::new(adapter, "the sliding windows", windows),
            states: Pool::new(adapter, "another sequence", graph.states().map(item_words)),
            window_pages: WindowPages::default(),
            pending_drafts: HashMap::new(),
        }
    }

    pub fn shards(&self) -> [usize; 3] {
        [self.pages.shards(), self.windows.shards(), self.states.shards()]
    }

    /// Whether the span starts from a state of zeros.
    pub fn is_blank(&self, span: &Span) -> bool {
        span.position == 0 || !self.pending_drafts.contains_key(&span.slot)
    }

    /// Finds memory for everything that the step names.
    pub fn commit(&mut self, graph: &Graph, step: &Step) -> Result<()> {
        for span in &step.spans {
            if span.slot >= MOST_SLOTS {
                return Err(DeviceError::InvalidStep("a slot's number is too high"));
            }
            let is_replayed = graph.recurrent_len() > 0 && !self.is_blank(span);
            if is_replayed && span.accepted_drafts > self.pending_drafts[&span.slot] {
                return Err(DeviceError::InvalidStep("more drafts are accepted than there were"));
            }
        }
        let spans = step.spans.iter();
        let pages = spans.clone().flat_map(|it| &it.pages[..it.end().div_ceil(PAGE_TOKENS)]);
        self.pages.commit(pages.copied())?;
        // The next ordinary step may start before the draft entry's rows.
        let behind = graph.window_tokens() + MAX_DRAFTS * usize::from(step.takes_draft_entry());
        for span in spans.clone().filter(|_| graph.window_tokens() > 0) {
            self.hold_window(span.slot, span.position.saturating_sub(behind)..span.end())?;
        }
        let drafts = spans.clone().filter(|it| it.drafts > 0).map(|it| Held::Drafts(it.slot));
        let snapshots = (0..step.snapshots().count()).map(Held::Snapshot);
        self.states.commit(spans.map(|it| Held::State(it.slot)).chain(drafts).chain(snapshots))
    }

    /// Notes that the step will run.
    pub fn advance(&mut self, step: &Step) {
        if !step.takes_draft_entry() {
            self.pending_drafts.extend(step.spans.iter().map(|span| (span.slot, span.drafts)));
        }
        self.states.release((0..step.snapshots().count()).map(Held::Snapshot));
    }

    /// Makes every slot's next span start from zeros.
    pub fn forget_states(&mut self) {
        self.pending_drafts.clear();
    }

    pub fn release(&mut self, slot: Slot) {
        self.pending_drafts.remove(&slot);
        self.states.release([Held::State(slot), Held::Drafts(slot)]);
        self.windows.release(self.window_pages.hold(slot, 0..0));
        self.states.trim();
        self.windows.trim();
    }

    fn hold_window(&mut self, slot: Slot, positions: Range<usize>) -> Result<()> {
        let first = positions.start / PAGE_TOKENS;
        self.windows.release(self.window_pages.hold(slot, positions));
        self.windows.commit(self.window_pages.table(slot).into_iter().skip(first))
    }

    /// Copies the step's snapshot number `index`, of `slot` after `len` tokens.
    pub fn copy_snapshot(
        &self,
        graph: &Graph,
        (index, (slot, len)): (usize, (Slot, usize)),
        recorder: &mut Recorder,
        mailbox: &Mailbox,
    ) {
        let (mut at, table) = (0, self.window_pages.table(slot));
        let mut copy = |source, words: usize| {
            recorder.copy(source, (&mailbox.0, at), words);
            at += words;
        };
        for (layer, state) in graph.states().enumerate() {
            copy(self.states.part(layer, Held::Snapshot(index)), state_words(state));
        }
        for (layer, cache) in graph.sliding_caches().enumerate() {
            for &page in &table[window_of(graph, len)] {
                copy(self.windows.part(layer, page), layer_words(cache, F16));
            }
        }
    }

    pub fn restore(
        &mut self,
        context: &Context,
        graph: &Graph,
        (slot, len): (Slot, usize),
        Snapshot(floats): &Snapshot,
    ) -> Result<()> {
        if floats.len() != graph.state_len() {
            return Err(DeviceError::InvalidStep("the snapshot is of another model"));
        }
        self.states.commit([Held::State(slot)].into_iter())?;
        if graph.window_tokens() > 0 {
            self.hold_window(slot, len.saturating_sub(graph.window_tokens())..len)?;
        }
        let mut raw = vec![0; raw_words(graph, len)];
        for_each_stretch(graph, len, |in_snapshot, on_device, len| {
            raw[on_device..][..len]
                .copy_from_slice(bytemuck::cast_slice(&floats[in_snapshot..][..len]));
        });
        let (mut rest, table) = (&raw[..], self.window_pages.table(slot));
        let mut write = |(buffer, at), words: usize| {
            context.write(buffer, at, rest.split_off(..words).expect("it was counted"));
        };
        for (layer, state) in graph.states().enumerate() {
            write(self.states.part(layer, Held::State(slot)), state_words(state));
        }
        for (layer, cache) in graph.sliding_caches().enumerate() {
            for &page in &table[window_of(graph, len)] {
                write(self.windows.part(layer, page), layer_words(cache, F16));
            }
        }
        self.pending_drafts.insert(slot, 0);
        context.submit(None).map(drop)
    }
}

/// The places in a slot's table of the pages that the row after `len` tokens sees.
fn window_of(graph: &Graph, len: usize) -> Range<usize> {
    len.saturating_sub(graph.window_tokens()) / PAGE_TOKENS..len.div_ceil(PAGE_TOKENS)
}

/// A snapshot in the device's own layout: each layer's state, then each sliding layer's pages.
pub fn raw_words(graph: &Graph, len: usize) -> usize {
    let page_words: usize = graph.sliding_caches().map(|it| layer_words(it, F16)).sum();
    graph.states().map(state_words).sum::<usize>() + window_of(graph, len).len() * page_words
}

/// Fills a snapshot of zeros from its raw form.
pub fn fill_snapshot(graph: &Graph, len: usize, raw: &[u32], Snapshot(floats): &mut Snapshot) {
    for_each_stretch(graph, len, |in_snapshot, on_device, len| {
        floats[in_snapshot..][..len]
            .copy_from_slice(bytemuck::cast_slice(&raw[on_device..][..len]));
    });
}

/// Calls `visit` with the start of some words in a snapshot, their start in its raw form, and
/// their number.
fn for_each_stretch(graph: &Graph, len: usize, mut visit: impl FnMut(usize, usize, usize)) {
    let (mut portable, mut raw) = (0, 0);
    for layer in graph.states() {
        for it in stretches(layer) {
            visit(portable + it.in_snapshot, raw + it.on_device, it.len);
        }
        (portable, raw) = (portable + layer.state_len(), raw + state_words(layer));
    }
    let (pages, remembered) = (window_of(graph, len), graph.window_tokens());
    for cache in graph.sliding_caches() {
        for head in 0..cache.heads {
            portable += remembered.saturating_sub(len) * F16.token_bytes(cache.head_size) / 4;
            for token in len.saturating_sub(remembered)..len {
                let page = raw + (token / PAGE_TOKENS - pages.start) * layer_words(cache, F16);
                for place in places(cache.head_size, F16, head, token % PAGE_TOKENS) {
                    visit(portable, page + place, 1);
                    portable += 1;
                }
            }
        }
        raw += pages.len() * layer_words(cache, F16);
    }
}
