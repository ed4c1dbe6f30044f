//! Sharing a model's layers between GPUs and the host.

use hone_graph::PAGE_TOKENS;
use hone_split::{HOST, Layer, Placement};

use crate::estimate::memory::WINDOW_STEP;
use crate::layout::WeightCache;
use crate::{Backend, DeviceMemory, DeviceSet, DeviceShare, Layout, MemoryNeeds};

/// A split fills its GPUs with weights, so it keeps room for this many states and snapshots.
const STATES: usize = 6;
/// A GPU holds only a running state, and the snapshots of a step until it is collected.
const STATES_ON_CUDA: usize = 3;
/// The host takes up to this many times the layers of experts that it must. A cache of three
/// quarters of those seldom misses, and each such layer costs RAM and a look-up.
const MOST_HOSTED: usize = 4;
/// It does so only within this share of the host's memory.
const SPARE_HOST_SHARE: f64 = 2.0 / 3.0;

pub struct Splitter<'a> {
    pub devices: &'a DeviceSet,
    pub needs: &'a MemoryNeeds,
    pub layers: Vec<Layer>,
    pub wanted: usize,
}

impl Splitter<'_> {
    pub fn ffns(&self) -> usize {
        self.layers.iter().filter(|it| it.ffn_bytes > 0).count()
    }

    /// The layout of the `least` burden, but with more layers' experts on the host. The GPUs then
    /// spend that memory on the most used ones of all those layers, and none of it on context.
    pub fn with_larger_cache(
        &self,
        gpus: &[DeviceMemory],
        burden: usize,
        least: &Layout,
    ) -> Option<Layout> {
        if !(self.needs.has_experts && gpus.iter().all(|it| it.backend.streams())) {
            return None;
        }
        let fixed = Splitter { layers: self.layers.clone(), wanted: least.window, ..*self };
        let most = (SPARE_HOST_SHARE * self.devices.host.capacity as f64) as usize;
        let burdens = (burden + 1..=self.ffns().min(MOST_HOSTED * burden)).rev();
        let mut layouts = burdens.filter_map(|burden| fixed.split(gpus, burden, least.window));
        let layout =
            layouts.find(|it| it.caches_weights() && it.shares[HOST].memory_bytes <= most)?;
        Some(Layout { context_bytes: least.context_bytes.min(layout.context_bytes), ..layout })
    }

    /// The host takes `burden` FFNs, which leaves attention and its cache on the GPUs. Once it has
    /// them all, it takes whole layers.
    pub fn split(&self, gpus: &[DeviceMemory], burden: usize, aim: usize) -> Option<Layout> {
        let ffns = self.ffns();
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
    fn streaming_bytes(&self, device: &DeviceMemory, hosted: &[bool]) -> usize {
        let streamed =
            self.layers.iter().zip(hosted).filter(|it| *it.1 && device.backend.streams());
        let largest = streamed.map(|(layer, _)| layer.ffn_bytes).max().unwrap_or(0);
        2 * self.needs.repacked(device.backend, largest)
    }

    fn overhead(&self, device: &DeviceMemory, hosted: &[bool]) -> usize {
        let keeps_an_ffn =
            self.layers.iter().zip(hosted).any(|(it, &away)| it.ffn_bytes > 0 && !away);
        self.needs.overhead_of_part(device, self.devices.gpus.len() == 1 && keeps_an_ffn)
            + self.streaming_bytes(device, hosted)
    }

    fn weigh(&self, devices: &[DeviceMemory], placement: Placement) -> Option<Layout> {
        let mut sums = vec![Layer::default(); devices.len()];
        let mut shares = Vec::from_iter(devices.iter().copied().map(DeviceShare::empty));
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
        shares[HOST].weight_bytes = self
            .needs
            .weight_bytes
            .saturating_sub(elsewhere + self.needs.left_in_file(Backend::Cpu));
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
            // Small steps stream no experts.
            let streaming = self.streaming_bytes(&share.device, &placement.hosted);
            let step_bytes = self.needs.idle_scratch(&share.device)
                + usize::from(self.needs.has_experts) * streaming;
            let held = share.fixed_bytes + context.bytes(0) - step_bytes;
            let (bytes, page_bytes) = (share.device.capacity - held, context.page_bytes);
            share.weight_cache = match limit {
                Some(limit) if limit < fullest => WeightCache::default(),
                _ => WeightCache { bytes, page_bytes, step_bytes, ..share.weight_cache },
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
pub struct Context {
    page_bytes: usize,
    states_bytes: usize,
}

impl Context {
    /// As the engine counts it.
    pub fn of(layers: &[Layer]) -> Self {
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

    pub fn bytes(&self, window: usize) -> usize {
        (window.div_ceil(PAGE_TOKENS) + 1).saturating_mul(self.page_bytes).min(usize::MAX >> 16)
            + self.states_bytes
    }

    fn pages_within(&self, bytes: usize) -> Option<usize> {
        let spare = bytes.checked_sub(self.states_bytes)?;
        Some(spare.checked_div(self.page_bytes).unwrap_or(usize::MAX).min(u32::MAX as usize))
    }
}
