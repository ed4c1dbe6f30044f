//! Finding the fastest layout that holds a window.

use crate::estimate::memory::WINDOW_STEP;
use crate::splitter::{Context, Splitter};
use crate::{Backend, DeviceMemory, DeviceSet, DeviceShare, Layout, MemoryNeeds};

/// The window that an agent needs to work well.
pub const AGENT_CONTEXT: usize = 65_536;
/// With a smaller window than this, it is better to read some experts from the file.
const LEAST_UNPAGED_CONTEXT: usize = 16_384;

impl DeviceSet {
    /// The best GPU alone, if it holds `aim` tokens, then more GPUs, then the CPU beside
    /// them. Failing that, the same for half of `aim`, and so on. The CPU alone comes next, and
    /// last experts that stay in their file. The window is as much of `wanted` as the outcome holds.
    pub fn lay_out(&self, needs: &MemoryNeeds, aim: usize, wanted: usize) -> Layout {
        let halved = |&it: &usize| (it > WINDOW_STEP).then(|| (it / 2).max(WINDOW_STEP));
        let aims = std::iter::successors(Some(aim), halved);
        let resident = aims
            .clone()
            .find_map(|aim| self.lay_out_with_gpus(needs, aim, wanted))
            .unwrap_or_else(|| {
                let best = self.gpus.iter().find_map(|&gpu| whole(needs, gpu, wanted));
                match best.filter(|_| !self.host_computes) {
                    Some(refused) => Layout { window: 0, ..refused },
                    None => whole(needs, self.host, wanted).expect("a processor runs every model"),
                }
            });
        let least = aim.min(LEAST_UNPAGED_CONTEXT);
        let mut better = aims.take_while(|&aim| resident.window < least.min(aim));
        better.find_map(|aim| self.lay_out_paged(needs, aim)).unwrap_or(resident)
    }

    /// The same for a window that must not shrink. `None` if nothing holds it.
    pub fn lay_out_for_window(&self, needs: &MemoryNeeds, window: usize) -> Option<Layout> {
        let holds = |layout: &Layout| self.host_computes && layout.window >= window;
        let on_host = || whole(needs, self.host, window).filter(holds);
        self.lay_out_with_gpus(needs, window, window)
            .or_else(on_host)
            .or_else(|| self.lay_out_paged(needs, window))
    }

    /// The same, but with room for only `aim` tokens. Few conversations grow beyond those, and the
    /// model can be laid out again for one that does, so the others need not be slowed for it.
    pub fn lay_out_lazily(&self, needs: &MemoryNeeds, aim: usize, window: usize) -> Option<Layout> {
        let (eager, aim) = (self.lay_out_for_window(needs, window)?, aim.min(window));
        let Some(lazy) = self.lay_out_with_gpus(needs, aim, aim) else { return Some(eager) };
        Some(Layout { window, context_bytes: lazy.context_bytes.max(eager.context_bytes), ..lazy })
    }

    pub(crate) fn gpus_for(&self, needs: &MemoryNeeds) -> Vec<DeviceMemory> {
        self.gpus.iter().copied().filter(|it| needs.runs_on(it.backend)).collect()
    }

    /// The fastest that holds `aim` tokens.
    fn lay_out_with_gpus(&self, needs: &MemoryNeeds, aim: usize, wanted: usize) -> Option<Layout> {
        let gpus = self.gpus_for(needs);
        let fewest = if self.uses_every_gpu { gpus.len() } else { 1 };
        let alone = whole(needs, *gpus.first()?, wanted);
        alone.filter(|it| fewest == 1 && it.window >= aim).or_else(|| {
            let splitter = Splitter { devices: self, needs, layers: needs.layers(), wanted };
            let teams = (fewest.max(2)..=gpus.len()).map(|count| (&gpus[..count], 0));
            let burdens = (1..2 * splitter.layers.len()).filter(|_| self.host_computes);
            let mut tries = teams.chain(burdens.map(|burden| (&gpus[..], burden)));
            tries.find_map(|(gpus, burden)| {
                let least = splitter.split(gpus, burden, aim)?;
                Some(splitter.with_larger_cache(gpus, burden, &least).unwrap_or(least))
            })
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
            Some(bytes) => bytes - layout.main().paged_bytes,
            None => layout.sum(|it| it.fixed_bytes) + self.split_context_bytes(window),
        };
        bytes + if device.backend == Backend::Cpu { 0 } else { self.encoder_bytes }
    }

    pub(crate) fn split_context_bytes(&self, window: usize) -> usize {
        Context::of(&self.layers()).bytes(window)
    }
}

pub(crate) fn whole(needs: &MemoryNeeds, device: DeviceMemory, wanted: usize) -> Option<Layout> {
    let (memory, layers) = (needs.on(&device)?, needs.layers());
    let window = memory.window(wanted, device.capacity);
    let share = DeviceShare {
        layers: layers.len(),
        ffns: layers.iter().filter(|it| it.ffn_bytes > 0).count(),
        weight_bytes: needs.weight_bytes - needs.left_in_file(device.backend),
        fixed_bytes: memory.fixed,
        memory_bytes: memory.at(if window > 0 { window } else { wanted.min(WINDOW_STEP) }),
        ..DeviceShare::empty(device)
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
