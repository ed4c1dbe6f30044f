//! What the kernels of all recurrent layers share.

#![allow(unsafe_code)]

use crate::memory::SharedRows;
use crate::simd::LANES;
use crate::weights::Weights;

/// One row of each of the layer's inputs.
pub type Input<'a> = [&'a [f32]; 4];

/// What a task needs to take rows through one part of a state.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub weights: &'a Weights,
    pub part: usize,
    pub inputs: &'a [Input<'a>],
    /// The step's row for the first input, and the output, unless the rows are only replayed.
    pub results: Option<(usize, &'a SharedRows<'a>)>,
}

impl Pass<'_> {
    /// Some columns of the result for input number `row`, if that is wanted.
    ///
    /// # Safety
    /// The columns are this part's alone, and no earlier result for them is in use.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn output(&self, row: usize, column: usize, len: usize) -> Option<&mut [f32]> {
        // SAFETY: the rows are this task's sequence's, and the caller vouches for the columns.
        self.results.map(|(first, output)| unsafe { output.part(first + row, column, len) })
    }
}

/// A matrix at `start` in blocks of sixteen columns, which are independent of each other and small
/// enough for the first-level cache.
pub fn matrix_offsets(start: usize, rows: usize, columns: usize) -> impl Iterator<Item = usize> {
    let blocks = (start..start + columns).step_by(LANES);
    blocks.flat_map(move |block| (0..rows).map(move |row| block + row * columns))
}
