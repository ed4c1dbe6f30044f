//! Planning again, for the memory that is free and after a load has failed.

use hone_devices::with_free_memory;
use hone_graph::CacheFormat;
use hone_messages::{Result, note};
use hone_placement::{Backend, DeviceMemory, DeviceSet, DeviceShare, Layout};

use super::Plan;
use crate::drafter::Drafter;

/// What is learnt after the first plan. That one counts all GPUs with their whole memory, so that
/// the window that agents are told depends neither on what else runs nor on the self-check.
#[derive(Clone, Default)]
pub(super) struct Constraints {
    /// The GPUs, with what a load has found free.
    pub measured: Vec<DeviceMemory>,
    /// The GPUs that have run short all the same, with the capacity to plan for. They may still
    /// take what is free, so that a need which the estimate missed finds room.
    pub ceilings: Vec<DeviceMemory>,
    /// Clients rely on at least this window, so weights leave the GPU before it shrinks.
    pub told_window: Option<usize>,
    /// The cache format and the window of the engine that the plan is for.
    pub running: Option<(CacheFormat, usize)>,
    /// That of the running engine, or none after one has failed to load.
    pub drafter: Option<Drafter>,
}

impl Constraints {
    fn lower_ceilings(&mut self, layout: &Layout, capacity: impl Fn(&DeviceShare) -> usize) {
        for share in layout.shares.iter().filter(|it| it.device.backend != Backend::Cpu) {
            self.ceilings.retain(|gpu| !gpu.is_same_device(&share.device));
            self.ceilings.push(DeviceMemory { capacity: capacity(share), ..share.device });
        }
    }

    pub(super) fn under_ceilings(&self, mut devices: DeviceSet) -> DeviceSet {
        for gpu in &mut devices.gpus {
            let ceiling = self.ceilings.iter().find(|it| it.is_same_device(gpu));
            gpu.capacity = gpu.capacity.min(ceiling.map_or(usize::MAX, |it| it.capacity));
        }
        devices
    }
}

impl Plan {
    /// Plans again, by what the self-check has found and what memory is free.
    pub(crate) fn replan(&mut self) -> Result<()> {
        *self = self.under(self.constraints.clone())?;
        Ok(())
    }

    fn under(&self, constraints: Constraints) -> Result<Self> {
        Self::build(self.record.clone(), constraints, &self.model, self.settings.clone())?.fitting()
    }

    /// For the engine that runs on this plan, with at least an eighth of each GPU's weights gone.
    pub(crate) fn with_less_on_gpus(&self) -> Option<Self> {
        let running = self.constraints.running.unwrap_or((self.format, self.layout.window));
        let mut constraints = Constraints {
            measured: Vec::new(),
            running: Some(running),
            drafter: Some(self.drafter.clone()),
            ..self.constraints.clone()
        };
        // The next plan reserves no more context than this, so it is weights that have to go.
        let reserved = self.layout.reserved_window.max(1);
        constraints.lower_ceilings(&self.layout, |it| {
            let context = (it.memory_bytes - it.fixed_bytes) / reserved * self.aim.min(reserved);
            it.fixed_bytes + context - it.weight_bytes / 8
        });
        let is_on_gpu = self.layout.main().device.backend != Backend::Cpu;
        is_on_gpu.then(|| self.under(constraints).ok())?.filter(|it| it.layout.window >= running.1)
    }

    /// Whether other programs leave a GPU less than its whole memory.
    pub fn is_short_of_memory(&self) -> bool {
        let Constraints { measured, ceilings, .. } = &self.constraints;
        !ceilings.is_empty() || measured.iter().any(|gpu| gpu.free < gpu.total)
    }

    /// Runs `load` on a plan for the memory that is free now, and on smaller ones for as long as a
    /// GPU refuses an allocation. After any failure, the drafter goes first.
    pub(crate) fn within_free_memory<T>(
        &mut self,
        load: &mut dyn FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.constraints.measured.is_empty() {
            self.plan_for_free_memory()?;
        }
        loop {
            let error = match load(self) {
                Err(error) if self.may_drop_drafter() => {
                    self.constraints.drafter = Some(Drafter::failed(&self.id, &error.message));
                    self.replan()?;
                    continue;
                }
                Err(error)
                    if error.is_out_of_memory
                        && self.layout.main().device.backend != Backend::Cpu =>
                {
                    error
                }
                outcome => return outcome,
            };
            note!("warning: {}, so {} is planned again with less", error.message, self.id);
            self.constraints.lower_ceilings(&self.layout, |it| it.fixed_bytes / 8 * 7);
            self.plan_for_free_memory()?;
        }
    }

    /// A running engine's pages hold its drafter's cache, so that one has to stay.
    pub(crate) fn may_drop_drafter(&self) -> bool {
        self.drafter.path().is_some() && self.constraints.drafter.is_none()
    }

    fn plan_for_free_memory(&mut self) -> Result<()> {
        self.constraints.measured = with_free_memory(&self.devices.gpus);
        if self.is_short_of_memory() { self.replan() } else { Ok(()) }
    }
}
