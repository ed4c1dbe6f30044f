//! The benchmarks: `hone bench`, `session-bench` and `quality`. Nothing that serves depends on it.

mod encoder_throughput;
mod image_encoding;
pub mod quality;
pub mod sessions;
mod text_file;
pub mod throughput;
