//! Matmuls that take each row by itself.

use hone_gpu::{Fields, parameter};

use super::input::Input;
use super::lookahead::{Lookahead, Share};
use super::matmul::{Matmul, even_warps, kernel, next_launch, resident, with_matmuls};
use super::norms::Epilogue;
use super::planner::Planner;
use crate::features::HOPPER;

/// What `gemv.cu` needs besides its weights.
const VECTOR_REGISTERS: usize = 64;

impl Planner<'_> {
    pub fn gemv(&mut self, input: Input, mut matmuls: &[Matmul], adds: bool) {
        while let Some(matmuls) = next_launch(&mut matmuls) {
            self.launch_gemv(input, matmuls, adds, &Epilogue::default());
        }
    }

    pub fn launch_gemv(
        &mut self,
        input: Input,
        matmuls: &[Matmul],
        adds: bool,
        epilogue: &Epilogue,
    ) {
        let held = matmuls.iter().map(Matmul::chunk_registers).max().unwrap_or(0);
        let blocks = |tiles| matmuls.iter().map(|it| self.rows * it.blocks(tiles)).sum::<usize>();
        let multiprocessors = self.model.chip.multiprocessors;
        // Two tiles each of two matrices spill, which only the H100 has been timed with.
        let may_spill = self.model.chip.architecture == HOPPER;
        // It is best if all blocks start at once, with as many warps as that allows.
        let at_once = |&(warps, tiles): &(usize, usize)| {
            let registers = tiles * held + VECTOR_REGISTERS;
            let fits = registers <= 256 && (tiles == 1 || may_spill || matmuls[0].up.is_none());
            fits && blocks(tiles) <= multiprocessors * resident(warps, registers)
        };
        let (warps, tiles) = [(8, 1), (4, 1), (4, 2)].into_iter().find(at_once).unwrap_or((4, 1));
        // A ring pays where few blocks have long rows, where the experts were not known before, and
        // where looking points up leaves no registers for the next weights.
        let (Matmul { matrix, up, used, .. }, chunks) = (matmuls[0], matmuls[0].matrix.chunks());
        let is_long = (matmuls.len(), up.is_some()) == (1, false)
            && chunks >= 32
            && (multiprocessors..3 * multiprocessors).contains(&matrix.tiles_down());
        let has_grid = matrix.kind.grid().is_some();
        let is_one_wave = (blocks(2)..blocks(1)).contains(&multiprocessors);
        let has_ring = self.prefers_ring() && self.rows == 1 && (is_long || used > 0 || has_grid);
        let (warps, tiles) = match has_ring {
            // Each block copies the grid.
            true if has_grid && up.is_none() && blocks(1) > 16 * multiprocessors => (4, 2),
            true if has_grid && up.is_none() && is_one_wave => (16, 2),
            true => (if chunks >= 32 { 16 } else { 8 }, 1),
            false => (warps, tiles),
        };
        let choices = [
            parameter("warps", warps, &[2, 4, 8, 16]),
            parameter("tiles", tiles, &[1, 2]),
            self.slots_parameter(has_ring),
            parameter("ahead", 0, &[1, 3]),
            parameter("spare registers", VECTOR_REGISTERS, &[48, 96]),
        ];
        let [warps, tiles, slots, ahead, spare] =
            self.begin_matmul(&format!("vector{}", epilogue.describe()), matmuls, choices);
        let warps = even_warps(chunks, warps);
        let share = Share { warps, tiles, items: chunks.div_ceil(warps) };
        let lookahead = Lookahead::new(matmuls, share, slots, ahead);
        let held = if lookahead.slot_bytes > 0 { 8 * matmuls[0].matrices().count() } else { held };
        let kernel = kernel("gemv.cu", matmuls, warps, tiles);
        let kernel = kernel.with("RESIDENT", resident(warps, tiles * held + spare));
        let blocks = matmuls.iter().map(|matmul| matmul.blocks(tiles)).sum();
        let launch = kernel.launch("gemv", [self.rows, blocks, 1], 32 * warps);
        let choices = matmuls[0].choices;
        let launch =
            with_matmuls(launch, matmuls, tiles).wide([input.address, input.norm, choices]);
        let chooser = if choices == 0 { Default::default() } else { self.chooser };
        let launch = chooser.write(launch, matmuls[0].used);
        let launch = launch.floats([input.epsilon]).ints([input.columns, adds.into()]);
        self.push_with_epilogue(lookahead.write(launch), epilogue);
    }
}
