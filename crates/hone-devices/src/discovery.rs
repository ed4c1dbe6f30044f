//! The devices that a model may use now, and their free memory.

use hone_cuda::{Gpu, Unavailable};
use hone_graph::DeviceError;
use hone_messages::{Error, Result};
use hone_placement::{Backend, DeviceMemory, DeviceSet};
use hone_settings::LoadSettings;
use hone_wgpu::Adapter;

use crate::errors::{cuda_error, no_such_device};
use crate::wgpu_adapters::wgpu_device;
use crate::{HostMemory, profile, wgpu_adapters, wgpu_check};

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
            found = allowed(wgpu_check::auto_gpus().0);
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
    let is_automatic = settings.limits().devices.is_automatic();
    if let Some(gpu) = is_automatic.then(profile::faulty_gpu).flatten() {
        return Err(DeviceError::Failed(format!("{} is not used: {}", gpu.name, gpu.reason)).into());
    }
    let probe = |number| {
        let card = Gpu::probe(&hone_store::home(), number)?;
        Ok::<_, Unavailable>(DeviceMemory::gpu(Backend::Cuda, number, card.memory, card.integrated))
    };
    Ok([probe(0)?].into_iter().chain((1..).map_while(|number| probe(number).ok())).collect())
}

/// Each with its [`free_memory`].
pub fn with_free_memory(gpus: &[DeviceMemory]) -> Vec<DeviceMemory> {
    gpus.iter().map(|gpu| DeviceMemory { free: free_memory(gpu), ..*gpu }).collect()
}

/// What other programs leave of a GPU just now. It holds some of that memory for a moment.
pub fn free_memory(gpu: &DeviceMemory) -> usize {
    if gpu.backend != Backend::Cuda {
        let adapter = Adapter::list().ok().and_then(|all| all.into_iter().nth(gpu.number));
        return adapter.map_or(gpu.total, |it| wgpu_device(gpu.number, it.kind, it.memory).free);
    }
    let reported = Gpu::open_within(&hone_store::home(), gpu.number, 0).map(|it| it.free_memory());
    match reported {
        Ok(Ok(reported)) => cuda_free_memory(gpu, reported, HostMemory::now()),
        // A GPU without room for a context does not even open.
        _ => 0,
    }
}

/// From what the driver has `reported` to a process with a context. On unified memory it counts
/// the system's file cache as taken, so there the system is believed instead.
pub fn cuda_free_memory(gpu: &DeviceMemory, reported: usize, host: HostMemory) -> usize {
    let free = if gpu.unified { host.available } else { reported };
    gpu.total.min(free + hone_cuda::memory_needs::CONTEXT_BYTES)
}
