//! The devices that a user allows, and how much of each one's memory.

use std::fmt;

use hone_graph::DESKTOP_RESERVE_BYTES;
use serde::Serialize;

use crate::{Backend, DeviceList, DeviceName};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub devices: DeviceList,
    /// On all devices together.
    pub memory: Option<usize>,
    /// On each GPU.
    pub gpu_memory: Option<usize>,
}

/// A device as a place for weights and context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct DeviceMemory {
    pub backend: Backend,
    /// Among the back end's devices, of which the best is 0.
    pub number: usize,
    #[serde(skip)]
    pub total: usize,
    /// What other programs leave of it. It is `total` until a load asks the driver.
    #[serde(skip)]
    pub free: usize,
    /// It is a GPU whose memory is the CPU's, apart from any that the firmware sets aside for it.
    #[serde(skip)]
    pub unified: bool,
    /// What hone may use.
    #[serde(rename = "capacity_bytes")]
    pub capacity: usize,
}

/// Where a model may go.
#[derive(Clone, Debug)]
pub struct DeviceSet {
    pub host: DeviceMemory,
    /// Whether it may do more than look tokens up.
    pub host_computes: bool,
    /// The best first.
    pub gpus: Vec<DeviceMemory>,
    /// Each was named by its number, so each gets layers.
    pub uses_every_gpu: bool,
    /// The user's limit on all devices together.
    pub memory: Option<usize>,
    /// The machine's own such limit, where a GPU and the host draw on one memory.
    pub shared_memory: Option<usize>,
}

impl DeviceMemory {
    /// A GPU, before [`Limits`] give it a capacity.
    pub fn gpu(backend: Backend, number: usize, total: usize, unified: bool) -> Self {
        Self { backend, number, total, free: total, unified, capacity: total }
    }

    pub fn is_same_device(&self, other: &Self) -> bool {
        (self.backend, self.number) == (other.backend, other.number)
    }

    /// What hone may use of a GPU when no flag says.
    pub(crate) fn default_capacity(&self, host_total: usize) -> usize {
        let shared = self.shared_capacity(host_total).unwrap_or(usize::MAX);
        self.free.saturating_sub(DESKTOP_RESERVE_BYTES).min(shared)
    }

    /// What a unified GPU and the host may use together. The system does not count what the
    /// firmware has set aside for the GPU, so that shows as a GPU larger than the host.
    fn shared_capacity(&self, host_total: usize) -> Option<usize> {
        let reserve = host_reserve(host_total);
        let all = self.total.max(host_total) - 2 * reserve;
        // CUDA reaches all of the system's memory, so what it lacks, the host lacks too.
        let free = if self.backend == Backend::Cuda { self.free } else { usize::MAX };
        self.unified.then(|| all.min(free.saturating_sub(reserve)))
    }
}

impl DeviceSet {
    /// On all devices together.
    pub fn total_limit(&self) -> Option<usize> {
        self.memory.or(self.shared_memory)
    }
}

impl Limits {
    /// `found` are the usable GPUs. The error is a named one that is not among them.
    pub fn select_devices(
        &self,
        host_total: usize,
        found: &[DeviceMemory],
    ) -> Result<DeviceSet, DeviceName> {
        let named = Vec::from_iter(self.devices.0.iter().filter(|it| it.backend != Backend::Cpu));
        let mut gpus = if self.devices.is_automatic() { team(found.to_vec()) } else { Vec::new() };
        for &&name in &named {
            let suits = |it: &&DeviceMemory| {
                it.backend == name.backend && name.number.is_none_or(|number| number == it.number)
            };
            match team(found.iter().filter(suits).copied().collect()) {
                none if none.is_empty() => return Err(name),
                some => gpus.extend(some),
            }
        }
        for gpu in &mut gpus {
            let usual = gpu.default_capacity(host_total);
            let own = self.gpu_memory.map_or(usual, |cap| cap.min(gpu.free));
            gpu.capacity = own.min(self.memory.unwrap_or(usize::MAX));
        }
        let shared = gpus.iter().find_map(|gpu| gpu.shared_capacity(host_total));
        let discrete: usize = gpus.iter().filter(|it| !it.unified).map(|it| it.capacity).sum();
        let usual = host_capacity(host_total).min(shared.unwrap_or(usize::MAX));
        let capacity = self.memory.unwrap_or(usual);
        Ok(DeviceSet {
            host: DeviceMemory {
                capacity,
                ..DeviceMemory::gpu(Backend::Cpu, 0, host_total, false)
            },
            host_computes: self.devices.is_automatic() || self.devices.names(Backend::Cpu),
            gpus,
            uses_every_gpu: !named.is_empty() && named.iter().all(|it| it.number.is_some()),
            memory: self.memory,
            shared_memory: shared.map(|shared| shared + discrete),
        })
    }
}

/// The discrete GPUs, the largest first, or else the one best GPU. An integrated GPU adds no
/// memory to a machine.
fn team(mut gpus: Vec<DeviceMemory>) -> Vec<DeviceMemory> {
    gpus.sort_by_key(|gpu| (gpu.unified, std::cmp::Reverse(gpu.total)));
    gpus.truncate(gpus.iter().filter(|gpu| !gpu.unified).count().max(1));
    gpus
}

/// Of `total` bytes, what is left to the system and the user's other programs, whatever hone wants.
pub fn host_reserve(total: usize) -> usize {
    (total / 16).min(2 << 30)
}

pub fn host_capacity(total: usize) -> usize {
    total - 2 * host_reserve(total)
}

/// As `--device` takes it.
impl fmt::Display for DeviceMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        DeviceName { backend: self.backend, number: Some(self.number).filter(|&it| it > 0) }.fmt(f)
    }
}
