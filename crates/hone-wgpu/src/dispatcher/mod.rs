//! Compiling kernels, binding buffers and encoding dispatches: through wgpu, or on Vulkan itself.

mod interface;
mod through_wgpu;
#[cfg(not(target_vendor = "apple"))]
mod vulkan;

pub use self::interface::{Dispatch, Dispatcher, Group, Handle, Opened};
pub use self::through_wgpu::WgpuDispatcher;
#[cfg(not(target_vendor = "apple"))]
pub use self::vulkan::{open_natively, spirv::translate as to_spirv};

#[cfg(target_vendor = "apple")]
pub fn open_natively(_: &wgpu::Adapter, _: &wgpu::DeviceDescriptor) -> Option<(Opened, bool)> {
    None
}
