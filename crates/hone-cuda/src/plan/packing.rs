//! Rounding the rows that a matmul reads to what the tensor cores take.

use hone_gpu::Fields;

use super::input::{Input, MAX_BATCH, Packing};
use super::planner::Planner;
use crate::launch::Variant;
use crate::weights::TILE_COLUMNS;

impl Planner<'_> {
    /// In a stage of its own, unless this op or its router has done so.
    pub fn pack_once(&mut self, input: Input, packing: Packing) {
        if self.packed.insert(packing.addresses(input.packed), input) != Some(input) {
            let floats = self.rows * input.columns;
            let written = floats / if packing == Packing::Bytes { 4 } else { 2 };
            self.begin_plain(&format!("{} {}", packing.entry(), input.columns), floats + written);
            self.pack(input, packing, self.rows);
        }
    }

    pub fn pack(&mut self, input: Input, packing: Packing, rows: usize) {
        // A long row should still be in the cache when it is read again.
        let most = if rows <= MAX_BATCH || input.columns > 8192 { 1024 } else { 256 };
        let runs = input.columns.next_multiple_of(TILE_COLUMNS) / 8;
        let (threads, kernel) = (runs.min(most), Variant::of("packing.cu"));
        let kernel = match packing {
            Packing::Bytes => kernel,
            Packing::Halves => kernel
                .with("RUNS", runs.div_ceil(threads))
                .with("NORMED", u8::from(input.norm != 0)),
        };
        let launch = kernel.launch(packing.entry(), [rows, 1, 1], threads);
        let launch = launch.wide([input.address, input.norm]).wide(packing.addresses(input.packed));
        self.push(launch.floats([input.epsilon]).ints([input.columns]));
    }
}
