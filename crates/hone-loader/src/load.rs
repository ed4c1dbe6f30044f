//! From a plan to a tuned device and a running engine.

use hone_devices::{GivenUp, HostMemory, OpenDevice};
use hone_engine::Engine;
use hone_graph::Device;
use hone_messages::{Result, Size, Slowdown, note};
use hone_placement::{Backend, DeviceMemory, DeviceShare};
use hone_tune::Report;

use crate::device_parts::Shards;
use crate::memory_guard::MemoryGuard;
use crate::self_check;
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
        self.slowdowns().iter().for_each(Slowdown::print);
        Ok(reports)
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
        self.record_given_up(&parts);
        self.slowdowns().iter().for_each(Slowdown::print);
        let description = self.describe(&parts);
        Ok(Loaded { device: self.join(parts, self.format)?, description })
    }

    fn record_given_up(&mut self, parts: &Shards) {
        let mut is_news = false;
        for (share, part) in self.layout.shares.iter().zip(&parts.opened) {
            let hint =
                Some("update the GPU's driver, or attach `hone doctor --report` to a bug report");
            let slowdown = |GivenUp { what, why }| {
                Slowdown::new(format!("{} runs without {what}, since {why}", part.chip), hint)
            };
            let found = Vec::from_iter(part.device.given_up().into_iter().map(slowdown));
            let known = self.record.given_up.entry(share.device.to_string()).or_default();
            is_news |= std::mem::replace(known, found) != *known;
        }
        if is_news {
            // Without the file, only this load tells of them.
            let _ = self.record.write();
        }
    }

    fn describe(&self, parts: &Shards) -> String {
        if !self.layout.is_split() {
            let DeviceShare { device, paged_bytes, .. } = self.layout.main();
            let paged = (*paged_bytes > 0)
                .then(|| format!(", with {} of experts left on disk", Size(*paged_bytes)));
            return format!("{device} ({}){}", parts.opened[0].chip, paged.unwrap_or_default());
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
            ..hone_engine::Config::new(&self.graph, self.format, self.layout.window)
        }
    }

    /// The engine keeps to this plan, as a measurement needs.
    pub fn start(&self, loaded: Loaded, config: hone_engine::Config) -> Engine {
        Engine::start(self.guarded(loaded.device, &config), config)
    }

    /// Keeps context within the system's free memory, where nothing else would.
    pub(crate) fn guarded(
        &self,
        device: Box<dyn Device>,
        config: &hone_engine::Config,
    ) -> Box<dyn Device> {
        let takes_system_memory = |device: DeviceMemory| match device.backend {
            Backend::Cuda => device.unified,
            backend => backend == Backend::Cpu,
        };
        let parts = self.layout.shares.iter().zip(self.graphs());
        let parts = parts.filter(|(share, _)| takes_system_memory(share.device));
        match parts.map(|(_, graph)| graph.page_bytes(self.format)).reduce(|a, b| a + b) {
            Some(page_bytes) => {
                let on_host = hone_engine::Config { page_bytes, ..config.clone() };
                Box::new(MemoryGuard::new(device, &on_host, HostMemory::now))
            }
            None => device,
        }
    }
}
