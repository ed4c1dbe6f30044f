//! Layouts that leave some of the CPU's experts in their file, to be read when they are chosen.

use hone_split::HOST;

use crate::layout::WeightCache;
use crate::planner::whole;
use crate::splitter::Splitter;
use crate::{DeviceMemory, DeviceSet, Layout, MemoryNeeds};

/// At least one part in this many of the CPU's experts stays in memory. With less, nearly every
/// choice would wait for the disk.
const LEAST_RESIDENT: usize = 5;
/// A prompt needs all the experts of a layer at once.
const LEAST_RESIDENT_LAYERS: usize = 2;

impl DeviceSet {
    /// With room for `window` tokens, and the rest of the memory for experts.
    pub(crate) fn lay_out_paged(&self, needs: &MemoryNeeds, window: usize) -> Option<Layout> {
        if !(needs.has_experts && self.host_computes) {
            return None;
        }
        let host = DeviceMemory { capacity: usize::MAX >> 8, ..self.host };
        let roomy = Self { host, memory: None, shared_memory: None, ..self.clone() };
        let splitter = Splitter { devices: &roomy, needs, layers: needs.layers(), wanted: window };
        let gpus = self.gpus_for(needs);
        // Where the GPUs' memory can go to the most used experts, whole layers would waste it.
        let is_pooled = gpus.iter().all(|it| it.unified || it.backend.streams());
        let least = if is_pooled { splitter.ffns() } else { 1 };
        let mut burdens = (least..2 * splitter.layers.len()).filter(|_| !gpus.is_empty());
        let split = burdens.find_map(|burden| splitter.split(&gpus, burden, window));
        let mut layouts = split.into_iter().chain(whole(needs, host, window));
        layouts.find_map(|layout| self.page_out(needs, layout))
    }

    /// Leaves in the file what `layout` takes beyond the limits.
    fn page_out(&self, needs: &MemoryNeeds, mut layout: Layout) -> Option<Layout> {
        let layers = needs.layers();
        let is_hosted = |at: &usize| {
            layout.placement.as_ref().is_none_or(|it| it.hosted[*at] || it.parts[*at] == HOST)
        };
        let hosted = (0..layers.len()).filter(is_hosted).map(|at| layers[at].ffn_bytes);
        let (experts, largest) = (hosted.clone().sum::<usize>(), hosted.max()?);
        let all = layout.sum(|it| it.memory_bytes);
        let paged = layout.shares[HOST].memory_bytes.saturating_sub(self.host.capacity);
        let paged = paged.max(all.saturating_sub(self.total_limit().unwrap_or(all)));
        let least = (experts / LEAST_RESIDENT).max(LEAST_RESIDENT_LAYERS * largest);
        if paged + least > experts {
            return None;
        }
        layout.context_bytes = match layout.is_split() {
            true => needs.split_context_bytes(layout.window),
            false => all - layout.sum(|it| it.fixed_bytes),
        };
        if self.total_limit().is_some() {
            layout.shares.iter_mut().for_each(|it| it.weight_cache = WeightCache::default());
        }
        let host = &mut layout.shares[HOST];
        (host.device, host.paged_bytes) = (self.host, paged);
        for bytes in [&mut host.weight_bytes, &mut host.fixed_bytes, &mut host.memory_bytes] {
            *bytes -= paged;
        }
        Some(layout)
    }
}
