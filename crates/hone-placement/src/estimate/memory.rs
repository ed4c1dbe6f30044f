//! The one estimate of memory, by which the loader sets a window and the recommender judges a fit.

use std::collections::HashSet;

use hone_graph::{
    CacheFormat, Graph, HOST_STEP_ROWS, MAX_OUTPUTS, Op, PAGE_TOKENS, largest_step_within,
    part_scratch_limit, whole_scratch_limit,
};
use hone_split::Layer;
use serde::{Deserialize, Serialize};

use super::curve::Curve;
use crate::{Backend, DeviceMemory};

/// What the server and a model's process hold besides the model.
const PROCESS_BYTES: usize = 72 << 20;
/// A tokenizer in both of them, and a step's logits, for each token of the vocabulary.
const VOCABULARY_BYTES: usize = 256 + MAX_OUTPUTS * size_of::<f32>();
/// What sliding layers hold beside their windows and a step's rows: parts of pages.
const SLIDING_ROWS: usize = 2 * PAGE_TOKENS;
/// A window that memory cuts short is a multiple of this.
pub(crate) const WINDOW_STEP: usize = 1024;
/// Memory grows evenly between multiples of the first, and beyond the second.
const EVEN_WINDOWS: (usize, usize) = (8192, 1 << 21);

/// What a model takes on each kind of device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryNeeds {
    pub(crate) weight_bytes: usize,
    /// The embedding tables that nothing multiplies by.
    table_bytes: usize,
    host: Memory,
    /// `None` if CUDA lacks a kernel for the model.
    cuda: Option<CudaNeeds>,
    /// The distinct layers, as the fields of a [`Layer`], and which of them each layer is.
    kinds: Vec<[usize; 4]>,
    layers: Vec<usize>,
    /// Whether its FFNs are experts, of which a token needs only a few. A footprint's stages tell.
    #[serde(skip)]
    pub(crate) has_experts: bool,
    /// What Vulkan or Metal was found to need without context. A few tensor types grow by more
    /// than the estimate allows for.
    #[serde(skip)]
    pub wgpu_bytes: usize,
    /// The weights of its image encoder. Only the processor keeps room for them: a GPU that has
    /// none to spare leaves images to the processor, so that text is no slower.
    #[serde(skip)]
    pub encoder_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct CudaNeeds {
    /// Without scratch. Snapshots are in the host's memory.
    memory: Memory,
    sizes: CudaSizes,
}

/// What the CUDA back end says of a model and of its driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CudaSizes {
    pub weight_bytes: usize,
    /// For each size of a step, the largest first.
    pub scratch_bytes: Vec<usize>,
    /// What a process has of the GPU besides its buffers, and how much of that is the context.
    pub driver_bytes: usize,
    pub context_bytes: usize,
    /// Rounding adds at most one part in this many to the pages.
    pub slab_rounding: usize,
}

impl CudaSizes {
    fn allowance(&self, device: &DeviceMemory) -> usize {
        device.capacity.saturating_sub(self.context_bytes)
    }

    fn scratch_within(&self, limit: usize) -> usize {
        self.scratch_bytes[largest_step_within(&self.scratch_bytes, limit)]
    }

    fn rounded(&self, page_bytes: usize) -> usize {
        page_bytes + page_bytes.div_ceil(self.slab_rounding)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Memory {
    /// The weights and working memory.
    pub fixed: usize,
    /// By the window, for one sequence that fills it.
    context: Curve,
}

impl MemoryNeeds {
    pub fn of(graph: &Graph, format: CacheFormat, cuda: Option<CudaSizes>) -> Self {
        let engine = hone_engine::Config::new(graph, format, usize::MAX);
        let context = |page_bytes, snapshots: &dyn Fn(usize) -> usize| {
            let engine = hone_engine::Config { page_bytes, ..engine.clone() };
            let windows = (0..=EVEN_WINDOWS.1).step_by(EVEN_WINDOWS.0);
            Curve::of(windows, |it| engine.memory_for(it) + snapshots(it) * engine.state_bytes)
        };
        let working = graph.host_row_bytes() * HOST_STEP_ROWS
            + graph.sliding_token_bytes() * SLIDING_ROWS
            + graph.vocabulary() * VOCABULARY_BYTES;
        let host = Memory {
            fixed: graph.weight_bytes() + working + PROCESS_BYTES,
            context: context(engine.page_bytes, &|window| engine.snapshots_for(window)),
        };
        let cuda = cuda.map(|sizes| CudaNeeds {
            // A snapshot stays on the GPU until its step is collected.
            memory: Memory {
                fixed: sizes.weight_bytes + sizes.driver_bytes,
                context: context(sizes.rounded(engine.page_bytes), &|_| 2),
            },
            sizes,
        });
        let mut kinds = Vec::new();
        let number = |Layer { weight_bytes, ffn_bytes, page_bytes, state_bytes }| {
            let kind = [weight_bytes, ffn_bytes, page_bytes, state_bytes];
            kinds.iter().position(|it| *it == kind).unwrap_or_else(|| {
                kinds.push(kind);
                kinds.len() - 1
            })
        };
        let layers = hone_split::layers(graph, format).into_iter().map(number).collect();
        let (weight_bytes, table_bytes) = (graph.weight_bytes(), table_bytes(graph));
        Self {
            weight_bytes,
            table_bytes,
            host,
            cuda,
            kinds,
            layers,
            has_experts: graph.ops().iter().any(|op| matches!(op, Op::AddExperts { .. })),
            wgpu_bytes: 0,
            encoder_bytes: 0,
        }
    }

    pub fn runs_on(&self, backend: Backend) -> bool {
        backend != Backend::Cuda || self.cuda.is_some()
    }

    /// For the whole model. `None` if the back end cannot run it.
    pub(crate) fn on(&self, device: &DeviceMemory) -> Option<Memory> {
        if device.backend != Backend::Cuda {
            let fixed =
                self.repacked(device.backend, self.host.fixed) - self.left_in_file(device.backend);
            let encoder = if device.backend == Backend::Cpu { self.encoder_bytes } else { 0 };
            return Some(Memory { fixed: fixed + encoder, ..self.host.clone() });
        }
        let CudaNeeds { memory, sizes } = self.cuda.as_ref()?;
        let left = sizes.allowance(device).saturating_sub(sizes.weight_bytes);
        let scratch = sizes.scratch_within(whole_scratch_limit(left));
        Some(Memory { fixed: memory.fixed + scratch, ..memory.clone() })
    }

    pub(crate) fn left_in_file(&self, backend: Backend) -> usize {
        if backend == Backend::Cpu { self.table_bytes } else { 0 }
    }

    pub(crate) fn layers(&self) -> Vec<Layer> {
        let layer = |[weight_bytes, ffn_bytes, page_bytes, state_bytes]: [usize; 4]| Layer {
            weight_bytes,
            ffn_bytes,
            page_bytes,
            state_bytes,
        };
        self.layers.iter().map(|&kind| layer(self.kinds[kind])).collect()
    }

    /// What so many of the file's bytes take on a back end.
    pub(crate) fn repacked(&self, backend: Backend, bytes: usize) -> usize {
        let (after, before) = match (backend, &self.cuda) {
            (Backend::Cuda, Some(card)) => (card.sizes.weight_bytes, self.weight_bytes),
            // Repacking adds less than this to the usual tensor types.
            (Backend::Vulkan | Backend::Metal, _) => {
                (self.wgpu_bytes.max(self.host.fixed + self.host.fixed / 16), self.host.fixed)
            }
            _ => return bytes,
        };
        (bytes as u128 * after as u128).div_ceil(before.max(1) as u128) as usize
    }

    /// The most that a part of the model takes there besides weights and context. One that lacks
    /// layers may have fewer buffers than the whole model, and so take larger steps.
    pub(crate) fn overhead_of_part(&self, device: &DeviceMemory, has_every_layer: bool) -> usize {
        let Some(sizes) = self.sizes_on(device.backend) else {
            return self.repacked(device.backend, self.host.fixed - self.weight_bytes);
        };
        let allowed = part_scratch_limit(sizes.allowance(device));
        let chosen = sizes.scratch_within(allowed);
        let most = allowed.min(sizes.scratch_bytes[0]).max(chosen);
        sizes.driver_bytes + if has_every_layer { chosen } else { most }
    }

    /// What a part's scratch shrinks by while it only decodes.
    pub(crate) fn idle_scratch(&self, device: &DeviceMemory) -> usize {
        let idle = |it: &CudaSizes| {
            self.overhead_of_part(device, true) - it.driver_bytes - it.scratch_within(0)
        };
        self.sizes_on(device.backend).map_or(0, idle)
    }

    pub(crate) fn page_bytes_on(&self, backend: Backend, bytes: usize) -> usize {
        self.sizes_on(backend).map_or(bytes, |it| it.rounded(bytes))
    }

    /// The inverse of [`Self::page_bytes_on`].
    pub(crate) fn page_bytes_within(&self, backend: Backend, bytes: usize) -> usize {
        bytes - self.sizes_on(backend).map_or(0, |it| bytes / (it.slab_rounding + 1))
    }

    fn sizes_on(&self, backend: Backend) -> Option<&CudaSizes> {
        self.cuda.as_ref().filter(|_| backend == Backend::Cuda).map(|it| &it.sizes)
    }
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
