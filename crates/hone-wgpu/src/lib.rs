//! Runs a graph on a GPU through Vulkan or Metal, with kernels in WGSL.
//! Knows no model family and no request.
//!
//! The `plan` for a step's shape is a list of launches, which is compiled once and recorded afresh
//! for each step.

mod adapter;
mod adapter_kind;
mod backend;
mod benchmark;
mod chain;
mod chip;
mod context;
mod dispatcher;
mod first_use_check;
mod grid_tiles;
mod keep_alive;
mod kernel_cache;
mod launch;
mod memory;
mod model;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod old_glibc;
mod page_layout;
mod plan;
mod pool;
mod receipt;
mod recorder;
mod sample_model;
mod sequences;
mod shaders;
mod shape;
mod state_layout;
mod tables;
mod tensor_types;
mod tile_size;
mod timing;
mod weights;

pub use adapter::{Adapter, AdapterInfo, INTERFACE, Unavailable};
pub use adapter_kind::AdapterKind;
pub use backend::Wgpu;
pub use chip::{Chip, Feature, Fragments};
#[cfg(not(target_vendor = "apple"))]
pub use dispatcher::to_spirv;
pub use memory::{Heap, Memory};
pub use plan::{fixed_bytes, variants};
pub use sample_model::sample_model;
pub use shaders::Variant;
