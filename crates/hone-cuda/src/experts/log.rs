//! For development: where the time of small steps goes, on stderr. `HONE_CUDA_EXPERT_LOG` says
//! how many steps a line covers.

use std::time::Instant;

use super::balance::Work;
use super::cache::ExpertCache;

pub struct ExpertLog {
    interval: usize,
    steps: usize,
    /// The steps to come whose counts still include a large step's.
    skipped: usize,
    start: Instant,
    /// The bus's experts and nanoseconds, the CPU's, and the nanoseconds of waiting for it.
    totals: [usize; 5],
}

impl ExpertLog {
    pub fn if_wanted() -> Option<Self> {
        let interval = std::env::var("HONE_CUDA_EXPERT_LOG").ok()?.parse().ok()?;
        Some(Self { interval, steps: 0, skipped: 0, start: Instant::now(), totals: [0; 5] })
    }

    /// By a large step.
    pub fn interrupt(&mut self) {
        (self.steps, self.skipped) = (0, 2);
    }

    pub fn note_step(&mut self, [bus, cpu]: [Work; 2], waited: usize, cache: &mut ExpertCache) {
        if self.skipped > 0 {
            self.skipped -= 1;
            return;
        }
        let news = [bus.experts, bus.nanoseconds, cpu.experts, cpu.nanoseconds, waited];
        self.totals.iter_mut().zip(news).for_each(|(total, new)| *total += new);
        if (1..self.interval).contains(&self.steps) {
            self.steps += 1;
            return;
        }
        if self.steps > 0 {
            let each = |all: usize| all as f64 / self.steps as f64;
            let [fetched, bus, computed, cpu, waited] = self.totals.map(each);
            let [bus, cpu, waited] = [bus, cpu, waited].map(|it| it / 1e3);
            eprintln!(
                "experts: {} slots, {:.1}% hits; a step takes {:.0} us: {fetched:.1} fetched in \
                 {bus:.0}, {computed:.1} on the CPU in {cpu:.0}, {waited:.0} waiting for it, {:.1} \
                 uploads",
                cache.slots(),
                100.0 * (1.0 - (fetched + computed) / each(cache.choices)),
                each(self.start.elapsed().as_micros() as usize),
                each(cache.uploads),
            );
        }
        (cache.choices, cache.uploads, self.totals) = Default::default();
        (self.steps, self.start) = (1, Instant::now());
    }
}
