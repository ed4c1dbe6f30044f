//! Sharing a step's misses between the bus and the CPU, by the time that each has taken lately.

/// What is left of a measurement after another step.
const DECAY: f64 = 0.9;
/// As if so many more experts had taken no time, so that a side which gets none is tried again.
const OPTIMISM: f64 = 0.1;

/// What has happened since the last look.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub experts: usize,
    pub nanoseconds: usize,
}

/// The experts and the nanoseconds of the bus, and of the CPU.
#[derive(Default)]
pub struct Balance([[f64; 2]; 2]);

impl Balance {
    /// Returns the share with which both would end together.
    pub fn bus_share_after(&mut self, bus: Work, cpu: Work) -> f32 {
        for ([experts, nanoseconds], work) in self.0.iter_mut().zip([bus, cpu]) {
            *experts = DECAY * *experts + work.experts as f64;
            *nanoseconds = DECAY * *nanoseconds + work.nanoseconds as f64;
        }
        let [bus, cpu] = self.0.map(|[experts, time]| time.max(1.0) / (experts + OPTIMISM));
        (cpu / (bus + cpu)) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::{Balance, Work};

    /// The mean time of a layer with four misses, which are shared as `place_experts` does.
    fn run(balance: &mut Balance, [bus, cpu]: [usize; 2]) -> f64 {
        let (mut share, mut total) = (0.5, 0);
        for _ in 0..1000 {
            let fetched = ((5.0 * share) as usize).min(4);
            let work = |experts, each| Work { experts, nanoseconds: experts * each * 1000 };
            let (bus, cpu) = (work(40 * fetched, bus), work(40 * (4 - fetched), cpu));
            total += bus.nanoseconds.max(cpu.nanoseconds);
            share = balance.bus_share_after(bus, cpu);
        }
        total as f64 / 40e6
    }

    #[test]
    fn it_finds_the_best_share_and_follows_changes() {
        let mut balance = Balance::default();
        for (times, best) in [([40, 40], 80), ([300, 40], 160), ([40, 110], 120), ([30, 30], 60)] {
            let mean = run(&mut balance, times);
            assert!(mean < 1.1 * f64::from(best), "{times:?}: {mean}");
        }
    }
}
