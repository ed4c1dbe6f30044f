//! What the engine asks of a back end that has loaded a graph.

use std::sync::Arc;

use crate::{PageId, PendingSnapshot, Slot, Snapshot, Step, StepOutput};

/// The most rows in a step of the CPU, unless its experts come from a disk. More would need more
/// working memory and gain nothing.
pub const HOST_STEP_ROWS: usize = 512;
/// What a plan leaves free of a GPU's memory, for the desktop to grow.
pub const DESKTOP_RESERVE_BYTES: usize = 512 << 20;
/// A GPU with less free than this is [short of memory](Device::is_short_of_memory).
pub const LEAST_FREE_BYTES: usize = DESKTOP_RESERVE_BYTES / 2;

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    /// Nothing ran and the device is unharmed.
    #[error("{what} needs {} MiB of memory, but {} MiB is free", .needed >> 20, .free >> 20)]
    OutOfMemory { what: &'static str, needed: usize, free: usize },
    /// The caller broke a rule of [`Step`]. Nothing ran and the device is unharmed.
    #[error("invalid step: {0}")]
    InvalidStep(&'static str),
    /// The device cannot go on, and the model must be loaded again.
    #[error("{0}")]
    Failed(String),
}

/// Calls take effect in order, also while submitted steps are still running.
pub trait Device: Send {
    /// The most rows in a step.
    fn max_rows(&self) -> usize;

    /// The rows that a step of prefill should have, if each fetches weights whatever its size.
    fn efficient_rows(&self) -> usize {
        0
    }

    /// The most rows in a step that does not round its activations more than a smaller one would.
    fn precise_rows(&self) -> usize {
        usize::MAX
    }

    /// Whether a step runs after `submit` has returned. If so, it pays to submit the next step
    /// before collecting this one. Two steps may be uncollected at a time, on any device.
    fn is_asynchronous(&self) -> bool;

    fn submit(&mut self, step: Step) -> Result<(), DeviceError>;

    /// Whether it has the next two methods.
    fn takes_late_masks(&self) -> bool {
        false
    }

    /// Submits a step but holds its sampling back, so that it runs while grammars wait for the
    /// previous step's tokens. Only that step's `collect` may come before `send_masks`.
    fn submit_before_masks(&mut self, _step: Step) -> Result<(), DeviceError> {
        Err(DeviceError::InvalidStep("this device needs its masks at once"))
    }

    /// Replaces the mask of each sampling output in the spans that start with
    /// [`crate::SAMPLED_TOKEN`], and lets the step go on.
    fn send_masks(&mut self, _masks: &[Option<Arc<[u32]>>]) -> Result<(), DeviceError> {
        Err(DeviceError::InvalidStep("no step waits for masks"))
    }

    /// Waits for the oldest uncollected step.
    fn collect(&mut self) -> Result<StepOutput, DeviceError>;

    /// The same, but its snapshots may come later.
    fn collect_promptly(&mut self) -> Result<StepOutput<PendingSnapshot>, DeviceError> {
        self.collect().map(Into::into)
    }

    /// Sets a slot's state to a snapshot that was taken after `len` tokens, and forgets its drafts.
    fn restore(&mut self, slot: Slot, len: usize, snapshot: &Snapshot) -> Result<(), DeviceError>;

    /// Appends a page in the portable layout of [`crate::cache`]. A caller with many keeps its buffer,
    /// since a fresh one costs more than the copy.
    fn read_page(&mut self, page: PageId, to: &mut Vec<u8>) -> Result<(), DeviceError>;

    fn write_page(&mut self, page: PageId, bytes: &[u8]) -> Result<(), DeviceError>;

    fn copy_page(&mut self, from: PageId, to: PageId) -> Result<(), DeviceError> {
        let mut bytes = Vec::new();
        self.read_page(from, &mut bytes)?;
        self.write_page(to, &bytes)
    }

    /// Gives the pages' memory back. Their contents are lost.
    fn release_pages(&mut self, pages: &[PageId]);

    fn release_slot(&mut self, slot: Slot);

    /// Whether other programs have taken most of what was left to them. It asks the driver.
    fn is_short_of_memory(&mut self) -> bool {
        false
    }

    /// Frees some of the weights that are only copies of another device's, if it holds any.
    fn drop_cached_weights(&mut self) -> Result<bool, DeviceError> {
        Ok(false)
    }

    /// Submits and collects, when no other step is running.
    fn run(&mut self, step: Step) -> Result<StepOutput, DeviceError> {
        self.submit(step)?;
        self.collect()
    }
}
