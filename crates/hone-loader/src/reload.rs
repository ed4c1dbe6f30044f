//! Loading a running model again with less on its GPUs, when other programs need their memory.

use hone_devices::HostMemory;
use hone_engine::{Config, Engine, Reloader};
use hone_graph::Device;
use hone_messages::note;
use hone_placement::Backend;
use hone_split::HOST;
use hone_store::model_files;

use crate::Plan;
use crate::load::Loaded;

pub enum Reload<'a> {
    Begun,
    Ended { plan: &'a Plan, description: &'a str },
}

type Observer = Box<dyn FnMut(Reload) + Send>;

struct PlanReloader {
    plan: Plan,
    /// Of the files that the engine started with. Replies must not go on with other weights.
    stamp: String,
    observe: Observer,
}

impl Plan {
    /// As [`Self::start`], for an engine that gives way to other programs.
    pub fn start_reloadable(
        &self,
        loaded: Loaded,
        config: Config,
        observe: impl FnMut(Reload) + Send + 'static,
    ) -> Engine {
        if self.layout.main().device.backend == Backend::Cpu {
            return self.start(loaded, config);
        }
        let (stamp, observe) = (model_files::stamp(&self.model.path), Box::new(observe));
        let reloader = Box::new(PlanReloader { plan: self.clone(), stamp, observe });
        Engine::start_reloadable(self.guarded(loaded.device, &config), config, reloader)
    }

    fn host_bytes(&self) -> usize {
        let host = &self.layout.shares[HOST];
        if host.device.backend == Backend::Cpu { host.fixed_bytes } else { 0 }
    }
}

impl PlanReloader {
    fn has_same_files(&self) -> bool {
        model_files::stamp(&self.plan.model.path) == self.stamp && self.plan.drafter.is_unchanged()
    }
}

impl Reloader for PlanReloader {
    fn prepare(&mut self, cause: &str) -> bool {
        let Some(smaller) = self.has_same_files().then(|| self.plan.with_less_on_gpus()).flatten()
        else {
            return false;
        };
        let memory = HostMemory::now();
        if smaller.host_bytes() + memory.reserve() > self.plan.host_bytes() + memory.available {
            return false;
        }
        note!("warning: {cause}, so {} is planned again with less", smaller.id);
        self.plan = smaller;
        (self.observe)(Reload::Begun);
        true
    }

    fn reload(&mut self) -> Result<(Box<dyn Device>, usize), String> {
        let Loaded { device, description } = self.plan.load().map_err(|it| it.to_string())?;
        if !self.has_same_files() {
            return Err("the model's file was replaced while it was loaded again".into());
        }
        (self.observe)(Reload::Ended { plan: &self.plan, description: &description });
        let config = self.plan.engine_config();
        Ok((self.plan.guarded(device, &config), config.memory))
    }
}
