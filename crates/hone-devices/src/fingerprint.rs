//! Strings that change when the machine does, so that older measurements are dropped.

use std::fs;

use hone_cuda::Compiler;

use crate::{HostMemory, cpu_probe, wgpu_adapters};

/// Changes with whatever would change a model's speed. It asks no driver, so it cannot hang.
pub fn chip_names() -> String {
    let cuda_gpus = fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten().flatten();
    let cuda_gpus = cuda_gpus.flat_map(|card| fs::read_to_string(card.path().join("information")));
    let mut cuda_gpus: Vec<String> =
        cuda_gpus.filter_map(|it| Some(it.lines().next()?.into())).collect();
    cuda_gpus.sort();
    format!(
        "{}, {}, {} threads, {cuda_gpus:?}",
        hone_cpu::chip_name(),
        cpu_probe::level(),
        cpu_probe::threads()
    )
}

/// Changes with whatever would change the profile.
pub fn identity() -> String {
    let driver = fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let variables =
        ["CUDA_VISIBLE_DEVICES", "HONE_NVRTC", "HONE_GPU", "VK_DRIVER_FILES"].map(std::env::var_os);
    let has_compiler = Compiler::own_nvrtc_folder(&hone_store::home()).exists();
    let (version, memory) = (env!("CARGO_PKG_VERSION"), HostMemory::now().total);
    let drivers = (driver, wgpu_adapters::drivers(), variables, has_compiler);
    format!("hone {version}, {}, {memory} bytes, {drivers:?}", chip_names())
}
