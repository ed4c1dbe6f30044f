//! Dispatches that wait for one another by a count in memory, as `chain.wgsl` describes.
//!
//! A barrier leaves a large GPU idle for as long as a decoding kernel runs. A chained kernel loads
//! its first weights in that time.

use crate::chip::Chip;
use crate::launch::Launch;
use crate::recorder::MOST_WORKGROUPS;

/// The scratch buffer starts with the copies of the count.
pub const COUNT_WORDS: usize = 8 * 64;
/// The word after them is set for good once a workgroup has waited in vain.
pub const STALLED: usize = COUNT_WORDS;
/// The others wait before they begin.
const KERNELS_THAT_LOAD_FIRST: [&str; 3] = ["gemv", "delta_row", "attention_rows"];

impl Launch {
    /// As it is, unless the chip chains and it is one dispatch without cooperative matrices, whose
    /// memory model has no coherent buffers.
    pub(crate) fn chained(mut self, chip: Chip) -> Self {
        let is_whole =
            self.grid[0] <= MOST_WORKGROUPS && self.operations <= chip.submission_operations;
        if chip.chains && is_whole && !self.variant.uses_matrices() {
            let loads_first = KERNELS_THAT_LOAD_FIRST.contains(&self.variant.kernel);
            self.variant = self.variant.with("CHAINED", true).with("LOADS_FIRST", loads_first);
        }
        self
    }
}
