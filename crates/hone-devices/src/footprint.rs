//! A model's footprint, with the sizes that only the back ends know.

use std::path::Path;

use hone_cuda::memory_needs;
use hone_graph::{CacheFormat, Graph};
use hone_messages::{Error, Result};
use hone_models::{Checkpoint, ModelError};
use hone_placement::{Backend, CudaSizes, DeviceSet, Footprint};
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
        let kind = if gpu.unified { AdapterKind::Integrated } else { AdapterKind::Discrete };
        footprint.needs.wgpu_bytes = hone_wgpu::fixed_bytes(graph, format, kind, gpu.capacity)?;
    }
    Ok(footprint)
}
