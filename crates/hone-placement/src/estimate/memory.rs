//! The one estimate of memory, by which the loader sets a window and the recommender judges a fit.

use std::collections::HashSet;

use hone_cuda::needs::{DRIVER_BYTES, SLAB_ROUNDING, cap, scratch_room, step_size};
use hone_graph::split::Layer;
use hone_graph::{CacheFormat, Graph, MAX_OUTPUTS, Op, PAGE_TOKENS};
use serde::{Deserialize, Serialize};

use super::curve::Curve;
use crate::{Backend, Room};

/// What the server and a model's process hold besides the model.
const PROCESS_BYTES: usize = 72 << 20;
/// A tokenizer in both of them, and a step's logits, for each token of the vocabulary.
const VOCABULARY_BYTES: usize = 256 + MAX_OUTPUTS * size_of::<f32>();
/// A step's activations, with the copies that kernels make, in rows of the graph's buffers.
const WORKING_ROWS: usize = 2048;
/// What sliding layers hold beside their windows: a step's rows, and parts of pages.
const SLIDING_ROWS: usize = 512 + 2 * PAGE_TOKENS;
/// A window that memory cuts short is a multiple of this.
pub(super) const WINDOW_STEP: usize = 1024;
/// Memory grows evenly between multiples of the first, and beyond the second.
const EVEN_WINDOWS: (usize, usize) = (8192, 1 << 21);

/// What a model takes on each kind of device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    pub(super) weight_bytes: usize,
    /// The embedding tables that nothing multiplies by.
    table_bytes: usize,
    host: Memory,
    /// `None` if CUDA lacks a kernel for the model.
    card: Option<CardNeeds>,
    /// The distinct layers, as the fields of a [`Layer`], and which of them each layer is.
    kinds: Vec<[usize; 4]>,
    layers: Vec<usize>,
    /// What Vulkan or Metal was found to need without context. A few tensor types grow by more
    /// than the estimate allows for.
    #[serde(skip)]
    pub portable_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct CardNeeds {
    /// Without scratch. Snapshots are in the host's memory.
    memory: Memory,
    /// For each size of a step, the largest first.
    scratch: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Memory {
    /// The weights and working memory.
    pub fixed: usize,
    /// By the window, for one sequence that fills it.
    context: Curve,
}

impl Needs {
    pub fn of(graph: &Graph, format: CacheFormat) -> Self {
        let engine = hone_engine::Config::new(graph, format, usize::MAX);
        let context = |backend, snapshots: &dyn Fn(usize) -> usize| {
            let page_bytes = page_bytes_on(backend, engine.page_bytes);
            let engine = hone_engine::Config { page_bytes, ..engine.clone() };
            let windows = (0..=EVEN_WINDOWS.1).step_by(EVEN_WINDOWS.0);
            Curve::of(windows, |it| engine.memory_for(it) + snapshots(it) * engine.state_bytes)
        };
        let working = graph.buffer_widths().iter().sum::<usize>() * size_of::<f32>() * WORKING_ROWS
            + graph.sliding_token_bytes() * SLIDING_ROWS
            + graph.vocabulary() * VOCABULARY_BYTES;
        let host = Memory {
            fixed: graph.weight_bytes() + working + PROCESS_BYTES,
            context: context(Backend::Cpu, &|window| engine.snapshots_for(window)),
        };
        let card = hone_cuda::lacking_kernel(graph).is_none().then(|| CardNeeds {
            // A snapshot stays on the card until its step is collected.
            memory: Memory {
                fixed: hone_cuda::needs::weight_bytes(graph) + DRIVER_BYTES,
                context: context(Backend::Cuda, &|_| 2),
            },
            scratch: hone_cuda::needs::scratch_bytes(graph).into(),
        });
        let mut kinds = Vec::new();
        let number = |Layer { weight_bytes, ffn_bytes, page_bytes, state_bytes }| {
            let kind = [weight_bytes, ffn_bytes, page_bytes, state_bytes];
            kinds.iter().position(|it| *it == kind).unwrap_or_else(|| {
                kinds.push(kind);
                kinds.len() - 1
            })
        };
        let layers = graph.layers(format).into_iter().map(number).collect();
        let (weight_bytes, table_bytes) = (graph.weight_bytes(), table_bytes(graph));
        Self { weight_bytes, table_bytes, host, card, kinds, layers, portable_bytes: 0 }
    }

    pub fn runs_on(&self, backend: Backend) -> bool {
        backend != Backend::Cuda || self.card.is_some()
    }

    /// For the whole model. `None` if the back end cannot run it.
    pub(super) fn on(&self, room: &Room) -> Option<Memory> {
        if room.backend != Backend::Cuda {
            let fixed =
                self.repacked(room.backend, self.host.fixed) - self.left_in_file(room.backend);
            return Some(Memory { fixed, ..self.host.clone() });
        }
        let CardNeeds { memory, scratch } = self.card.as_ref()?;
        let cap = cap(room.capacity);
        let left = cap.saturating_sub(memory.fixed - DRIVER_BYTES);
        let scratch = scratch[step_size(scratch, scratch_room(false, cap, left))];
        Some(Memory { fixed: memory.fixed + scratch, ..memory.clone() })
    }

    pub(super) fn left_in_file(&self, backend: Backend) -> usize {
        if backend == Backend::Cpu { self.table_bytes } else { 0 }
    }

    pub(super) fn layers(&self) -> Vec<Layer> {
        let layer = |[weight_bytes, ffn_bytes, page_bytes, state_bytes]: [usize; 4]| Layer {
            weight_bytes,
            ffn_bytes,
            page_bytes,
            state_bytes,
        };
        self.layers.iter().map(|&kind| layer(self.kinds[kind])).collect()
    }

    /// What so many of the file's bytes take on a back end.
    pub(super) fn repacked(&self, backend: Backend, bytes: usize) -> usize {
        let (after, before) = match (backend, &self.card) {
            (Backend::Cuda, Some(card)) => (card.memory.fixed - DRIVER_BYTES, self.weight_bytes),
            // Repacking adds less than this to the usual tensor types.
            (Backend::Vulkan | Backend::Metal, _) => {
                (self.portable_bytes.max(self.host.fixed + self.host.fixed / 16), self.host.fixed)
            }
            _ => return bytes,
        };
        (bytes as u128 * after as u128).div_ceil(before.max(1) as u128) as usize
    }

    /// The most that a part of the model takes there besides weights and context. One that lacks
    /// layers may have fewer buffers than the whole model, and so take larger steps.
    pub(super) fn overhead_of_part(&self, room: &Room, has_every_layer: bool) -> usize {
        match (room.backend, &self.card) {
            (Backend::Cuda, Some(CardNeeds { scratch, .. })) => {
                let allowed = scratch_room(true, cap(room.capacity), 0);
                let chosen = scratch[step_size(scratch, allowed)];
                DRIVER_BYTES
                    + if has_every_layer { chosen } else { allowed.min(scratch[0]).max(chosen) }
            }
            _ => self.repacked(room.backend, self.host.fixed - self.weight_bytes),
        }
    }

    /// What a part's scratch shrinks by while it only decodes.
    pub(super) fn idle_scratch(&self, room: &Room) -> usize {
        let card = self.card.as_ref().filter(|_| room.backend == Backend::Cuda);
        let least = card.and_then(|card| card.scratch.last());
        least.map_or(0, |least| self.overhead_of_part(room, true) - DRIVER_BYTES - least)
    }
}

pub(super) fn page_bytes_on(backend: Backend, bytes: usize) -> usize {
    bytes + if backend == Backend::Cuda { bytes.div_ceil(SLAB_ROUNDING) } else { 0 }
}

/// The inverse of [`page_bytes_on`].
pub(super) fn page_bytes_within(backend: Backend, room: usize) -> usize {
    room - if backend == Backend::Cuda { room / (SLAB_ROUNDING + 1) } else { 0 }
}

fn table_bytes(graph: &Graph) -> usize {
    let multiplied: HashSet<_> = graph.all_ops().iter().flat_map(Op::dense_matrices).collect();
    let table = |op: &Op| if let Op::Embed { table, .. } = op { Some(*table) } else { None };
    let tables: HashSet<_> = graph.all_ops().iter().filter_map(table).collect();
    tables.difference(&multiplied).map(|&table| graph[table].size()).sum()
}

impl Memory {
    /// With one sequence that fills `window`.
    pub fn at(&self, window: usize) -> usize {
        self.fixed + self.context.at(window.div_ceil(PAGE_TOKENS).saturating_mul(PAGE_TOKENS))
    }

    /// As much of `wanted` as `limit` holds. Zero if the model does not load.
    pub fn window(&self, wanted: usize, limit: usize) -> usize {
        if self.at(wanted.min(WINDOW_STEP)) > limit {
            return 0;
        }
        if self.at(wanted) <= limit {
            return wanted;
        }
        let (mut fitting, mut too_many) = (1, wanted.div_ceil(WINDOW_STEP));
        while too_many - fitting > 1 {
            match fitting.midpoint(too_many) {
                steps if self.at(steps * WINDOW_STEP) <= limit => fitting = steps,
                steps => too_many = steps,
            }
        }
        fitting * WINDOW_STEP
    }
}
