//! Compiling kernels, binding buffers and encoding dispatches: through wgpu, or on Vulkan itself.

mod interface;
#[cfg(not(target_vendor = "apple"))]
mod spirv;
mod through_wgpu;
#[cfg(not(target_vendor = "apple"))]
pub mod vulkan;

pub use self::interface::{Dispatch, Dispatcher, Group, Handle};
pub use self::through_wgpu::WgpuDispatcher;
