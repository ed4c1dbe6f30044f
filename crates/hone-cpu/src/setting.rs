//! The parameters of the kernels, their defaults, and the values that the tuner may try.

use hone_graph::{Op, Recurrent};
use hone_tune::{Parameter, Phase};

use crate::Level;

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
}

#[derive(Clone, Copy)]
enum Knob {
    Level,
    Threads,
    Tile,
    Rows,
    Chunk,
    StageFrom,
    Prefetch,
    Splits,
}

/// What the machine and the user allow.
#[derive(Clone, Copy)]
pub struct SearchSpace {
    /// The highest level.
    pub level: Level,
    pub threads: usize,
    /// Those of them that performance cores can run.
    pub fast_threads: usize,
    /// An encoder attends with another kernel.
    pub is_encoder: bool,
}

impl SearchSpace {
    pub fn default_setting(self, op: &Op, phase: Phase) -> Setting {
        let is_mapped = matches!(op, Op::AddExperts { .. });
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
                _ => 128,
            },
            chunk_kib: if is_mapped { 4 } else { 16 },
            stage_from: if wide { 9 } else { 5 },
            prefetch: 8192,
            splits: 4,
        }
    }

    pub fn parameters(self, op: &Op, phase: Phase) -> Vec<Parameter> {
        let mut default = self.default_setting(op, phase);
        let parameter = |(knob, mut values): (Knob, Vec<usize>)| {
            let (name, default) = knob.access(&mut default, None);
            values.push(default);
            values.sort_unstable();
            values.dedup();
            let values = values.into_iter().map(|value| value as u32).collect();
            Parameter { name, default: default as u32, alternative: default as u32, values }
        };
        self.knobs(op, phase).into_iter().map(parameter).collect()
    }

    /// The setting for one value of each of [`SearchSpace::parameters`].
    pub fn setting(self, op: &Op, phase: Phase, values: &[u32]) -> Setting {
        let mut setting = self.default_setting(op, phase);
        for ((knob, allowed), &value) in self.knobs(op, phase).into_iter().zip(values) {
            // Stored results may have been edited.
            knob.access(&mut setting, Some(value as usize).filter(|it| allowed.contains(it)));
        }
        setting
    }

    /// The most promising come first, since the tuner's time may run out.
    fn knobs(self, op: &Op, phase: Phase) -> Vec<(Knob, Vec<usize>)> {
        let tiles = |sizes: &[usize]| {
            let fitting = sizes.iter().copied().filter(|&size| size <= self.level.max_tile());
            (Knob::Tile, fitting.collect())
        };
        let mut knobs = match (op, phase) {
            _ if !is_tuned(op) => return Vec::new(),
            (Op::Attend { .. }, _) if self.is_encoder => {
                vec![tiles(&[3, 4, 6, 8, 12]), (Knob::Rows, vec![32, 64, 128])]
            }
            (Op::Attend { .. }, Phase::Prefill) => {
                vec![tiles(&[2, 3, 4, 8]), (Knob::Rows, vec![32, 64, 128])]
            }
            (Op::Attend { .. }, _) => vec![tiles(&[2, 4, 8]), (Knob::Splits, vec![1, 4, 16])],
            (Op::Recurrent { .. }, Phase::Prefill) => vec![(Knob::Rows, vec![8, 16, 64])],
            (Op::Recurrent { .. }, _) => Vec::new(),
            (Op::AddExperts { .. }, Phase::Decode | Phase::Batch) => {
                vec![(Knob::Chunk, vec![2, 4, 8, 16]), (Knob::Prefetch, vec![2048, 8192, 16384])]
            }
            (_, Phase::Decode) => vec![(Knob::Prefetch, vec![0, 2048, 4096, 8192, 16384])],
            (_, Phase::Batch) => vec![
                tiles(&[2, 4, 8]),
                (Knob::StageFrom, vec![5, 9, 17]),
                (Knob::Prefetch, vec![2048, 8192, 16384]),
            ],
            (_, Phase::Prefill) => vec![
                tiles(&[3, 4, 6, 8, 12]),
                (Knob::Rows, vec![64, 128, 256]),
                (Knob::Chunk, vec![4, 8, 16, 32, 128]),
            ],
        };
        // Narrower vectors win on some chips, but the portable level never does.
        let levels = Level::available().into_iter().filter(|&it| it != Level::Portable);
        let levels = levels.filter(|&level| level <= self.level).map(|level| level as usize);
        knobs.push((Knob::Level, levels.collect()));
        // Memory is often saturated by fewer threads, and half may be hardware threads.
        let (all, fast) = (self.threads, self.fast_threads);
        let shares = [all / 4, all / 2, all * 3 / 4, fast / 2];
        let threads = shares.into_iter().filter(|&threads| threads >= 2).chain([fast, all]);
        knobs.push((Knob::Threads, threads.collect()));
        knobs
    }
}

impl Knob {
    /// Its name and value in `setting`, after changing that if a value is given.
    fn access(self, setting: &mut Setting, value: Option<usize>) -> (&'static str, usize) {
        let (name, field) = match self {
            Self::Level => {
                setting.level = value.map_or(setting.level, |index| Level::ALL[index]);
                return ("level", setting.level as usize);
            }
            Self::Threads => ("threads", &mut setting.threads),
            Self::Tile => ("tile", &mut setting.tile),
            Self::Rows => ("rows", &mut setting.rows),
            Self::Chunk => ("chunk_kib", &mut setting.chunk_kib),
            Self::StageFrom => ("stage_from", &mut setting.stage_from),
            Self::Prefetch => ("prefetch", &mut setting.prefetch),
            Self::Splits => ("splits", &mut setting.splits),
        };
        *field = value.unwrap_or(*field);
        (name, *field)
    }
}
