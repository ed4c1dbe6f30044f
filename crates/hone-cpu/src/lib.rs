//! Runs a graph on the processor. Knows no model family and no request.

// Kernels index several arrays by constants, which is what keeps those in registers.
#![allow(clippy::needless_range_loop)]

mod affinity;
mod attention;
mod cores;
mod depths;
mod device;
mod encoder;
mod executor;
mod expert_pager;
mod heads;
mod matmul;
mod memory;
mod misses;
mod op_context;
mod pages;
mod recurrent;
mod rowwise;
mod setting;
mod simd;
mod sliding_window;
mod span_convolution;
mod streams;
mod thread_pool;
mod tuning;
mod weights;

pub use cores::chip_name;
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub use cores::linux_performance_threads;
pub use device::{Cpu, Options};
pub use simd::Level;
#[doc(hidden)]
pub use thread_pool::ThreadPool;
