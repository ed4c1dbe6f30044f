//! Why `auto` takes a slower back end than this machine has.

use hone_cuda::Unavailable;
use hone_graph::Graph;
use hone_messages::Slowdown;
use hone_placement::{Backend, UnusedGpu};
use hone_settings::LoadSettings;

use crate::discovery::cuda_gpus;
use crate::{pci_bus, profile, wgpu_adapters, wgpu_check};

/// Why `auto` cannot use a faster back end than `best`, which is the best that it was offered.
pub fn passed_over(settings: &LoadSettings, best: Backend, graph: &Graph) -> Option<Slowdown> {
    let instead = match best {
        _ if !settings.limits().devices.is_automatic() => return None,
        Backend::Cuda => return None,
        Backend::Cpu => "the CPU".into(),
        _ => format!("{} and not on CUDA", hone_wgpu::INTERFACE),
    };
    let since = |reason: &str, hint: Option<&str>| {
        Some(Slowdown::new(format!("running on {instead}, since {reason}"), hint))
    };
    let unavailable = match cuda_gpus(settings) {
        // Any other reason is the self-check's, or a lack of memory.
        Ok(_) => {
            let reason =
                format!("there is no CUDA kernel for {}", hone_cuda::missing_kernel(graph)?);
            return since(&reason, Some("use --device vulkan,cpu"));
        }
        Err(unavailable) => unavailable,
    };
    let is_absent = matches!(unavailable, Unavailable::NoDriver | Unavailable::NoGpu(_));
    if !is_absent || pci_bus::has_nvidia_card() {
        return since(&unavailable.to_string(), unavailable.hint());
    }
    if best != Backend::Cpu || !wgpu_adapters::may_be_present() {
        return None;
    }
    if let Some(fault) = wgpu_check::auto_gpus().1 {
        return since(&fault, Some("update the GPU's driver"));
    }
    let UnusedGpu { name, reason, .. } = profile::cached()?.unused_gpus.into_iter().next()?;
    since(&format!("{name} is not used: {reason}"), Some("`hone hardware` lists the devices"))
}
