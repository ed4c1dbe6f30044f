//! Which device takes which layers of a model, and the window that this leaves.

use hone_graph::PAGE_TOKENS;
use hone_split::Placement;
use serde::Serialize;

use crate::{Backend, DeviceMemory};

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Layout {
    /// In the order in which a token passes them. A split starts with the host.
    pub shares: Vec<DeviceShare>,
    /// `None` for a model on one device.
    #[serde(skip)]
    pub placement: Option<Placement>,
    /// Zero if the model does not load. The shares then tell what it would need.
    #[serde(skip)]
    pub window: usize,
    /// The tokens that the shares leave room for, which is `window` unless the layout is lazy.
    #[serde(skip)]
    pub reserved_window: usize,
    /// What there is for pages, states and snapshots.
    #[serde(skip)]
    pub context_bytes: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct DeviceShare {
    #[serde(flatten)]
    pub device: DeviceMemory,
    pub layers: usize,
    /// The layers whose experts, or in a dense model whose FFN, it holds.
    pub ffns: usize,
    pub weight_bytes: usize,
    /// The CPU's experts that find no room besides those, and are read from the file when chosen.
    #[serde(skip_serializing_if = "is_zero")]
    pub paged_bytes: usize,
    /// With working memory.
    #[serde(skip)]
    pub fixed_bytes: usize,
    /// With one sequence that fills the reserved window.
    pub memory_bytes: usize,
    #[serde(skip)]
    pub(crate) weight_cache: WeightCache,
}

/// Spare memory in which a GPU caches the host's FFN weights while it decodes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WeightCache {
    /// With no context, of which each page takes some back.
    pub bytes: usize,
    pub page_bytes: usize,
    /// What a large step takes back.
    pub step_bytes: usize,
    /// The FFNs of its layers that the host holds, and what they would take together.
    pub ffns: usize,
    pub ffn_bytes: usize,
}

fn is_zero(bytes: &usize) -> bool {
    *bytes == 0
}

impl DeviceShare {
    /// Before it is given anything.
    pub(crate) fn empty(device: DeviceMemory) -> Self {
        let (layers, ffns, weight_bytes, paged_bytes, fixed_bytes, memory_bytes, weight_cache) =
            Default::default();
        Self {
            device,
            layers,
            ffns,
            weight_bytes,
            paged_bytes,
            fixed_bytes,
            memory_bytes,
            weight_cache,
        }
    }

    /// How many of the host's FFNs it runs as well, while a lone sequence decodes at `depth`.
    pub fn cached_ffns(&self, depth: usize) -> usize {
        self.cached_in_ffns(depth, false) as usize
    }

    /// How many FFNs' worth of the host's weights it holds beside one sequence, which for experts
    /// need be no whole number.
    pub fn cached_in_ffns(&self, depth: usize, is_large_step: bool) -> f64 {
        let WeightCache { bytes, page_bytes, step_bytes, ffns, ffn_bytes } = self.weight_cache;
        let taken =
            depth.div_ceil(PAGE_TOKENS) * page_bytes + usize::from(is_large_step) * step_bytes;
        (bytes.saturating_sub(taken).min(ffn_bytes) * ffns) as f64 / ffn_bytes.max(1) as f64
    }

    /// A host may only look tokens up.
    pub fn is_active(&self) -> bool {
        self.layers + self.ffns > 0
    }
}

impl Layout {
    /// An encoder keeps no context, so its `bytes` are all that it ever takes.
    pub fn of_encoder(
        device: DeviceMemory,
        layers: usize,
        weight_bytes: usize,
        bytes: usize,
        window: usize,
    ) -> Self {
        let share = DeviceShare {
            layers,
            ffns: layers,
            weight_bytes,
            fixed_bytes: bytes,
            memory_bytes: bytes,
            ..DeviceShare::empty(device)
        };
        let context_bytes = device.capacity.saturating_sub(bytes);
        Self {
            shares: vec![share],
            placement: None,
            window,
            reserved_window: window,
            context_bytes,
        }
    }

    pub fn is_split(&self) -> bool {
        self.placement.is_some()
    }

    /// The one with the head, which is the best.
    pub fn main(&self) -> &DeviceShare {
        self.shares.last().expect("a model is somewhere")
    }

    pub fn sum(&self, figure: fn(&DeviceShare) -> usize) -> usize {
        self.shares.iter().map(figure).sum()
    }

    /// Whether GPUs may fill their spare memory with the host's FFNs.
    pub fn caches_weights(&self) -> bool {
        self.shares.iter().any(|share| share.weight_cache.ffns > 0)
    }

    /// Whether some experts are read from the file whenever they are chosen.
    pub fn is_paged(&self) -> bool {
        self.shares.iter().any(|share| share.paged_bytes > 0)
    }

    pub fn active_shares(&self) -> impl DoubleEndedIterator<Item = &DeviceShare> {
        self.shares.iter().filter(|share| share.is_active())
    }

    pub fn uses_cpu(&self) -> bool {
        self.active_shares().any(|share| share.device.backend == Backend::Cpu)
    }

    /// Such as `cuda` or `cuda+cuda:1+cpu`.
    pub fn devices(&self) -> String {
        Vec::from_iter(self.active_shares().rev().map(|it| it.device.to_string())).join("+")
    }

    /// Layouts with the same key run at the same speed.
    pub fn key(&self) -> String {
        let counts = self.shares.iter().map(|it| format!(" {}/{}", it.layers, it.ffns));
        let paged =
            self.is_paged().then(|| format!(" paged {}", self.sum(|it| it.paged_bytes) >> 30));
        self.devices() + &counts.filter(|_| self.is_split()).chain(paged).collect::<String>()
    }
}
