//! Runs a graph on an NVIDIA GPU, with kernels that are compiled on the spot.
//! Knows no model family and no request.
//!
//! The `plan` for a step's shape is a list of launches, which for a few rows is captured once as a
//! CUDA graph.

mod attention_blocks;
mod attention_split;
mod backend;
mod benchmark;
mod codebooks;
mod compiler;
mod copier;
mod device;
mod driver;
mod experts;
mod fallback;
mod features;
mod gpu;
mod hosted_experts;
mod kernel_cache;
mod launch;
pub mod memory_needs;
mod model;
mod nvrtc;
mod pages;
mod pending_step;
mod plan;
mod recurrent_layout;
mod rounding;
mod scratch;
mod shape;
mod sliding_window;
mod snapshot_downloads;
mod support;
mod tables;
mod weight_cache;
mod weight_streamer;
mod weights;

pub use compiler::Compiler;
pub use driver::GpuInfo;
pub use gpu::{Gpu, Unavailable};
pub use launch::{Launch, Variant};
pub use plan::{Candidates, kernels};
pub use support::missing_kernel;

/// A model on an NVIDIA GPU.
pub type Cuda = hone_gpu::Runtime<device::CudaDevice>;
