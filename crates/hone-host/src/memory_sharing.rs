//! How the loaded models share memory, and which must go to make room.

use hone_devices::HostMemory;
use hone_messages::note;
use hone_placement::{Backend, DeviceShare};

use crate::ServableModel;
use crate::protocol::ToWorker;
use crate::supervisor::{IDLE_INTERVAL, Supervisor};
use crate::worker_handle::Worker;

impl Supervisor {
    /// The models that must go before `offer` fits: idle ones first, and the least recently used.
    pub(crate) fn to_evict(&self, offer: &ServableModel) -> Vec<String> {
        let mut loaded: Vec<&Worker> = self.beside(offer).collect();
        // An editor indexes while its agent works, so the two would evict each other in turn.
        loaded.retain(|it| it.offer.is_small_encoder() == offer.is_small_encoder());
        loaded.sort_by_key(|it| (!it.is_quitting, !it.jobs.is_empty(), it.last_used));
        let held: usize = loaded.iter().map(|it| it.offer.budget.least).sum();
        // A later model's limit lacks what the earlier ones hold, so the largest counts.
        let limit = loaded.iter().map(|it| it.memory_limit.unwrap_or(usize::MAX)).max();
        let limit = offer.budget.limit.min(limit.unwrap_or(usize::MAX));
        let mut excess = (held + offer.budget.least).saturating_sub(limit);
        if let Some(host) =
            offer.layout.active_shares().find(|it| it.device.backend == Backend::Cpu)
        {
            let memory = HostMemory::now();
            excess =
                excess.max((host.fixed_bytes + memory.reserve()).saturating_sub(memory.available));
        }
        // A split model fills its GPUs.
        if offer.layout.is_split() || loaded.iter().any(|it| it.offer.layout.is_split()) {
            excess = usize::MAX;
        }
        let needed = loaded.into_iter().take_while(|process| {
            let rest = excess.saturating_sub(process.offer.budget.least);
            std::mem::replace(&mut excess, rest) > 0
        });
        needed.map(|process| process.offer.setup.id.clone()).collect()
    }

    /// Each model can fill its window, and the rest of the limit is split evenly.
    pub(crate) fn share_memory(&self) {
        for process in self.processes.values() {
            let (offer, budget) = (&process.offer, process.offer.budget);
            let held: usize = self.beside(offer).map(|it| it.offer.budget.least).sum();
            let spare = budget.limit.saturating_sub(held) / self.beside(offer).count();
            process.order(ToWorker::MemoryShare(budget.least + spare));
        }
    }

    /// The loaded models that work on one of the same devices.
    fn beside(&self, offer: &ServableModel) -> impl Iterator<Item = &Worker> {
        self.processes.values().filter(|process| {
            let is_wanted = |held: &DeviceShare| {
                offer.layout.active_shares().any(|it| it.device.is_same_device(&held.device))
            };
            process.offer.layout.active_shares().any(is_wanted)
        })
    }

    /// Unloads an idle model when other programs need its memory.
    pub(crate) fn relieve_memory_pressure(&mut self) {
        let is_idle = |it: &&mut Worker| !it.is_busy() && it.last_used.elapsed() > IDLE_INTERVAL;
        if let Some(process) =
            self.processes.values_mut().filter(is_idle).min_by_key(|it| it.last_used)
        {
            let memory = HostMemory::now();
            if memory.available < memory.reserve() {
                note!("The machine is short of memory, so {} is unloaded", process.offer.setup.id);
                process.quit();
            }
        }
    }
}
