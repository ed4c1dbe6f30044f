//! Runs each served model in a worker process, and supervises those. Knows nothing of wire formats.

pub mod activity_log;
mod cache_miss;
mod counters;
mod encoder_worker;
mod glibc_malloc;
mod host;
mod memory_sharing;
mod metrics;
mod model_details;
mod protocol;
mod registry;
mod supervisor;
mod worker;
mod worker_handle;

pub use host::{Host, as_served};
pub use protocol::ModelConfig;
pub use registry::{ModelRegistry, ServableModel};
pub use worker::run_worker;
pub use worker_handle::WorkerStatus;
