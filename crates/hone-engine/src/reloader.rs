//! What the scheduler needs to give up GPU memory by loading its model again.

use std::time::Instant;

use hone_graph::Device;

/// Loads the engine's model again, with less of it on the GPU.
pub trait Reloader: Send {
    /// Whether such a plan holds the engine's window. If so, [`Self::reload`] follows.
    fn prepare(&mut self, cause: &str) -> bool;

    /// Called once the old device is dropped. Gives the new one, with its [`crate::Config::memory`].
    fn reload(&mut self) -> Result<(Box<dyn Device>, usize), String>;
}

pub struct MemoryWatch {
    pub reloader: Box<dyn Reloader>,
    pub next_check: Instant,
    /// While the device is short of memory with nothing left to evict.
    pub reload_at: Option<Instant>,
    pub is_prepared: bool,
}
