//! The parameters of the kernels, their defaults, and the values that the tuner may try.

use hone_graph::{Op, Recurrent};
use hone_tune::{Parameter, Phase};

use crate::Level;
use crate::matmul::matrix_unit;

pub const PHASES: [Phase; 3] = [Phase::Decode, Phase::Batch, Phase::Prefill];

/// The place in [`PHASES`] of a step with this many rows.
pub fn phase_index(rows: usize) -> usize {
    match rows {
        0..=1 => 0,
        2..=16 => 1,
        _ => 2,
    }
}

/// The other ops are too light for a setting to matter.
pub fn is_tuned(op: &Op) -> bool {
    match op {
        Op::Attend { .. } => true,
        Op::Recurrent { layer, .. } => {
            matches!(layer, Recurrent::DeltaNet(_) | Recurrent::Mamba(_))
        }
        _ => !op.matrices().is_empty(),
    }
}

/// How one op runs in one phase. An op ignores what does not apply to it.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub level: Level,
    pub threads: usize,
    /// The rows or queries whose sums are in registers together.
    pub tile: usize,
    /// The rows or queries that pass together over weights, pages or state.
    pub rows: usize,
    /// The part of a panel that is kept in the first-level cache.
    pub chunk_kib: usize,
    /// From this many rows on, weights are unpacked once and not for each tile.
    pub stage_from: usize,
    /// How many bytes ahead to ask for weights.
    pub prefetch: usize,
    /// The parts of attention for each thread.
    pub splits: usize,
    /// Whether quantised matrices are multiplied with AMX or i8mm.
    pub matrix_unit: bool,
}

/// What the machine and the user allow.
#[derive(Clone, Copy)]
pub struct SearchSpace {
    /// The highest level.
    pub level: Level,
    pub threads: usize,
    /// Those of them that performance cores can run.
    pub fast_threads: usize,
    /// An encoder attends with another kernel, and has defaults for long steps of float weights.
    pub is_encoder: bool,
    pub has_matrix_unit: bool,
}

impl SearchSpace {
    pub fn default_setting(self, op: &Op, phase: Phase) -> Setting {
        let wide = self.level == Level::Avx512;
        Setting {
            level: self.level,
            // A job of few rows is short, so it would wait for an efficiency core's last task.
            threads: if phase == Phase::Prefill { self.threads } else { self.fast_threads },
            tile: match op {
                _ if self.is_encoder => self.level.max_tile(),
                _ if wide => 8,
                _ => 4,
            },
            rows: match op {
                Op::Attend { .. } => 64,
                Op::Recurrent { .. } => 16,
                _ if self.is_encoder => 256,
                _ => 128,
            },
            chunk_kib: match op {
                Op::AddExperts { .. } => 4,
                _ if self.is_encoder => 8,
                _ => 16,
            },
            stage_from: if wide { 9 } else { 5 },
            prefetch: 8192,
            splits: 4,
            matrix_unit: false,
        }
    }

    /// The op's parameters, and its setting with one of `values` for each. The most promising come
    /// first, since the tuner's time may run out.
    pub fn tuned(self, op: &Op, phase: Phase, values: &[u32]) -> (Vec<Parameter>, Setting) {
        let (mut parameters, mut it) = (Vec::new(), self.default_setting(op, phase));
        let mut tune = |name, field: &mut usize, allowed: &[usize]| {
            let value = values.get(parameters.len()).map(|&value| value as usize);
            parameters.push(Parameter::new(name, *field, allowed));
            // Stored results may have been edited.
            *field = value.filter(|value| allowed.contains(value)).unwrap_or(*field);
        };
        let widest = self.level.max_tile();
        let tiles = |all: &[usize]| Vec::from_iter(all.iter().copied().filter(|&it| it <= widest));
        if self.has_matrix_unit && phase == Phase::Prefill && !op.matrices().is_empty() {
            let mut is_used = 0;
            tune(matrix_unit::NAME, &mut is_used, &[0, 1]);
            it.matrix_unit = is_used == 1;
        }
        match (op, phase) {
            _ if !is_tuned(op) => return (parameters, it),
            (Op::Attend { .. }, _) if self.is_encoder => {
                tune("tile", &mut it.tile, &tiles(&[3, 4, 6, 8, 12]));
                tune("rows", &mut it.rows, &[32, 64, 128]);
            }
            (Op::Attend { .. }, Phase::Prefill) => {
                tune("tile", &mut it.tile, &tiles(&[2, 3, 4, 8]));
                tune("rows", &mut it.rows, &[32, 64, 128]);
            }
            (Op::Attend { .. }, _) => {
                tune("tile", &mut it.tile, &tiles(&[2, 4, 8]));
                tune("splits", &mut it.splits, &[1, 4, 16]);
            }
            (Op::Recurrent { .. }, Phase::Prefill) => tune("rows", &mut it.rows, &[8, 16, 64]),
            (Op::Recurrent { .. }, _) => {}
            (Op::AddExperts { .. }, Phase::Decode | Phase::Batch) => {
                tune("chunk_kib", &mut it.chunk_kib, &[2, 4, 8, 16]);
                tune("prefetch", &mut it.prefetch, &[2048, 8192, 16384]);
            }
            (_, Phase::Decode) => tune("prefetch", &mut it.prefetch, &[0, 2048, 4096, 8192, 16384]),
            (_, Phase::Batch) => {
                tune("tile", &mut it.tile, &tiles(&[2, 4, 8]));
                tune("stage_from", &mut it.stage_from, &[5, 9, 17]);
                tune("prefetch", &mut it.prefetch, &[2048, 8192, 16384]);
            }
            (_, Phase::Prefill) => {
                tune("tile", &mut it.tile, &tiles(&[3, 4, 6, 8, 12]));
                tune("rows", &mut it.rows, &[64, 128, 256, 512]);
                tune("chunk_kib", &mut it.chunk_kib, &[4, 8, 16, 32, 128]);
            }
        }
        // Narrower vectors win on some chips, but the portable level never does.
        let levels = Level::available().into_iter().filter(|&it| it != Level::Portable);
        let levels = levels.filter(|&level| level <= self.level).map(|level| level as usize);
        let mut level = it.level as usize;
        tune("level", &mut level, &Vec::from_iter(levels));
        // Memory is often saturated by fewer threads, and half may be hardware threads.
        let (all, fast) = (self.threads, self.fast_threads);
        let shares = [all / 4, all / 2, all * 3 / 4, fast / 2];
        let threads = shares.into_iter().filter(|&threads| threads >= 2).chain([fast, all]);
        tune("threads", &mut it.threads, &Vec::from_iter(threads));
        if parameters[0].name == matrix_unit::NAME {
            // Unpacking for the unit costs more, so more rows should share it.
            parameters[0].alternative = 1;
            parameters
                .iter_mut()
                .filter(|it| it.name == "rows")
                .for_each(|it| it.alternative = 512);
        }
        (parameters, Setting { level: Level::ALL[level], ..it })
    }
}
