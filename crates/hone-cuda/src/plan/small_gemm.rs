//! Matmuls with up to a batch of rows, or too narrow to fill the GPU.

use hone_gpu::{Fields, parameter};
use hone_weights::TensorType;

use super::input::MAX_BATCH;
use super::lookahead::{Lookahead, Share};
use super::matmul::{Matmul, even_warps, kernel, resident, with_matmuls};
use super::planner::Planner;
use crate::features::RTX_50;
use crate::scratch::Packed;
use crate::weights::TILE_ROWS;

impl Planner<'_> {
    pub fn small_gemm(&mut self, packed: Packed, matmuls: &[Matmul], adds: bool) {
        // These leave too few registers for the sums of a whole batch.
        let spills = |it: &Matmul| match it.matrix.kind {
            TensorType::Affine8 | TensorType::F32 => it.up.is_some(),
            kind => kind.grid().is_some() && self.model.chip.architecture >= RTX_50,
        };
        let batch = if matmuls.iter().any(spills) { MAX_BATCH / 2 } else { MAX_BATCH };
        let octets = self.rows.min(batch).div_ceil(8).next_power_of_two();
        let held = matmuls.iter().map(Matmul::chunk_registers).max().unwrap_or(0);
        let tiles: usize =
            matmuls.iter().map(|it| it.blocks(1) * self.rows.div_ceil(8 * octets)).sum();
        let [several, plenty] = [2, 4].map(|each| tiles > each * self.model.chip.multiprocessors);
        let has_ring = self.prefers_ring();
        let choices = [
            parameter("warps", if plenty || several && !has_ring { 4 } else { 8 }, &[2, 4, 8, 16]),
            parameter("tiles", if plenty && held <= 40 && !has_ring { 2 } else { 1 }, &[1, 2]),
            self.slots_parameter(has_ring),
        ];
        let [warps, tiles, slots] = self.begin_matmul("batch", matmuls, choices);
        let (chunks, panels) = (matmuls[0].matrix.chunks(), tiles * matmuls[0].matrices().count());
        let warps = even_warps(chunks, warps);
        let share = Share { warps, tiles, items: chunks.div_ceil(warps) };
        let lookahead = Lookahead::new(matmuls, share, slots, 0);
        let held = if lookahead.slot_bytes > 0 { 8 * matmuls[0].matrices().count() } else { held };
        let kernel = kernel("small_gemm.cu", matmuls, warps, tiles).with("OCTETS", octets);
        let kernel =
            kernel.with("RESIDENT", resident(warps, tiles * held + 4 * panels * octets + 68));
        let blocks = matmuls.iter().map(|matmul| matmul.blocks(tiles)).sum();
        let launch =
            kernel.launch("small_gemm", [blocks, self.rows.div_ceil(8 * octets), 1], 32 * warps);
        let launch = with_matmuls(
            launch.shared(warps * 8 * octets * (panels * TILE_ROWS + 8) * 4),
            matmuls,
            tiles,
        );
        let launch = launch.wide([packed.halves, packed.scales]);
        self.push(lookahead.write(launch.ints([self.rows, chunks, adds.into()])));
    }
}
