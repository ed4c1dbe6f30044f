//! A model's footprint, with the sizes that only the back ends know.

use std::path::Path;

use hone_cuda::memory_needs;
use hone_graph::{CacheFormat, Graph};
use hone_messages::{Error, Result};
use hone_models::{Checkpoint, ModelError};
use hone_placement::{Backend, CudaSizes, DeviceMemory, DeviceSet, Footprint};
use hone_settings::LoadSettings;
use hone_wgpu::AdapterKind;

use crate::wgpu_adapters;

/// As the model is loaded by default.
pub fn read_footprint(path: &Path) -> Result<Footprint, ModelError> {
    let checkpoint = Checkpoint::open(path)?;
    Ok(footprint_of(&checkpoint, &checkpoint.graph_with_mtp()?, checkpoint.cache_format()))
}

pub fn footprint_of(checkpoint: &Checkpoint, graph: &Graph, format: CacheFormat) -> Footprint {
    let cuda = hone_cuda::missing_kernel(graph).is_none().then(|| CudaSizes {
        weight_bytes: memory_needs::weight_bytes(graph),
        scratch_bytes: memory_needs::scratch_bytes(graph).into(),
        driver_bytes: memory_needs::DRIVER_BYTES,
        context_bytes: memory_needs::CONTEXT_BYTES,
        slab_rounding: memory_needs::SLAB_ROUNDING,
    });
    Footprint::of(checkpoint, graph, format, cuda)
}

/// The same for these very devices. It refuses a model that a named back end cannot run.
pub fn footprint_on(
    checkpoint: &Checkpoint,
    graph: &Graph,
    format: CacheFormat,
    settings: &LoadSettings,
    devices: &DeviceSet,
) -> Result<Footprint> {
    if settings.limits().devices.names(Backend::Cuda)
        && let Some(what) = hone_cuda::missing_kernel(graph)
    {
        return Err(Error::new(format!("CUDA has no kernel for {what}")).hint("use --device cpu"));
    }
    let mut footprint = footprint_of(checkpoint, graph, format);
    if let Some(gpu) = devices.gpus.iter().find(|gpu| gpu.backend == wgpu_adapters::BACKEND) {
        footprint.needs.wgpu_bytes = wgpu_bytes(graph, format, gpu)?;
    }
    Ok(footprint)
}

/// An encoder's weights and scratch on a device. `None` if that cannot run it.
pub fn encoder_bytes(graph: &Graph, device: &DeviceMemory) -> Option<usize> {
    match device.backend {
        Backend::Cpu => {
            // Kernels keep about one more copy of the activations.
            let row_bytes = 2 * graph.buffer_widths().iter().sum::<usize>() * size_of::<f32>();
            Some(graph.weight_bytes() + graph.encoder_rows()? * row_bytes)
        }
        Backend::Cuda => hone_cuda::missing_kernel(graph)
            .is_none()
            .then(|| memory_needs::weight_bytes(graph) + memory_needs::scratch_bytes(graph)[0]),
        Backend::Vulkan | Backend::Metal => wgpu_bytes(graph, CacheFormat::F16, device).ok(),
    }
}

/// What a process of its own adds to that.
pub fn process_bytes(backend: Backend) -> usize {
    if backend == Backend::Cuda { memory_needs::DRIVER_BYTES } else { 32 << 20 }
}

fn wgpu_bytes(graph: &Graph, format: CacheFormat, gpu: &DeviceMemory) -> Result<usize> {
    let kind = if gpu.unified { AdapterKind::Integrated } else { AdapterKind::Discrete };
    Ok(hone_wgpu::fixed_bytes(graph, format, kind, gpu.capacity)?)
}
