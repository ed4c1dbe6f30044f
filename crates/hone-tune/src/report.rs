//! What a tuning run found.

use std::time::Duration;

use crate::{Kernel, Limits, Phase};

pub struct Report {
    pub limits: Limits,
    /// The kernels that this run was to tune, in the device's order.
    pub kernels: Vec<KernelReport>,
    /// The phases in which a setting changed.
    pub steps: Vec<StepReport>,
    pub elapsed: Duration,
    /// Other work disturbed the timings, so the search was put off and nothing changed.
    pub was_busy: bool,
    /// Why the results could not be stored.
    pub store_error: Option<std::io::Error>,
}

pub struct KernelReport {
    pub kernel: Kernel,
    pub setting: Vec<u32>,
    /// The seconds of a call with the default setting, if there was time to measure it.
    pub default_seconds: Option<f64>,
    /// The setting's time as a share of the default's, from alternating timings.
    pub ratio: f64,
}

/// The confirmation of a phase's settings on whole steps.
pub struct StepReport {
    pub phase: Phase,
    pub default_seconds: f64,
    /// The tuned step's time as a share of the untuned one's. Above one, the defaults were kept.
    pub ratio: f64,
}

impl KernelReport {
    pub fn tuned_seconds(&self) -> Option<f64> {
        Some(self.default_seconds? * self.ratio)
    }

    /// The least time that memory or arithmetic allows, as a share of the tuned time.
    pub fn share_of_limit(&self, limits: Limits) -> Option<f64> {
        let memory = self.kernel.bytes / limits.bytes_per_second;
        let arithmetic = self.kernel.operations / limits.operations_per_second;
        Some(memory.max(arithmetic) / self.tuned_seconds()?)
    }

    pub fn is_memory_bound(&self, limits: Limits) -> bool {
        self.kernel.bytes / limits.bytes_per_second
            >= self.kernel.operations / limits.operations_per_second
    }
}
