//! The experts that a GPU does not hold, computed while it computes the others.

use hone_graph::{Ffn, Misses, Norm, Value};

use crate::matmul::MatmulKernel;
use crate::memory::Rows;
use crate::op_context::OpContext;
use crate::rowwise::{clear, normalise_or_copy};

/// It has its own working memory, since the CPU may be in the middle of a step.
#[derive(Default)]
pub struct MissKernel {
    matmul: MatmulKernel,
    input: Rows,
    normed: Rows,
    sums: Rows,
}

impl MissKernel {
    pub fn run(
        &mut self,
        cx: &mut OpContext,
        (input, norm, stacks): (Value, Option<Norm>, Ffn),
        misses: Misses,
        sums: &mut [f32],
    ) {
        let rows = misses.input.len() / input.width;
        self.input.resize(rows, input.width).write(0.., misses.input);
        normalise_or_copy(cx, &self.input, norm, &mut self.normed);
        clear(self.sums.resize(rows, sums.len() / rows));
        self.matmul.add_chosen(cx, stacks, misses.choices, &self.normed, &mut self.sums);
        for (row, sums) in sums.chunks_mut(self.sums.width()).enumerate() {
            sums.copy_from_slice(self.sums.row(row));
        }
    }
}
