//! Matmuls with many rows: in halves or in bytes, and in what blocks.

use hone_gpu::{Fields, ParameterSpec, activation_code, parameter};
use hone_weights::TensorType;

use super::input::{Input, MAX_BATCH, Packing};
use super::matmul::{Matmul, kernel, resident};
use super::planner::Planner;
use crate::features::HOPPER;
use crate::launch::{Launch, Variant};
use crate::scratch::SPLIT_K_FLOATS;
use crate::weights::TILE_COLUMNS;

pub const HALF_SUMS: ParameterSpec = parameter("half sums", 0, &[1]);
/// Types with more bits than this would lose more as bytes than they have lost so far.
const MOST_WIDENED_BITS: usize = 6;

/// The rows of a block, and the splits of the columns.
pub type Tiling = [usize; 2];

#[derive(Clone, Copy, PartialEq)]
pub enum Gemm {
    Halves,
    Bytes,
    /// Bytes, with `wgmma`.
    Hopper,
}

#[derive(Clone, Copy)]
pub struct Blocks {
    pub gemm: Gemm,
    pub warps: usize,
    pub rows: usize,
    pub stages: usize,
    pub half_sums: usize,
    /// How many experts an input row goes to, or zero.
    pub fan_out: usize,
    /// Whether the rows go back from their experts. From bytes they are then bfloats.
    pub scatters: bool,
}

impl Planner<'_> {
    /// A batch reads memory for longer than it multiplies, so it gains nothing from bytes.
    pub fn gemm_for(&self, matmul: &Matmul) -> Gemm {
        let bits = |kind: TensorType| 8 * kind.block_bytes() / kind.block_len();
        let is_coarse = matmul.matrices().all(|it| bits(it.kind) <= MOST_WIDENED_BITS);
        let features = self.model.features;
        match features.integer_gemm && self.rows > MAX_BATCH && is_coarse && !matmul.is_head {
            true if features.hopper_gemm && self.model.uses_wgmma() => Gemm::Hopper,
            true => Gemm::Bytes,
            false => Gemm::Halves,
        }
    }

    /// If these kernels suit the matmul.
    pub fn tiling(&self, matmul: &Matmul) -> Option<Tiling> {
        let (matrix, chip) = (matmul.matrix, self.model.chip);
        let width = matrix.rows * matmul.matrices().count();
        let rows = match self.rows {
            _ if !self.model.features.gemm => return None,
            ..=16 => return None,
            17..=MAX_BATCH if width < 128 * chip.multiprocessors => return None,
            17..=MAX_BATCH => 32,
            rows if rows.next_multiple_of(128) - rows >= 64.max(rows / 8) => 64,
            // The sums of 128 rows leave so few registers that kernels spill. Only the H100, whose
            // tensor cores are four times as fast as a GeForce's, has been timed to gain anyway.
            _ if chip.architecture != HOPPER => 64,
            _ => 128,
        };
        let blocks = width.div_ceil(128) * self.rows.div_ceil(rows);
        let wave = chip.multiprocessors
            * match rows {
                _ if self.gemm_for(matmul) != Gemm::Halves => 2,
                128 => 2,
                64 => 3,
                _ => 4,
            };
        let most = (matrix.chunks() / 2).min(SPLIT_K_FLOATS / (self.rows * width));
        let splits = (wave / blocks).min(most).max(1);
        let fills = 4 * blocks * splits >= 3 * chip.multiprocessors;
        (fills && matrix.rows >= 64 && matrix.rows.is_multiple_of(4)).then_some([rows, splits])
    }

    pub fn gemm(&mut self, input: Input, matmul: &Matmul, [rows, splits]: Tiling, adds: bool) {
        let gemm = self.gemm_for(matmul);
        self.pack_once(input, gemm.packing());
        let name = format!("{} of {rows}", gemm.name());
        let [half_sums, warps, stages, rows] =
            self.begin_matmul(&name, &[*matmul], gemm_parameters(&[gemm], rows));
        let (split_k_sums, is_split) = (self.model.scratch.split_k_sums, splits > 1);
        let target =
            Matmul { output: if is_split { split_k_sums } else { matmul.output }, ..*matmul };
        let blocks = Blocks { gemm, warps, rows, stages, half_sums, fan_out: 0, scatters: false };
        let job_rows = input.job_rows(gemm.packing(), rows);
        let grid = [self.rows.div_ceil(job_rows), splits];
        let launch = blocks.launch(&target, input, grid).wide([0, 0]);
        self.push(launch.ints([self.rows, matmul.matrix.chunks(), (adds && !is_split).into()]));
        if is_split {
            let len = self.rows * matmul.matrix.rows;
            let grid = [len.div_ceil(512), 1, 1];
            let launch = Variant::of("elementwise.cu").launch("reduce_split_k", grid, 128);
            self.push(launch.wide([split_k_sums, matmul.output]).ints([
                len,
                splits,
                matmul.up.is_some().into(),
                activation_code(matmul.activation),
                adds.into(),
            ]));
        }
    }
}

impl Gemm {
    pub fn packing(self) -> Packing {
        if self == Self::Halves { Packing::Halves } else { Packing::Bytes }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Halves => "matrix",
            Self::Bytes => "bytes",
            Self::Hopper => "wgmma",
        }
    }
}

/// Half sums, warps, stages and rows, for one dense launch or for the two of grouped experts.
pub fn gemm_parameters(gemms: &[Gemm], rows: usize) -> [ParameterSpec; 4] {
    let [half_sums, stages] = match gemms.contains(&Gemm::Halves) {
        true => [HALF_SUMS, parameter("stages", 3, &[2, 4])],
        false => [parameter("half sums", 0, &[]), parameter("stages", 2, &[])],
    };
    let rows = match gemms {
        _ if gemms.contains(&Gemm::Hopper) => parameter("rows", rows.max(64), &[64, 128]),
        [Gemm::Halves] => parameter("rows", rows, &[]),
        [_] => parameter("rows", rows, &[64, 96, 128]),
        _ => parameter("rows", rows, &[32, 64, 96, 128]),
    };
    // Eight warps copy the rows half as often. Experts' blocks are short, and start sooner in pairs.
    let warps = if matches!(gemms, [Gemm::Bytes | Gemm::Hopper]) { 8 } else { 4 };
    [half_sums, parameter("warps", warps, &[4, 8]), stages, rows]
}

impl Blocks {
    /// The arguments go on from `jobs`.
    pub fn launch(self, matmul: &Matmul, input: Input, [jobs, splits]: [usize; 2]) -> Launch {
        let Self { gemm, warps, rows, stages, half_sums, fan_out, scatters } = self;
        let tiles = 2 / matmul.matrices().count();
        let of_file = |file| kernel(file, &[*matmul], warps, tiles);
        let byte_stage = (rows * (TILE_COLUMNS + 8)).next_multiple_of(1024);
        let (kernel, registers, shared_bytes) = match gemm {
            Gemm::Halves => (
                of_file("gemm.cu").with("HALF_SUMS", half_sums).with("STAGES", stages),
                rows + tiles * matmul.chunk_registers() * 2 / 3 + 64,
                stages * rows * 128,
            ),
            Gemm::Bytes => (of_file("integer_gemm.cu"), 256, 2 * byte_stage),
            Gemm::Hopper => (of_file("hopper_gemm.cu"), rows + 104, 2 * byte_stage),
        };
        let kernel = kernel.with("CENTRED", u8::from(input.is_centred(gemm.packing())));
        let kernel = kernel.with("ROWS", rows).with("FAN_OUT", fan_out);
        let kernel = kernel
            .with("SCATTERS", u8::from(scatters))
            .with("RESIDENT", resident(warps, registers));
        let grid = [jobs, matmul.matrix.tiles_down().div_ceil(warps * tiles), splits];
        let launch = kernel.launch("gemm", grid, 32 * warps).shared(shared_bytes);
        matmul.write(launch, tiles, false).wide(gemm.packing().addresses(input.packed))
    }
}
