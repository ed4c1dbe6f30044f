//! Compiling kernels, binding buffers and encoding dispatches: through wgpu, or on Vulkan itself.

#[cfg(not(target_vendor = "apple"))]
mod explicit_layout;
mod interface;
#[cfg(not(target_vendor = "apple"))]
mod narrow_matrices;
#[cfg(not(target_vendor = "apple"))]
pub mod spirv;
#[cfg(not(target_vendor = "apple"))]
mod spirv_instruction;
mod through_wgpu;
#[cfg(not(target_vendor = "apple"))]
pub mod vulkan;

pub use self::interface::{Dispatch, Dispatcher, Group, Handle};
pub use self::through_wgpu::WgpuDispatcher;
