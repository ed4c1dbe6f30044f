//! A machine as the recommender sees it. Measuring one is the program's job.

use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::{DeviceName, Limits, Rates, Room, Rooms, remembered};

const FILE: &str = "hardware.json";
/// What is left free of a GPU's memory, for the desktop to grow.
const CARD_RESERVE: usize = 512 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// Its memory is the machine's, or the container's where that is less.
    pub processor: Device,
    /// The best vector instructions, such as `avx2`.
    #[serde(default)]
    pub level: String,
    #[serde(default)]
    pub threads: usize,
    /// The GPUs that hone can run on.
    #[serde(default)]
    pub gpus: Vec<Device>,
    #[serde(default)]
    pub unused_gpus: Vec<UnusedGpu>,
    /// Other programs took the processor while it was timed, so its rates are too low.
    #[serde(default)]
    pub was_busy: bool,
    /// In seconds since 1970.
    #[serde(default)]
    pub measured_at: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub backend: Backend,
    /// As `--device` counts the back end's GPUs.
    #[serde(default)]
    pub number: usize,
    pub name: String,
    pub memory_bytes: usize,
    /// Its memory is the processor's, and not more besides.
    #[serde(default)]
    pub unified: bool,
    /// The most that it was measured to read and to compute.
    pub bytes_per_second: f64,
    pub operations_per_second: f64,
    /// Whether a kernel starts while the one before it still runs.
    #[serde(default)]
    pub overlaps_kernels: bool,
    /// Where they were not measured, typical shares of the limits apply.
    pub rates: Option<Rates>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnusedGpu {
    pub name: String,
    pub memory_bytes: Option<usize>,
    pub reason: String,
    /// Its driver hung or crashed.
    #[serde(default)]
    pub faulty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Cpu,
    Cuda,
    Vulkan,
    Metal,
}

impl Hardware {
    /// The profile in `hardware.json`, if it is of the machine that `machine` stands for.
    pub fn remembered(home: &Path, machine: &str) -> Option<Self> {
        remembered::read(&home.join(FILE), machine).filter(Self::is_sound)
    }

    pub fn remember(&self, home: &Path, machine: &str) -> io::Result<()> {
        remembered::write(&home.join(FILE), machine, self)
    }

    /// Whether estimates can be made from it.
    pub fn is_sound(&self) -> bool {
        let is_sound = |it: &Device| it.bytes_per_second > 0.0 && it.operations_per_second > 0.0;
        is_sound(&self.processor) && self.gpus.iter().all(is_sound)
    }

    pub fn has_faulty_gpu(&self) -> bool {
        self.unused_gpus.iter().any(|gpu| gpu.faulty)
    }

    /// The error is a named device that the machine lacks.
    pub fn rooms(&self, limits: &Limits) -> Result<Rooms, DeviceName> {
        limits
            .rooms(self.processor.memory_bytes, &Vec::from_iter(self.gpus.iter().map(Device::room)))
    }

    pub fn device(&self, room: &Room) -> Option<&Device> {
        [&self.processor].into_iter().chain(&self.gpus).find(|it| it.room().is_same_device(room))
    }

    /// The memory that hone may use on `device`.
    pub fn capacity(&self, device: &Device) -> usize {
        let host = self.processor.memory_bytes;
        match device.backend {
            Backend::Cpu => host_capacity(host),
            _ => card_capacity(device.memory_bytes, device.unified.then_some(host)),
        }
    }
}

impl Device {
    pub fn room(&self) -> Room {
        Room::gpu(self.backend, self.number, self.memory_bytes, self.unified)
    }
}

/// Of `total` bytes, what is left to the system and the user's other programs, whatever hone wants.
pub fn host_reserve(total: usize) -> usize {
    (total / 16).min(2 << 30)
}

pub fn host_capacity(total: usize) -> usize {
    total - 2 * host_reserve(total)
}

/// `shared` is the host's memory, for a card that has none of its own.
pub fn card_capacity(memory: usize, shared: Option<usize>) -> usize {
    memory.saturating_sub(CARD_RESERVE).min(shared.map_or(usize::MAX, host_capacity))
}

impl Backend {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Cuda, Self::Vulkan, Self::Metal];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Vulkan => "vulkan",
            Self::Metal => "metal",
        }
    }

    /// Whether it runs the host's FFNs in a large step, with their weights sent over the bus.
    pub fn streams(self) -> bool {
        self == Self::Cuda
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
