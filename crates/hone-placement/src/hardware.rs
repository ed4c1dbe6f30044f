//! A machine as the recommender sees it. Measuring one is the program's job.

use serde::{Deserialize, Serialize};

use crate::device_set::host_capacity;
use crate::{Backend, DeviceMemory, DeviceName, DeviceSet, Limits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// Its memory is the machine's, or the container's where that is less.
    pub processor: DeviceProfile,
    /// The best vector instructions, such as `avx2`.
    #[serde(default)]
    pub level: String,
    #[serde(default)]
    pub threads: usize,
    /// The GPUs that hone can run on.
    #[serde(default)]
    pub gpus: Vec<DeviceProfile>,
    #[serde(default)]
    pub unused_gpus: Vec<UnusedGpu>,
    /// Other programs took the CPU while it was timed, so its rates are too low.
    #[serde(default)]
    pub was_busy: bool,
    /// In seconds since 1970.
    #[serde(default)]
    pub measured_at: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceProfile {
    pub backend: Backend,
    /// As `--device` counts the back end's GPUs.
    #[serde(default)]
    pub number: usize,
    pub name: String,
    pub memory_bytes: usize,
    /// Its memory is the CPU's, and not more besides.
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

/// What hone's kernels reach on a device, each second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    /// Of weights, in a matmul with one row.
    pub bytes: f64,
    /// In a matmul with many rows, by weights of floats, blocks of 32 and larger blocks.
    pub operations: [f64; 3],
    pub byte_attention: AttentionRates,
    pub float_attention: AttentionRates,
}

/// Operations a second with heads of [`AttentionRates::HEAD_SIZE`], apart from reading the cache.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttentionRates {
    pub decode: f64,
    pub prefill: f64,
}

impl AttentionRates {
    pub const HEAD_SIZE: usize = 128;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnusedGpu {
    pub name: String,
    pub memory_bytes: Option<usize>,
    pub reason: String,
    /// Its driver crashed, or did not answer in time.
    #[serde(default)]
    pub faulty: bool,
    /// The latter, which may only mean that it is slow.
    #[serde(default)]
    pub timed_out: bool,
}

impl Hardware {
    /// Whether estimates can be made from it.
    pub fn is_sound(&self) -> bool {
        let is_sound =
            |it: &DeviceProfile| it.bytes_per_second > 0.0 && it.operations_per_second > 0.0;
        is_sound(&self.processor) && self.gpus.iter().all(is_sound)
    }

    pub fn has_faulty_gpu(&self) -> bool {
        self.unused_gpus.iter().any(|gpu| gpu.faulty)
    }

    /// The error is a named device that the machine lacks.
    pub fn select_devices(&self, limits: &Limits) -> Result<DeviceSet, DeviceName> {
        limits.select_devices(
            self.processor.memory_bytes,
            &Vec::from_iter(self.gpus.iter().map(DeviceProfile::memory)),
        )
    }

    pub fn device(&self, device: &DeviceMemory) -> Option<&DeviceProfile> {
        [&self.processor]
            .into_iter()
            .chain(&self.gpus)
            .find(|it| it.memory().is_same_device(device))
    }

    /// The memory that hone may use on `device`.
    pub fn capacity(&self, device: &DeviceProfile) -> usize {
        let host = self.processor.memory_bytes;
        match device.backend {
            Backend::Cpu => host_capacity(host),
            _ => device.memory().default_capacity(host),
        }
    }
}

impl UnusedGpu {
    pub fn new(name: &str, memory_bytes: Option<usize>, reason: impl ToString) -> Self {
        let (name, reason) = (name.into(), reason.to_string());
        Self { name, memory_bytes, reason, faulty: false, timed_out: false }
    }
}

impl DeviceProfile {
    /// Of which only the limits have been measured: its bytes and its operations a second.
    pub fn new(name: &str, device: DeviceMemory, [bytes, operations]: [f64; 2]) -> Self {
        Self {
            backend: device.backend,
            number: device.number,
            name: name.into(),
            memory_bytes: device.total,
            unified: device.unified,
            bytes_per_second: bytes,
            operations_per_second: operations,
            overlaps_kernels: false,
            rates: None,
        }
    }

    pub fn memory(&self) -> DeviceMemory {
        DeviceMemory::gpu(self.backend, self.number, self.memory_bytes, self.unified)
    }
}
