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
        // A block holds its whole row in registers, so wide rows need more threads.
        let most = if rows <= MAX_BATCH || input.columns > 8192 { 1024 } else { 256 };
        let runs = input.columns.next_multiple_of(TILE_COLUMNS) / 8;
        let threads = runs.min(most);
        let is_centred = input.is_centred(packing);
        let kernel = match packing {
            Packing::Bytes => Variant::of("byte_packing.cu").with("CENTRED", u8::from(is_centred)),
            Packing::Halves => Variant::of("packing.cu"),
        };
        let kernel = kernel.with("RUNS", runs.div_ceil(threads));
        let kernel = kernel.with("NORMED", u8::from(input.norm != 0));
        let launch = |entry, blocks, threads| {
            let launch = kernel.launch(entry, [blocks, 1, 1], threads);
            let launch = launch.wide([input.address, input.norm]);
            let centre = (packing == Packing::Bytes).then_some(input.packed.centre);
            launch.wide(packing.addresses(input.packed)).wide(centre)
        };
        if is_centred {
            self.push(launch("pack_centre", runs / 32, 32).ints([rows, input.columns]));
        }
        let launch = launch(packing.entry(), rows, threads);
        self.push(launch.floats([input.epsilon]).ints([input.columns]));
    }
}
