//! Routed experts that lie in the host's memory, of which the GPU caches single ones.
//!
//! A small step runs the cached experts on the GPU and fetches some of the others over the bus,
//! while the CPU computes the rest. A large one streams all absent experts to the GPU, a layer at a
//! time. Either way the kernels find each expert by its address, which `expert_cache.cu` looks up
//! after the routing.

mod balance;
mod cache;
mod layout;
mod log;
mod miss_server;
mod streamer;

pub use self::balance::Balance;
pub use self::cache::ExpertCache;
pub use self::layout::{FETCHED_WORD, Layer, STACKS, StackLayout};
pub use self::log::ExpertLog;
pub use self::miss_server::{MissServer, Ticket};
pub use self::streamer::ExpertStreamer;

/// For tests and measurements, in place of what the memory allows and what proves fastest.
#[derive(Clone, Copy, Default)]
pub struct ExpertLimits {
    pub most_cached: Option<usize>,
    /// Of the misses of a small step.
    pub bus_share: Option<f32>,
}
