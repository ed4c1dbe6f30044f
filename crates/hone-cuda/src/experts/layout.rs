//! The ops whose experts are the host's, and where the GPU keeps track of them.

use std::ops::Range;

use hone_gpu::{Address, Arena, Result};
use hone_graph::{Graph, Op, Weight};
use hone_weights::Tensor;

use crate::driver::{MailboxAddresses, Stream};
use crate::weights::Matrix;

/// The most that an op has: gate, up and down.
pub const STACKS: usize = 3;
/// A small step fetches at most so many experts of a layer, and beyond one only so many bytes.
const MOST_FETCHED: usize = 16;
const MOST_FETCHED_BYTES: usize = 16 << 20;
/// Of `Handover` in `expert_cache.cu`: the experts that an op fetches, the first total, and the end.
pub const FETCHED_WORD: usize = 4;
pub const TOTALS_WORD: usize = 5;
pub const HANDOVER_WORDS: usize = 8 + MOST_FETCHED;

#[derive(Clone)]
pub struct Stack {
    pub weight: Weight,
    pub tensor: Tensor,
    /// One expert's matrix, whose address is its offset in a slot.
    pub slice: Matrix,
    /// Where kernels can read the tensor, if they are to.
    pub pinned: Option<Address>,
}

/// Where a stack's passing experts arrive end to end, and what they are repacked to.
pub struct Passing {
    pub rows: Address,
    pub tiles: Matrix,
}

#[derive(Clone)]
pub struct Layer {
    /// Those of [`Graph::all_ops`] that use its experts: one for each pass of a loop.
    pub ops: Vec<usize>,
    pub count: usize,
    pub used: usize,
    /// Of the op's input, and of what it adds to.
    pub widths: [usize; 2],
    pub stacks: Vec<Stack>,
    pub slot_bytes: usize,
}

#[derive(Default)]
pub struct StackLayout {
    pub layers: Vec<Layer>,
    /// The most experts that one of them has.
    pub per_layer: usize,
    /// For each layer and expert, the address of its slot, or zero.
    pub slots: Address,
    /// Likewise, how often it has been chosen. The handover's words follow.
    pub uses: Address,
    /// For each stack of the running op, the address of each expert's matrix.
    pub places: Address,
    /// What the GPU multiplies by in place of an expert that the CPU computes.
    pub zeros: Address,
    /// Where an expert's rows arrive on their way to a slot.
    pub staging: Address,
    /// All of the above, which starts as zeros.
    pub memory: Range<Address>,
    /// Where absent experts pass through, and for how many of a layer it has room.
    pub passage: Address,
    pub room: usize,
    /// Only in a step whose misses go to the CPU.
    pub mailbox: Option<MailboxAddresses>,
}

impl StackLayout {
    pub fn new(graph: &Graph, memory: &mut Arena) -> Self {
        let mut layers = Vec::<Layer>::new();
        for layer in graph.streamed().filter_map(|op| Layer::of(graph, op)) {
            match layers.iter_mut().find(|it| it.stacks[0].weight == layer.stacks[0].weight) {
                Some(earlier) => earlier.ops.extend(layer.ops),
                None => layers.push(layer),
            }
        }
        let Some(per_layer) = layers.iter().map(|it| it.count).max() else {
            return Self::default();
        };
        let slot_bytes = layers.iter().map(|it| it.slot_bytes).max().unwrap_or(0);
        let (start, experts) = (memory.end, layers.len() * per_layer);
        Self {
            slots: memory.take(experts * size_of::<u64>()),
            uses: memory.floats(experts + HANDOVER_WORDS),
            places: memory.take(STACKS * per_layer * size_of::<u64>()),
            zeros: memory.take(slot_bytes),
            staging: memory.take(slot_bytes),
            memory: start..memory.end,
            layers,
            per_layer,
            ..Self::default()
        }
    }

    pub fn experts(&self) -> usize {
        self.layers.len() * self.per_layer
    }

    pub fn handover(&self) -> Address {
        self.uses + self.experts() * size_of::<u32>()
    }

    /// The first op from `start` on that uses a layer, and that layer's number.
    pub fn next_use(&self, start: usize) -> Option<(usize, usize)> {
        let layers = self.layers.iter().enumerate();
        let uses = layers.flat_map(|(number, it)| it.ops.iter().map(move |&op| (op, number)));
        uses.filter(|&(op, _)| op >= start).min()
    }

    /// The number of the layer that has this stack.
    pub fn layer_of(&self, weight: Weight) -> Option<usize> {
        self.layers.iter().position(|it| it.stacks.iter().any(|stack| stack.weight == weight))
    }

    /// Where kernels find the address of each of a stack's matrices.
    pub fn places_of(&self, weight: Weight) -> Option<Address> {
        let layer = &self.layers[self.layer_of(weight)?];
        let stack = layer.stacks.iter().position(|it| it.weight == weight)?;
        Some(self.places + stack * layer.count * size_of::<u64>())
    }

    /// The room that small steps need.
    pub fn fetching_room(&self) -> usize {
        let largest = self.layers.iter().map(|it| it.slot_bytes).max().unwrap_or(1);
        (MOST_FETCHED_BYTES / largest).clamp(1, MOST_FETCHED).min(self.per_layer)
    }

    pub fn most_fetched(&self, layer: &Layer) -> usize {
        let is_readable = |it: &Stack| it.pinned.is_some() && it.expert_bytes().is_multiple_of(16);
        let most = self.fetching_room().min(self.room).min(layer.count);
        if layer.stacks.iter().all(is_readable) { most } else { 0 }
    }

    /// The first half is for tiles, and the second for rows, which take no more.
    pub fn passage_bytes(&self, room: usize) -> usize {
        2 * self.layers.iter().map(|it| it.count.min(room) * it.slot_bytes).max().unwrap_or(0)
    }

    pub fn passing(&self, layer: &Layer, stack: &Stack) -> Passing {
        let slices = layer.count.min(self.room);
        let address = self.passage + slices * stack.slice.address;
        let rows = address + self.passage_bytes(self.room) / 2;
        Passing { rows, tiles: Matrix { address, slices, ..stack.slice } }
    }
}

impl Layer {
    fn of(graph: &Graph, op: usize) -> Option<Self> {
        let Op::AddExperts { residual, input, experts, .. } = &graph.all_ops()[op] else {
            return None;
        };
        let (count, used, mut slot) =
            (experts.routes.count, experts.routes.used, Arena::of_bytes(0));
        let stack = |weight: Weight| {
            let slice = Matrix { slices: 1, ..Matrix::of(&graph[weight], count) };
            let slice = Matrix { address: slot.take(slice.slice_bytes()), ..slice };
            Stack { weight, tensor: graph[weight].clone(), slice, pinned: None }
        };
        let stacks = experts.routed.matrices().map(stack).collect();
        let widths = [input.width, residual.width];
        Some(Self { ops: vec![op], count, used, widths, stacks, slot_bytes: slot.end })
    }
}

impl Stack {
    /// In the host's memory.
    pub fn expert_bytes(&self) -> usize {
        self.slice.rows * self.tensor.row_bytes()
    }

    /// Sends the rows of these experts, and says how many bytes those are.
    pub fn upload(&self, stream: &Stream, experts: Range<usize>, to: Address) -> Result<usize> {
        let Self { tensor, slice, .. } = self;
        let rows = experts.start * slice.rows..experts.end * slice.rows;
        let run = if tensor.adjoining_rows() < tensor.rows() { slice.rows } else { rows.len() };
        rows.step_by(run).try_fold(0, |sent, first| {
            let bytes = tensor.bytes(first..first + run);
            stream.upload(to + sent, bytes).map(|()| sent + bytes.len())
        })
    }
}
