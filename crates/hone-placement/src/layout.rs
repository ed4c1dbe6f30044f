//! Which device takes which layers of a model, and the window that this leaves.

use hone_graph::PAGE_TOKENS;
use hone_split::{HOST, Layer, Placement};
use serde::Serialize;

use crate::estimate::memory::WINDOW_STEP;
use crate::{Backend, DeviceMemory, DeviceSet, MemoryNeeds};

/// The window that an agent needs to work well.
pub const AGENT_CONTEXT: usize = 65_536;
/// A split fills its GPUs with weights, so it keeps room for this many states and snapshots.
const STATES: usize = 6;
/// A GPU holds only a running state, and the snapshots of a step until it is collected.
const STATES_ON_CUDA: usize = 3;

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
    /// With working memory.
    #[serde(skip)]
    pub fixed_bytes: usize,
    /// With one sequence that fills the reserved window.
    pub memory_bytes: usize,
    #[serde(skip)]
    weight_cache: WeightCache,
}

/// Spare memory in which a GPU caches the host's FFN weights while it decodes.
#[derive(Clone, Copy, Debug, Default)]
struct WeightCache {
    /// With no context, of which each page takes some back.
    bytes: usize,
    page_bytes: usize,
    /// The FFNs of its layers that the host holds, and what they would take together.
    ffns: usize,
    ffn_bytes: usize,
}

impl DeviceShare {
    /// How many of the host's FFNs it runs as well, while a lone sequence decodes at `depth`.
    pub fn cached_ffns(&self, depth: usize) -> usize {
        let WeightCache { bytes, page_bytes, ffns, ffn_bytes } = self.weight_cache;
        let left = bytes.saturating_sub(depth.div_ceil(PAGE_TOKENS) * page_bytes);
        (left * ffns).checked_div(ffn_bytes).unwrap_or(0).min(ffns)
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
            device,
            layers,
            ffns: layers,
            weight_bytes,
            fixed_bytes: bytes,
            memory_bytes: bytes,
            weight_cache: WeightCache::default(),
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
        self.devices() + &counts.filter(|_| self.is_split()).collect::<String>()
    }
}

impl DeviceSet {
    /// The best GPU alone, if it holds `aim` tokens, then more GPUs, then the CPU beside
    /// them. Failing that, the same for half of `aim`, and so on. The CPU alone comes last.
    /// The window is as much of `wanted` as the outcome holds.
    pub fn lay_out(&self, needs: &MemoryNeeds, aim: usize, wanted: usize) -> Layout {
        let halved = |&it: &usize| (it > WINDOW_STEP).then(|| (it / 2).max(WINDOW_STEP));
        let mut aims = std::iter::successors(Some(aim), halved);
        aims.find_map(|aim| self.lay_out_with_gpus(needs, aim, wanted)).unwrap_or_else(|| {
            let best = self.gpus.iter().find_map(|&gpu| whole(needs, gpu, wanted));
            match best.filter(|_| !self.host_computes) {
                Some(refused) => Layout { window: 0, ..refused },
                None => whole(needs, self.host, wanted).expect("a processor runs every model"),
            }
        })
    }

    /// The same for a window that must not shrink. `None` if nothing holds it.
    pub fn lay_out_for_window(&self, needs: &MemoryNeeds, window: usize) -> Option<Layout> {
        let holds = |layout: &Layout| self.host_computes && layout.window >= window;
        let on_host = || whole(needs, self.host, window).filter(holds);
        self.lay_out_with_gpus(needs, window, window).or_else(on_host)
    }

    /// The same, but with room for only `aim` tokens. Few conversations grow beyond those, and the
    /// model can be laid out again for one that does, so the others need not be slowed for it.
    pub fn lay_out_lazily(&self, needs: &MemoryNeeds, aim: usize, window: usize) -> Option<Layout> {
        let (eager, aim) = (self.lay_out_for_window(needs, window)?, aim.min(window));
        let Some(lazy) = self.lay_out_with_gpus(needs, aim, aim) else { return Some(eager) };
        Some(Layout { window, context_bytes: lazy.context_bytes.max(eager.context_bytes), ..lazy })
    }

    /// The fastest that holds `aim` tokens.
    fn lay_out_with_gpus(&self, needs: &MemoryNeeds, aim: usize, wanted: usize) -> Option<Layout> {
        let gpus = Vec::from_iter(self.gpus.iter().copied().filter(|it| needs.runs_on(it.backend)));
        let fewest = if self.uses_every_gpu { gpus.len() } else { 1 };
        let alone = whole(needs, *gpus.first()?, wanted);
        alone.filter(|it| fewest == 1 && it.window >= aim).or_else(|| {
            let splitter = Splitter { devices: self, needs, layers: needs.layers(), wanted };
            let teams = (fewest.max(2)..=gpus.len()).map(|count| (&gpus[..count], 0));
            let burdens = (1..2 * splitter.layers.len()).filter(|_| self.host_computes);
            let mut tries = teams.chain(burdens.map(|burden| (&gpus[..], burden)));
            tries.find_map(|(gpus, burden)| splitter.split(gpus, burden, aim))
        })
    }
}

impl MemoryNeeds {
    /// On one device alone, with `window` tokens of context. `None` if it cannot run the model.
    pub fn whole_bytes(&self, device: &DeviceMemory, window: usize) -> Option<usize> {
        self.on(device).map(|memory| memory.at(window))
    }

    /// On all of a layout's devices, with `window` tokens of context, whether those fit or not, and
    /// with the image encoder.
    pub fn memory_bytes(&self, layout: &Layout, window: usize) -> usize {
        let device = &layout.main().device;
        let bytes = match self.whole_bytes(device, window).filter(|_| !layout.is_split()) {
            Some(bytes) => bytes,
            None => layout.sum(|it| it.fixed_bytes) + Context::of(&self.layers()).bytes(window),
        };
        bytes + if device.backend == Backend::Cpu { 0 } else { self.encoder_bytes }
    }
}

fn whole(needs: &MemoryNeeds, device: DeviceMemory, wanted: usize) -> Option<Layout> {
    let (memory, layers) = (needs.on(&device)?, needs.layers());
    let window = memory.window(wanted, device.capacity);
    let share = DeviceShare {
        device,
        layers: layers.len(),
        ffns: layers.iter().filter(|it| it.ffn_bytes > 0).count(),
        weight_bytes: needs.weight_bytes - needs.left_in_file(device.backend),
        fixed_bytes: memory.fixed,
        memory_bytes: memory.at(if window > 0 { window } else { wanted.min(WINDOW_STEP) }),
        weight_cache: WeightCache::default(),
    };
    let context_bytes =
        needs.page_bytes_within(device.backend, device.capacity.saturating_sub(memory.fixed));
    Some(Layout {
        shares: vec![share],
        placement: None,
        window,
        reserved_window: window,
        context_bytes,
    })
}

struct Splitter<'a> {
    devices: &'a DeviceSet,
    needs: &'a MemoryNeeds,
    layers: Vec<Layer>,
    wanted: usize,
}

impl Splitter<'_> {
    /// The host takes `burden` FFNs, which leaves attention and its cache on the GPUs. Once it has
    /// them all, it takes whole layers.
    fn split(&self, gpus: &[DeviceMemory], burden: usize, aim: usize) -> Option<Layout> {
        let ffns = self.layers.iter().filter(|it| it.ffn_bytes > 0).count();
        // Evenly spread, they cross the bus while the layers between them run.
        let (count, mut seen) = (burden.min(ffns), 0);
        let is_hosted = |layer: &Layer| {
            seen += usize::from(layer.ffn_bytes > 0);
            layer.ffn_bytes > 0 && seen * count / ffns > (seen - 1) * count / ffns
        };
        let hosted: Vec<bool> = self.layers.iter().map(is_hosted).collect();
        let devices =
            Vec::from_iter([self.devices.host].into_iter().chain(gpus.iter().rev().copied()));
        let parts = self.assign_layers(&devices, &hosted, burden - count, aim)?;
        self.weigh(&devices, Placement { parts, hosted }).filter(|it| it.window >= aim)
    }

    /// Gives each GPU layers in proportion to its memory, from the head backwards.
    fn assign_layers(
        &self,
        devices: &[DeviceMemory],
        hosted: &[bool],
        first: usize,
        aim: usize,
    ) -> Option<Vec<usize>> {
        let (mut parts, mut end) = (vec![HOST; self.layers.len()], self.layers.len());
        let free =
            |device: &DeviceMemory| device.capacity.saturating_sub(self.overhead(device, hosted));
        for (part, device) in devices.iter().enumerate().skip(1).rev() {
            let cost = |at: usize| {
                let layer = &self.layers[at];
                let held = layer.weight_bytes - if hosted[at] { layer.ffn_bytes } else { 0 };
                self.needs.repacked(device.backend, held)
                    + Context::on(self.needs, device, layer).bytes(aim)
            };
            let all_free: usize = devices[1..=part].iter().map(free).sum();
            let fair = (first..end).map(cost).sum::<usize>() as f64 * free(device) as f64
                / all_free as f64;
            let (mut used, start) = (0, end);
            while end >= first + part && used + cost(end - 1) <= free(device) {
                if end < start && (used + cost(end - 1) / 2) as f64 > fair {
                    break;
                }
                (used, end) = (used + cost(end - 1), end - 1);
                parts[end] = part;
            }
            if end == start {
                return None;
            }
        }
        (end == first).then_some(parts)
    }

    /// A GPU that streams holds one FFN as it arrives, and one as it runs.
    fn overhead(&self, device: &DeviceMemory, hosted: &[bool]) -> usize {
        let streamed =
            self.layers.iter().zip(hosted).filter(|it| *it.1 && device.backend.streams());
        let largest = streamed.map(|(layer, _)| layer.ffn_bytes).max().unwrap_or(0);
        let keeps_an_ffn =
            self.layers.iter().zip(hosted).any(|(it, &away)| it.ffn_bytes > 0 && !away);
        self.needs.overhead_of_part(device, self.devices.gpus.len() == 1 && keeps_an_ffn)
            + 2 * self.needs.repacked(device.backend, largest)
    }

    fn weigh(&self, devices: &[DeviceMemory], placement: Placement) -> Option<Layout> {
        let mut sums = vec![Layer::default(); devices.len()];
        let share = |&device| DeviceShare {
            device,
            layers: 0,
            ffns: 0,
            weight_bytes: 0,
            fixed_bytes: 0,
            memory_bytes: 0,
            weight_cache: WeightCache::default(),
        };
        let mut shares = Vec::from_iter(devices.iter().map(share));
        for ((layer, &part), &hosted) in
            self.layers.iter().zip(&placement.parts).zip(&placement.hosted)
        {
            shares[part].layers += 1;
            shares[part].weight_bytes +=
                layer.weight_bytes - if hosted { layer.ffn_bytes } else { 0 };
            shares[if hosted { HOST } else { part }].ffns += usize::from(layer.ffn_bytes > 0);
            if hosted && layer.ffn_bytes > 0 && devices[part].backend.streams() {
                shares[part].weight_cache.ffns += 1;
                shares[part].weight_cache.ffn_bytes +=
                    self.needs.repacked(devices[part].backend, layer.ffn_bytes);
            }
            sums[part].page_bytes += layer.page_bytes;
            sums[part].state_bytes += layer.state_bytes;
        }
        let elsewhere: usize = shares[HOST + 1..].iter().map(|it| it.weight_bytes).sum();
        shares[HOST].weight_bytes = self.needs.weight_bytes.saturating_sub(elsewhere);
        for DeviceShare { device, weight_bytes, fixed_bytes, .. } in &mut shares {
            *fixed_bytes = self.overhead(device, &placement.hosted)
                + self.needs.repacked(device.backend, *weight_bytes);
        }

        // Every page lies on all devices, so the fullest one sets their number.
        let contexts = Vec::from_iter(
            devices.iter().zip(&sums).map(|(device, sum)| Context::on(self.needs, device, sum)),
        );
        let (all, fixed) =
            (Context::of(&self.layers), shares.iter().map(|it| it.fixed_bytes).sum());
        let taken = Context { page_bytes: contexts.iter().map(|it| it.page_bytes).sum(), ..all };
        let limit = self.devices.total_limit();
        let mut pages = taken.pages_within(limit.unwrap_or(usize::MAX).checked_sub(fixed)?)?;
        for (share, context) in shares.iter().zip(&contexts) {
            pages = pages
                .min(context.pages_within(share.device.capacity.checked_sub(share.fixed_bytes)?)?);
        }
        let window = match pages.checked_sub(1)? * PAGE_TOKENS {
            tokens if tokens >= self.wanted => self.wanted,
            tokens => tokens - tokens % WINDOW_STEP,
        };
        let context_bytes = pages * all.page_bytes + all.states_bytes;
        // A weight cache fills the GPUs, which a limit on all memory may not allow.
        let cards: usize = devices[HOST + 1..].iter().map(|it| it.capacity).sum();
        let fullest = cards + shares[HOST].fixed_bytes + context_bytes;
        for (share, context) in shares.iter_mut().zip(&contexts) {
            share.memory_bytes = share.fixed_bytes + context.bytes(window);
            let held =
                share.fixed_bytes + context.bytes(0) - self.needs.idle_scratch(&share.device);
            let (bytes, page_bytes) = (share.device.capacity - held, context.page_bytes);
            share.weight_cache = match limit {
                Some(limit) if limit < fullest => WeightCache::default(),
                _ => WeightCache { bytes, page_bytes, ..share.weight_cache },
            };
        }
        Some(Layout {
            shares,
            placement: Some(placement),
            window,
            reserved_window: window,
            context_bytes,
        })
    }
}

/// What some layers of a split keep of their sequences.
#[derive(Clone, Copy)]
struct Context {
    page_bytes: usize,
    states_bytes: usize,
}

impl Context {
    /// As the engine counts it.
    fn of(layers: &[Layer]) -> Self {
        Self {
            page_bytes: layers.iter().map(|it| it.page_bytes).sum(),
            states_bytes: layers.iter().map(|it| STATES * it.state_bytes).sum(),
        }
    }

    fn on(needs: &MemoryNeeds, device: &DeviceMemory, layer: &Layer) -> Self {
        let states = if device.backend == Backend::Cuda { STATES_ON_CUDA } else { STATES };
        Self {
            page_bytes: needs.page_bytes_on(device.backend, layer.page_bytes),
            states_bytes: states * layer.state_bytes,
        }
    }

    fn bytes(&self, window: usize) -> usize {
        (window.div_ceil(PAGE_TOKENS) + 1).saturating_mul(self.page_bytes).min(usize::MAX >> 16)
            + self.states_bytes
    }

    fn pages_within(&self, bytes: usize) -> Option<usize> {
        let spare = bytes.checked_sub(self.states_bytes)?;
        Some(spare.checked_div(self.page_bytes).unwrap_or(usize::MAX).min(u32::MAX as usize))
    }
}
