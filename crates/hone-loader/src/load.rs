//! From a plan to a tuned device and a running engine.

use hone_devices::{HostMemory, OpenDevice, report_cpu_fallback};
use hone_engine::Engine;
use hone_graph::Device;
use hone_graph::split::HOST;
use hone_messages::{Result, note};
use hone_placement::Backend;
use hone_tune::Report;

use crate::memory_budget::MemoryGuard;
use crate::self_check::{self, summary};
use crate::shards::Shards;
use crate::tuning::{self, CheckScope};
use crate::{Plan, layout_text};

pub struct Loaded {
    pub device: Box<dyn Device>,
    /// Such as `cpu (avx2, 8 threads)`.
    pub description: String,
}

impl Plan {
    /// Loads the weights, and tunes and checks what has not been.
    pub fn load(&mut self) -> Result<Loaded> {
        self.load_watched(&mut |_| {})
    }

    /// The same, and tells `watch` how the tuning goes.
    pub fn load_watched(&mut self, watch: tuning::OnProgress) -> Result<Loaded> {
        self.within_free_memory(&mut |plan| plan.load_as_planned(watch))
    }

    /// Tunes and checks every kernel again. Returns each device's description and report.
    pub fn retune(&mut self) -> Result<Vec<(String, Report)>> {
        let (_, reports) = self.within_free_memory(&mut |plan| {
            self_check::tune_and_check(plan, CheckScope::Again, &mut |_| {})
        })?;
        self.report_unused_devices();
        Ok(reports)
    }

    /// Says what the self-check has ruled out and why `auto` took no GPU, and returns that as the end
    /// of a description.
    fn report_unused_devices(&self) -> String {
        let faults = summary::faults(&self.record);
        faults.iter().for_each(|fault| note!("warning: {fault}"));
        if !faults.is_empty() {
            return format!("; {}", faults.join("; "));
        }
        if !self.settings.limits().devices.is_automatic()
            || self.layout.main().device.backend != Backend::Cpu
        {
            return String::new();
        }
        report_cpu_fallback(&self.settings, &self.devices, &self.graph)
    }

    fn load_as_planned(&mut self, watch: tuning::OnProgress) -> Result<Loaded> {
        let parts = if self.settings.tune == Some(false) {
            let mut parts = self.open(self.format)?;
            parts.warm_up().map(|()| parts)?
        } else {
            self_check::tune_and_check(self, CheckScope::New, watch)?.0
        };
        if self.settings.context.is_some() && self.wanted_window > self.budget.window {
            note!("warning: memory holds a window of only {} tokens", self.budget.window);
        }
        let description = self.describe(&parts) + &self.report_unused_devices();
        Ok(Loaded { device: self.join(parts, self.format)?, description })
    }

    fn describe(&self, parts: &Shards) -> String {
        if !self.layout.is_split() {
            return format!("{} ({})", self.layout.main().device, parts.opened[0].chip);
        }
        let speed =
            self.assess().map(|it| format!(", about {:.0} tok/s", it.decode_short_tok_s.value));
        let working =
            self.layout.shares.iter().zip(&parts.opened).rev().filter(|it| it.0.is_active());
        let duties = working.map(|(share, OpenDevice { chip, .. })| {
            format!(
                "{} ({chip}): {}",
                share.device,
                layout_text::layers_text(&self.layout, share, &self.footprint)
            )
        });
        Vec::from_iter(duties).join("; ") + &speed.unwrap_or_default()
    }

    pub fn engine_config(&self) -> hone_engine::Config {
        hone_engine::Config {
            memory: self.budget.context_bytes(self.budget.limit),
            speculation: self.settings.speculation != Some(false),
            files: Some(self.files.clone()),
            ..hone_engine::Config::new(&self.graph, self.format, self.budget.window)
        }
    }

    pub fn start(&self, loaded: Loaded, config: hone_engine::Config) -> Engine {
        let mut device = loaded.device;
        if self.layout.shares[HOST].device.backend == Backend::Cpu {
            let page_bytes = self.graphs()[HOST].page_bytes(self.format);
            let on_host = hone_engine::Config { page_bytes, ..config.clone() };
            device = Box::new(MemoryGuard::new(device, &on_host, HostMemory::now));
        }
        Engine::start(device, config)
    }
}
