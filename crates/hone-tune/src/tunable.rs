//! What a back end shows the tuner.

use std::time::Duration;

use crate::parameter::{Parameter, defaults};

/// One kernel at one shape of the loaded model.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Names the kernel and its shape, such as `product Q4_K 2048x8192 decode`. Results are stored
    /// under it, so models with equal shapes share them.
    pub name: String,
    pub phase: Phase,
    /// A setting is one value for each of these, in order.
    pub parameters: Vec<Parameter>,
    /// How often a step of its phase runs it.
    pub calls: usize,
    /// The least memory traffic of one call.
    pub bytes: f64,
    /// The arithmetic of one call, counting a multiply-add as two.
    pub operations: f64,
}

impl Kernel {
    pub fn defaults(&self) -> Vec<u32> {
        defaults(&self.parameters)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    /// One row.
    Decode,
    /// A few rows: several sequences, or drafts.
    Batch,
    Prefill,
}

/// What the device can do at best, as measured.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub bytes_per_second: f64,
    pub operations_per_second: f64,
}

/// A device with a loaded model, before it serves. Kernels are numbered as `kernels` lists them.
pub trait Tunable {
    /// Names the chip, its driver or thread count, and the version of the kernels. Stored results
    /// apply only under the same identity.
    fn identity(&self) -> String;

    fn kernels(&self) -> Vec<Kernel>;

    /// Takes a fraction of a second.
    fn measure_limits(&mut self) -> Limits;

    /// Announces settings that are about to be tried, so that they can be compiled side by side.
    fn prepare(&mut self, _kernel: usize, _settings: &[Vec<u32>]) {}

    /// Whether the setting runs at all, and sampled outputs match the reference.
    fn verify(&mut self, kernel: usize, setting: &[u32]) -> bool;

    /// The time of one call with cold weights, or `None` if other load disturbed the measurement.
    /// The setting may not have been verified yet: one that cannot run takes `Duration::MAX`.
    fn time(&mut self, kernel: usize, setting: &[u32]) -> Option<Duration>;

    /// Uses the setting from now on.
    fn apply(&mut self, kernel: usize, setting: &[u32]);
}

/// Whether the difference is at most this share of `expected` in length. A NaN never agrees.
pub fn agree(actual: &[f32], expected: &[f32], tolerance: f64) -> bool {
    let square = |x: f32| f64::from(x).powi(2);
    let difference: f64 = actual.iter().zip(expected).map(|(a, b)| square(a - b)).sum();
    difference <= tolerance.powi(2) * expected.iter().copied().map(square).sum::<f64>()
}
