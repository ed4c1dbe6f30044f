//! The settings of a convolution within spans.

use crate::{Value, Weight};

/// A causal filter for each channel, whose taps differ from row to row. It sees zeros before a
/// span's first row, and a step's spans must be equally long.
#[derive(Clone, Copy, Debug)]
pub struct SpanFilter {
    pub taps: usize,
    /// `[channels, taps]`, the row's own tap first.
    pub base: Weight,
    /// What each row adds to that: for each tap, a number for each group of consecutive channels.
    pub changes: Value,
}

impl SpanFilter {
    pub fn groups(self) -> usize {
        self.changes.width / self.taps
    }
}
