//! What both dispatchers do.

use std::any::Any;
use std::sync::Arc;

use crate::launch::PARAMETER_BYTES;
use crate::shaders::Variant;

/// A pipeline or a bind group, which only the dispatcher that made it can open.
pub type Handle = Arc<dyn Any + Send + Sync>;

pub type Opened = (wgpu::Device, wgpu::Queue, Box<dyn Dispatcher>);

/// What a bind group holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Group {
    /// The tables, and two views of the scratch buffer.
    Common,
    /// Two views of a shard. `weight_tiles.wgsl` says why they may be writable.
    Weights {
        writable: bool,
    },
    Pool {
        shards: usize,
    },
}

pub struct Dispatch {
    pub pipeline: Handle,
    pub common: Handle,
    pub own: Option<Handle>,
    pub parameters: [u32; PARAMETER_BYTES / 4],
    pub parameter_count: usize,
    pub grid: [u32; 3],
    /// Whether it may run beside those before it.
    #[cfg_attr(target_vendor = "apple", expect(dead_code, reason = "only Vulkan itself uses it"))]
    pub overlaps: bool,
    /// Whether it waits for those before it by itself. Its first parameter is then their count.
    #[cfg_attr(target_vendor = "apple", expect(dead_code, reason = "only Vulkan itself uses it"))]
    pub is_chained: bool,
}

pub trait Dispatcher: Send + Sync {
    /// A kernel that is refused leaves the device usable.
    fn compile(&self, variant: &Variant, source: &str) -> Result<Handle, String>;

    fn bind(&self, group: Group, buffers: &[&wgpu::Buffer]) -> Result<Handle, String>;

    /// Into an encoder that is used for nothing else. All have the same `common` group.
    fn encode(&self, encoder: &mut wgpu::CommandEncoder, dispatches: Vec<Dispatch>);

    /// Whether wgpu knows nothing of what these dispatches read and write.
    fn bypasses_wgpu(&self) -> bool;
}

impl Group {
    /// The one that a kernel binds besides the common one.
    pub fn of(variant: &Variant) -> Option<Self> {
        match variant.shards() {
            0 => variant.reads_weights().then(|| Self::Weights { writable: variant.pins_loads() }),
            shards => Some(Self::Pool { shards }),
        }
    }

    /// For each buffer.
    pub fn are_read_only(self) -> Vec<bool> {
        match self {
            Self::Common => vec![true, false, false],
            Self::Weights { writable } => vec![!writable; 2],
            Self::Pool { shards } => vec![false; shards],
        }
    }
}

pub fn opened<T: 'static>(handle: &Handle) -> &T {
    handle.downcast_ref().expect("a device has one dispatcher")
}
