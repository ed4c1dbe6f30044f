//! Routed experts that exceed the memory: the most used stay, and the others are read when chosen.
//!
//! All of them remain in the file's mapping, and this only tells the system what to read and what
//! to drop. So results do not depend on it, and the system can always take memory back. Left alone,
//! it would read a page at a time, and let one prompt push out every expert that replies use.

#![allow(unsafe_code)]

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use hone_graph::{Ffn, Graph, HOST_STEP_ROWS, Op};
use hone_residency::Residency;
use hone_weights::Tensor;

use crate::op_context::OpContext;

/// In tokens. It is short because keeping an expert that has just been read costs nothing.
const HALF_LIFE: f32 = 48.0;
/// Linux cuts a request to read ahead down to the disk's own limit, which is at least this.
const READ_BYTES: usize = 128 << 10;
/// A step of a prompt reads nearly all absent experts, so it may have up to this many rows.
const MOST_ROWS: usize = 4096;
/// Their working memory takes up to one part in this many of the experts' own.
const WORKING_SHARE: usize = 8;

pub struct ExpertPager {
    pub step_rows: usize,
    layers: Vec<Layer>,
    /// The most experts that a layer has.
    per_layer: usize,
    capacity: usize,
    state: Mutex<State>,
}

struct Layer {
    stacks: Ffn,
    tensors: Vec<Tensor>,
    count: usize,
    expert_bytes: usize,
}

struct State {
    residency: Residency,
    resident_bytes: usize,
}

impl ExpertPager {
    /// `None` if no bytes are to be `left_out`, or the graph has no experts.
    pub fn new(graph: &Graph, left_out: usize) -> Option<Self> {
        let layer = |op: &Op| {
            let Op::AddExperts { experts, .. } = op else { return None };
            let tensors = Vec::from_iter(experts.routed.matrices().map(|it| graph[it].clone()));
            let (count, bytes) =
                (experts.routes.count, tensors.iter().map(Tensor::size).sum::<usize>());
            Some(Layer { stacks: experts.routed, tensors, count, expert_bytes: bytes / count })
        };
        let mut layers = Vec::from_iter(graph.all_ops().iter().filter_map(layer));
        // The passes of a loop share theirs.
        let mut seen = HashSet::new();
        layers.retain(|it| seen.insert(it.stacks.down));
        let per_layer = layers.iter().map(|it| it.count).max()?;
        let bytes: usize = layers.iter().map(|it| it.count * it.expert_bytes).sum();
        let residency = Residency::new(layers.len(), per_layer, HALF_LIFE);
        let state = Mutex::new(State { residency, resident_bytes: 0 });
        let (room, row_bytes) = (bytes.saturating_sub(left_out), graph.host_row_bytes());
        let more_rows = (room / WORKING_SHARE / row_bytes).min(MOST_ROWS - HOST_STEP_ROWS);
        let (step_rows, capacity) = (HOST_STEP_ROWS + more_rows, room - more_rows * row_bytes);
        (left_out > 0).then_some(Self { step_rows, layers, per_layer, capacity, state })
    }

    /// Starts to read those of the `chosen` experts that are absent, each once for all `rows`.
    pub fn fetch(
        &self,
        cx: &mut OpContext,
        stacks: Ffn,
        rows: usize,
        chosen: impl Iterator<Item = usize>,
    ) {
        let number = self.layers.iter().position(|it| it.stacks.down == stacks.down);
        let number = number.expect("a layer of the graph");
        let mut uses = vec![0; self.per_layer];
        chosen.for_each(|expert| uses[expert] += 1);
        let (absent, dropped) = self.admit(number, rows, &uses);
        // Reads come first, so that the disk is busy while pages are dropped.
        for (experts, act) in [(absent, read as fn(&Tensor, _)), (dropped, drop_pages)] {
            let slices = Vec::from_iter(experts.iter().flat_map(|&it| self.slices(it)));
            cx.for_each(slices.len(), &|task, _| act(slices[task].0, slices[task].1.clone()));
        }
    }

    /// The experts to read, and those to drop for them.
    fn admit(&self, layer: usize, rows: usize, uses: &[u32]) -> (Vec<usize>, Vec<usize>) {
        let State { residency, resident_bytes } =
            &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        residency.record(layer, rows, uses.iter().copied());
        let used = (0..uses.len()).filter(|&it| uses[it] > 0);
        let used = Vec::from_iter(used.map(|it| layer * self.per_layer + it));
        let absent = Vec::from_iter(used.iter().copied().filter(|&it| !residency.is_resident(it)));
        *resident_bytes += absent.len() * self.layers[layer].expert_bytes;

        // Those in use are no candidates.
        used.iter().for_each(|&it| residency.set_resident(it, false));
        let smallest = self.layers.iter().map(|it| it.expert_bytes).min().unwrap_or(1);
        let most = resident_bytes.saturating_sub(self.capacity).div_ceil(smallest);
        let mut dropped = Vec::new();
        for expert in residency.coldest_resident(most) {
            if *resident_bytes > self.capacity {
                *resident_bytes -= self.layers[expert / self.per_layer].expert_bytes;
                residency.set_resident(expert, false);
                dropped.push(expert);
            }
        }
        used.iter().for_each(|&it| residency.set_resident(it, true));
        (absent, dropped)
    }

    /// An expert's rows in each of its stacks.
    fn slices(&self, expert: usize) -> impl Iterator<Item = (&Tensor, Range<usize>)> {
        let (layer, expert) = (&self.layers[expert / self.per_layer], expert % self.per_layer);
        layer.tensors.iter().map(move |tensor| {
            let rows = tensor.rows() / layer.count;
            (tensor, expert * rows..(expert + 1) * rows)
        })
    }
}

#[cfg(unix)]
fn read(tensor: &Tensor, rows: Range<usize>) {
    let pages = pages_of(tensor.bytes(rows));
    for start in pages.clone().step_by(READ_BYTES) {
        advise(start..pages.end.min(start + READ_BYTES), libc::MADV_WILLNEED);
    }
}

/// Each thread waits for its own reads, so that several are under way.
#[cfg(not(unix))]
fn read(tensor: &Tensor, rows: Range<usize>) {
    for piece in tensor.bytes(rows).chunks(READ_BYTES) {
        std::hint::black_box(piece.iter().step_by(4096).fold(0, |all, byte| all ^ byte));
    }
}

/// The first and the last page stay, since neighbouring experts share them.
#[cfg(unix)]
fn drop_pages(tensor: &Tensor, rows: Range<usize>) {
    let margin = page_bytes().div_ceil(tensor.row_bytes());
    if rows.len() > 2 * margin {
        let inner = rows.start + margin..rows.end - margin;
        #[cfg(target_os = "linux")]
        advise(pages_of(tensor.bytes(inner.clone())), libc::MADV_PAGEOUT);
        tensor.evict(inner);
    }
}

/// Windows drops what has gone unused for longest.
#[cfg(not(unix))]
fn drop_pages(_: &Tensor, _: Range<usize>) {}

#[cfg(unix)]
fn page_bytes() -> usize {
    // SAFETY: it takes only a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The addresses of the pages that hold some of these bytes.
#[cfg(unix)]
fn pages_of(bytes: &[u8]) -> Range<usize> {
    let (range, page) = (bytes.as_ptr_range(), page_bytes());
    range.start.addr() / page * page..range.end.addr().next_multiple_of(page)
}

#[cfg(unix)]
fn advise(pages: Range<usize>, advice: libc::c_int) {
    // SAFETY: neither advice that is given here changes any contents.
    unsafe { libc::madvise(pages.start as *mut _, pages.len(), advice) };
}
