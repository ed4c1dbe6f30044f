//! What this machine can do at best.

use std::hint::black_box;
use std::time::Instant;

use crate::simd::{LINE, Level, Prefetcher, Simd, at_level};
use crate::thread_pool::ThreadPool;

const REPEATS: usize = 5;
const BANDWIDTH_BYTES: usize = 512 << 20;

/// Bytes a second, reading `memory`, which may fit in a cache if the whole model does.
pub fn bandwidth(pool: &mut ThreadPool, level: Level, memory: &[u8]) -> f64 {
    let memory = &memory[..memory.len().min(BANDWIDTH_BYTES)];
    best_rate(memory.len(), || read(pool, level, memory))
}

/// Operations a second, in registers only.
pub fn arithmetic(pool: &mut ThreadPool, level: Level, bytes: bool) -> f64 {
    const ROUNDS: usize = 1 << 16;
    const CHAINS: usize = 12;
    let (tasks, chains) = (8 * pool.threads(), CHAINS.min(level.max_tile()));
    let per_vector = if bytes { LINE } else { LINE / 4 };
    best_rate(2 * per_vector * chains * ROUNDS * tasks, || {
        pool.run(usize::MAX, tasks, &|_, _| {
            at_level!(level, |s| spin::<_, CHAINS>(s, ROUNDS, bytes))
        });
    })
}

#[inline(always)]
fn spin<S: Simd, const CHAINS: usize>(s: S, rounds: usize, bytes: bool) {
    let (mut sums, x) = black_box(([s.splat_int(0); CHAINS], s.splat_int(0)));
    for _ in 0..if bytes { rounds } else { 0 } {
        for sum in sums.iter_mut().take(S::MAX_TILE) {
            // Feeding the sum back in keeps the product from being hoisted out of the loop.
            *sum = s.dot(*sum, x, *sum);
        }
    }
    for _ in 0..if bytes { 0 } else { rounds } {
        for sum in sums.iter_mut().take(S::MAX_TILE) {
            *sum = s.bits(s.mul_add(s.as_floats(x), s.as_floats(*sum), s.as_floats(*sum)));
        }
    }
    black_box(sums);
}

pub fn read(pool: &mut ThreadPool, level: Level, memory: &[u8]) {
    const TASK_BYTES: usize = 1 << 18;
    const RUN_LINES: usize = 4;
    const AHEAD: usize = 2048;
    pool.run(usize::MAX, memory.len() / TASK_BYTES + 1, &|task, _| {
        let piece = memory.chunks(TASK_BYTES).nth(task).unwrap_or_default();
        let runs = piece.as_chunks::<{ RUN_LINES * LINE }>().0;
        at_level!(level, |s| {
            let ahead = piece.as_ptr().wrapping_add(AHEAD);
            let mut prefetcher = Prefetcher::new(ahead, piece.len(), runs.len().max(1));
            let mut seen = s.splat_int(0);
            for run in runs {
                prefetcher.step();
                for line in 0..RUN_LINES {
                    seen = s.or(seen, s.line(run, line));
                }
            }
            black_box(seen);
        });
    });
}

fn best_rate(amount: usize, mut work: impl FnMut()) -> f64 {
    let rate = |_| {
        let start = Instant::now();
        work();
        amount as f64 / start.elapsed().as_secs_f64()
    };
    (0..REPEATS).map(rate).fold(0.0, f64::max)
}
