//! Dividing a matrix's panels among tasks.

use std::ops::Range;

use super::matrix_unit::PANELS_AT_ONCE;
use crate::setting::Setting;

/// Enough to balance the load.
const TASKS_PER_THREAD: usize = 4;
/// Their sums stay in the second-level cache.
const MOST_PANELS: usize = 16;

#[derive(Clone, Copy)]
pub struct PanelRuns {
    pub panels: usize,
    pub width: usize,
}

impl PanelRuns {
    pub fn new(setting: &Setting, panels: usize, inputs: usize) -> Self {
        Self { panels, width: Self::width(setting, panels, inputs) }
    }

    /// A task has one panel, except with AMX. That multiplies faster than inputs come from the
    /// shared cache, so each piece of them must serve several panels.
    pub fn width(setting: &Setting, panels: usize, inputs: usize) -> usize {
        if !setting.matrix_unit || PANELS_AT_ONCE == 1 {
            return 1;
        }
        let each = panels * inputs.div_ceil(setting.rows) / (TASKS_PER_THREAD * setting.threads);
        each.next_multiple_of(PANELS_AT_ONCE).clamp(PANELS_AT_ONCE, MOST_PANELS)
    }

    pub fn count(self) -> usize {
        self.panels.div_ceil(self.width)
    }

    pub fn get(self, index: usize) -> Range<usize> {
        index * self.width..self.panels.min((index + 1) * self.width)
    }
}
