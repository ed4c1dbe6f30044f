//! Listing and timing the GPUs behind Vulkan or Metal.

use std::fs;
use std::path::{Path, PathBuf};

use hone_messages::Result;
use hone_placement::{Backend, DeviceMemory, DeviceProfile, UnusedGpu};
use hone_wgpu::{Adapter, AdapterInfo, AdapterKind, Memory};

use crate::errors::wgpu_error;

pub const BACKEND: Backend =
    if cfg!(target_vendor = "apple") { Backend::Metal } else { Backend::Vulkan };

/// Even the slow and the software ones, though those only where no better kind is.
pub fn all() -> Result<Vec<DeviceMemory>> {
    let found = Adapter::list().map_err(wgpu_error)?;
    let is_real = |gpu: &AdapterInfo| gpu.kind != AdapterKind::Software;
    let devices = found.iter().enumerate().filter(|(_, gpu)| is_real(gpu) || !is_real(&found[0]));
    Ok(devices.map(|(number, gpu)| wgpu_device(number, gpu.kind, gpu.memory)).collect())
}

/// With what was free when `memory` was read.
pub fn wgpu_device(number: usize, kind: AdapterKind, memory: Memory) -> DeviceMemory {
    let gpu = DeviceMemory::gpu(BACKEND, number, memory.total, kind != AdapterKind::Discrete);
    DeviceMemory { free: memory.free.unwrap_or(memory.total), ..gpu }
}

/// Without loading any driver.
pub fn may_be_present() -> bool {
    let files = ["/dev/dri", "/dev/dxg", "/dev/nvidiactl"];
    !cfg!(target_os = "linux") || files.into_iter().any(|file| Path::new(file).exists())
}

/// The real ones, the best first.
pub fn list() -> Vec<AdapterInfo> {
    let mut found = may_be_present().then(Adapter::list).and_then(|it| it.ok()).unwrap_or_default();
    found.retain(|gpu| gpu.kind != AdapterKind::Software);
    found
}

pub fn time(number: usize) -> Result<DeviceProfile> {
    let adapter = Adapter::open_number(number).map_err(wgpu_error)?;
    let limits = adapter.measure_limits()?;
    let device = wgpu_device(number, adapter.facts.kind, adapter.facts.memory);
    let limits = [limits.bytes_per_second, limits.operations_per_second];
    Ok(DeviceProfile::new(&adapter.facts.name, device, limits))
}

/// Decoding goes with the bandwidth and prefill with the arithmetic, and both count alike.
pub fn drop_slower_than_cpu(
    gpus: &mut Vec<DeviceProfile>,
    processor: &DeviceProfile,
) -> Vec<UnusedGpu> {
    let speed = |it: &DeviceProfile| it.bytes_per_second * it.operations_per_second;
    let slower =
        gpus.extract_if(.., |gpu| gpu.backend == BACKEND && speed(gpu) <= speed(processor));
    let reason = format!("it measures slower than the CPU; --device {BACKEND} uses it anyway");
    slower.map(|gpu| UnusedGpu::new(&gpu.name, Some(gpu.memory_bytes), &reason)).collect()
}

/// Changes when Linux gains a GPU or a Vulkan driver.
pub fn drivers() -> Vec<PathBuf> {
    let folders = ["/dev/dri", "/etc/vulkan/icd.d", "/usr/share/vulkan/icd.d"];
    let entries = folders.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.sort();
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_must_measure_faster_than_the_processor() {
        let device = |backend, name, bytes, operations| {
            DeviceProfile::new(
                name,
                DeviceMemory::gpu(backend, 0, 8 << 30, true),
                [bytes, operations],
            )
        };
        let mut gpus =
            vec![device(BACKEND, "weak", 55e9, 0.4e12), device(BACKEND, "strong", 50e9, 8e12)];
        let unused =
            drop_slower_than_cpu(&mut gpus, &device(Backend::Cpu, "processor", 60e9, 2e12));
        assert_eq!((gpus.len(), &*gpus[0].name, &*unused[0].name), (1, "strong", "weak"));
    }
}
