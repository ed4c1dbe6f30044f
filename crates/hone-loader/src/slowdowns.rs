//! Every way in which a plan settles for less than the machine could do, in words.

use hone_devices::passed_over;
use hone_messages::{Size, Slowdown};
use hone_placement::{Backend, DeviceMemory};
use hone_split::HOST;

use crate::self_check::summary;
use crate::{Plan, layout_text};

impl Plan {
    /// Features and kernels that a GPU gave up are those of the model's last load.
    pub fn slowdowns(&self) -> Vec<Slowdown> {
        let offered = self.devices.gpus.iter().find(|it| self.footprint.needs.runs_on(it.backend));
        let best = offered.map_or(Backend::Cpu, |gpu| gpu.backend);
        let given_up = self.layout.active_shares().filter_map(|share| {
            self.record.given_up.get(&share.device.to_string()).map(Vec::as_slice)
        });
        let recheck = Some("after a driver update, `hone tune` checks the device again");
        let faults = summary::faults(&self.record).into_iter().map(|it| Slowdown::new(it, recheck));
        (passed_over(&self.settings, best, &self.graph).into_iter())
            .chain(faults)
            .chain(offered.and_then(|gpu| self.weights_on_host(gpu)))
            .chain(self.experts_on_disk())
            .chain(given_up.flatten().cloned())
            .chain(self.drafter.slowdown())
            .chain(self.unheld_window())
            .collect()
    }

    fn weights_on_host(&self, gpu: &DeviceMemory) -> Option<Slowdown> {
        let Self { layout, footprint, settings, .. } = self;
        let what = match layout.is_split() {
            _ if !layout.uses_cpu() => return None,
            true => {
                let layers = layout_text::layers_text(layout, &layout.shares[HOST], footprint);
                let is_cached = footprint.has_experts() && layout.caches_weights();
                let apart = if is_cached { ", apart from the busiest experts" } else { "" };
                format!("the processor runs {layers}{apart}")
            }
            false => "running on the CPU".into(),
        };
        let needed = footprint.needs.whole_bytes(gpu, layout.reserved_window)?;
        let is_binding = |limit: Option<Size>| limit.is_some_and(|it| it.0 == gpu.capacity);
        let close = format!("close them, and run `hone stop {}` if it is loaded", self.id);
        let smaller =
            "take a smaller model or quantisation from `hone recommend`, or lower --context";
        let [capacity, free, total] = [gpu.capacity, gpu.free, gpu.total].map(Size);
        let (limit, hint) = match () {
            () if is_binding(settings.gpu_memory) && needed > gpu.capacity => {
                (format!("--gpu-memory allows {capacity}"), "raise --gpu-memory".into())
            }
            () if is_binding(settings.memory) && needed > gpu.capacity => {
                (format!("--memory allows {capacity}"), "raise --memory".into())
            }
            () if needed <= gpu.capacity => ("other programs have needed some of it".into(), close),
            () if gpu.free < gpu.total => {
                let hint = if needed < gpu.total { close } else { smaller.into() };
                (
                    format!(
                        "other programs leave {free} of its {total}, so hone may use {capacity}"
                    ),
                    hint,
                )
            }
            () if gpu.backend == Backend::Metal => (
                format!("macOS lets it hold {total}"),
                format!("raise that with `sudo sysctl iogpu.wired_limit_mb=N`; or {smaller}"),
            ),
            () => (format!("hone may use {capacity} of its {total}"), smaller.into()),
        };
        let (needed, window) = (Size(needed), layout.reserved_window);
        let need = format!("with {window} tokens of context the model needs {needed} on {gpu}");
        Some(Slowdown { message: format!("{what}, since {need}, and {limit}"), hint: Some(hint) })
    }

    fn experts_on_disk(&self) -> Option<Slowdown> {
        let (paged, limit) = (self.layout.shares[HOST].paged_bytes, self.settings.memory);
        let (cause, hint) = match limit {
            Some(limit) => (format!("--memory allows {limit}"), "raise --memory"),
            None => (
                format!("hone may use {} of RAM", Size(self.devices.host.capacity)),
                "keep the file on an SSD, or take a smaller one from `hone recommend`",
            ),
        };
        let message = format!("{} of experts are read from disk, since {cause}", Size(paged));
        (paged > 0).then(|| Slowdown::new(message, Some(hint)))
    }

    /// Clients were told a window that no device that is left can hold.
    fn unheld_window(&self) -> Option<Slowdown> {
        let (held, told) = (self.layout.window, self.budget.window);
        let hint = match self.devices.host_computes {
            true => format!("set --context to {held}, and run `hone connect` again"),
            false => "add cpu to --device".into(),
        };
        let message = format!("memory now holds only {held} tokens of the window of {told}");
        (held < told).then(|| Slowdown::new(message, Some(&hint)))
    }
}
