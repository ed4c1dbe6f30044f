//! Finds, measures and opens this machine's CPU and GPUs. It is the only crate that calls the back
//! ends.

pub mod cpu_probe;
mod discovery;
mod driver_wait;
mod errors;
mod examined_device;
pub mod executable;
pub mod fingerprint;
mod footprint;
mod gpu_probe;
mod host_memory;
pub mod nvrtc;
mod open_device;
mod passed_over;
mod pci_bus;
pub mod profile;
mod subprocess;
mod wgpu_adapters;
mod wgpu_check;
mod zero_model;

pub use discovery::{
    allowed_devices, cuda_free_memory, free_memory, usable_devices, with_free_memory,
};
pub use examined_device::ExaminedDevice;
pub use footprint::{encoder_bytes, footprint_on, process_bytes, read_footprint};
pub use gpu_probe::probe_gpus;
pub use hone_gpu::GivenUp;
pub use hone_wgpu::sample_model;
pub use host_memory::HostMemory;
pub use open_device::{Kernels, OpenDevice, TunableDevice, open_device};
pub use passed_over::passed_over;
pub use subprocess::Subprocess;
pub use wgpu_adapters::wgpu_device;
pub use wgpu_check::check_gpu;
pub use zero_model::{ZeroModel, fastest_step};
