//! The devices that a model may use now, and their free memory.

use hone_cuda::{Gpu, Unavailable};
use hone_graph::{DeviceError, Graph};
use hone_messages::{Error, Result, Size, note};
use hone_placement::{Backend, DeviceMemory, DeviceSet};
use hone_settings::LoadSettings;
use hone_wgpu::Adapter;

use crate::errors::{cuda_error, no_such_device};
use crate::{HostMemory, gpu_probe, profile, wgpu_adapters, wgpu_check};

/// A device that is named is used or refused. The server's own process asks too, so this must not
/// hold any of a device's memory.
pub fn usable_devices(settings: &LoadSettings) -> Result<DeviceSet> {
    allowed_devices(settings, &|_| true, &[])
}

/// Only the GPUs that `allows` passes. `measured` tell what is free.
pub fn allowed_devices(
    settings: &LoadSettings,
    allows: &dyn Fn(&DeviceMemory) -> bool,
    measured: &[DeviceMemory],
) -> Result<DeviceSet> {
    let (limits, mut found) = (settings.limits(), Vec::new());
    if limits.devices.is_automatic() {
        let allowed = |gpus: Vec<DeviceMemory>| Vec::from_iter(gpus.into_iter().filter(allows));
        found = allowed(cuda_gpus(settings).unwrap_or_default());
        if found.is_empty() {
            found = allowed(wgpu_check::automatic().0);
        }
    }
    if limits.devices.names(Backend::Cuda) {
        found.extend(cuda_gpus(settings).map_err(cuda_error)?);
    }
    for (backend, interface) in [(Backend::Vulkan, "Vulkan"), (Backend::Metal, "Metal")] {
        match limits.devices.names(backend) {
            true if backend == wgpu_adapters::BACKEND => found.extend(wgpu_adapters::all()?),
            true => {
                let error = Error::new(format!("hone does not use {interface} on this system"));
                return Err(error.hint(format!("use --device {}", wgpu_adapters::BACKEND)));
            }
            false => {}
        }
    }
    for gpu in &mut found {
        gpu.free =
            measured.iter().find(|it| it.is_same_device(gpu)).map_or(gpu.total, |it| it.free);
    }
    let mut devices =
        limits.select_devices(HostMemory::now().total, &found).map_err(no_such_device)?;
    devices.gpus.retain(allows);
    Ok(devices)
}

/// Unless CUDA is named, a driver that has just hung or crashed a probe is not called.
pub fn cuda_gpus(settings: &LoadSettings) -> Result<Vec<DeviceMemory>, Unavailable> {
    if settings.limits().devices.is_automatic()
        && profile::cached().is_some_and(|it| it.has_faulty_gpu())
    {
        let fault = "the NVIDIA driver hung or crashed when `hone hardware` last asked it";
        return Err(DeviceError::Failed(fault.into()).into());
    }
    let probe = |number| {
        let card = Gpu::probe(&hone_store::home(), number)?;
        Ok::<_, Unavailable>(DeviceMemory::gpu(Backend::Cuda, number, card.memory, card.integrated))
    };
    Ok([probe(0)?].into_iter().chain((1..).map_while(|number| probe(number).ok())).collect())
}

/// What other programs leave of a GPU just now. It holds some of that memory for a moment.
pub fn free_memory(gpu: &DeviceMemory) -> usize {
    let free = match gpu.backend {
        // Drivers count the system's file cache as taken.
        _ if gpu.unified => None,
        // A GPU without room for a context does not even open.
        Backend::Cuda => Gpu::open_within(&hone_store::home(), gpu.number, 0)
            .and_then(|card| Ok(card.free_memory()? + hone_cuda::memory_needs::CONTEXT_BYTES))
            .ok()
            .or(Some(0)),
        _ => Adapter::list().ok().and_then(|all| all.get(gpu.number)?.free_memory),
    };
    free.map_or(gpu.total, |free| free.min(gpu.total))
}

/// Says why `auto` took no GPU for `graph`, and returns that as the end of a description.
pub fn report_cpu_fallback(settings: &LoadSettings, devices: &DeviceSet, graph: &Graph) -> String {
    let too_large = |gpus: &[DeviceMemory]| match devices.gpus.first() {
        Some(gpu) if gpu.free < gpu.total => {
            format!("the model does not fit in the {} that the GPU has free", Size(gpu.free))
        }
        _ => format!("the model does not fit in the GPU's {}", Size(gpus[0].total)),
    };
    let (interface, reason, hint) = match cuda_gpus(settings) {
        Ok(cuda_gpus) => match hone_cuda::missing_kernel(graph) {
            Some(what) => ("CUDA", format!("there is no CUDA kernel for {what}"), None),
            None => ("CUDA", too_large(&cuda_gpus), Some("use a smaller model or quantisation")),
        },
        Err(unavailable) => match wgpu_check::automatic() {
            (gpus, _) if !gpus.is_empty() => (hone_wgpu::INTERFACE, too_large(&gpus), None),
            (_, Some(fault)) => (hone_wgpu::INTERFACE, fault, None),
            _ if matches!(unavailable, Unavailable::NoDriver | Unavailable::NoGpu(_))
                && !gpu_probe::has_nvidia_card() =>
            {
                return String::new();
            }
            _ => ("CUDA", unavailable.to_string(), unavailable.hint()),
        },
    };
    note!("Running on the CPU: {reason}{}", hint.map_or(String::new(), |it| format!(" ({it})")));
    format!("; no {interface}: {reason}")
}
