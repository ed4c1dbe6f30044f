//! Timing work at the GPU's full clock, and measuring its limits.

use std::time::{Duration, Instant};

use hone_gpu::Result;
use hone_tune::Limits;

use crate::adapter::Adapter;
use crate::chip::Chip;
use crate::dispatcher::{Group, Handle};
use crate::kernel_cache::Program;
use crate::launch::{Launch, words};
use crate::recorder::Recorder;
use crate::shaders::Variant;

/// A timing repeats its work for about this long, beside which a submission's own cost is small.
const TIMING: Duration = Duration::from_millis(3);
const MOST_PASSES: u32 = 256;
/// A driver raises the clock once the GPU has been busy for at most about this long.
const WARM_UP: Duration = Duration::from_millis(400);
/// A probe that takes this many times its best time shows a lowered clock.
const SLOWED: f64 = 1.2;

impl Adapter {
    /// Takes under a second, and needs no model.
    pub fn measure_limits(&self) -> Result<Limits> {
        Ok(Limits {
            bytes_per_second: self.copy_rate()?,
            operations_per_second: self.multiply_rate()?,
        })
    }

    /// What a dispatch costs that does next to nothing: on the device, and to record.
    pub fn measure_dispatch(&self) -> Result<[Duration; 2]> {
        const DISPATCHES: u32 = 960;
        let launch = Variant::of("fill").launch([1; 3], words![None::<usize>, 0_usize, 1_usize]);
        self.time_alone(launch.clone(), 1)?;
        self.warm_up()?;
        let start = Instant::now();
        let running = self.time_alone(launch, DISPATCHES)?;
        Ok([running, start.elapsed() - running].map(|time| time / DISPATCHES))
    }

    /// The time of one pass of what `record` records, after another to fill the caches.
    pub(crate) fn time_passes<'a>(
        &self,
        recorder: impl Fn() -> Recorder<'a>,
        record: impl Fn(&mut Recorder) -> Result<()>,
    ) -> Result<Duration> {
        let time = |passes: u32| {
            let mut recorder = recorder().holding_back();
            (0..passes).try_for_each(|_| record(&mut recorder))?;
            Ok(recorder.time()? / passes)
        };
        self.warm_up()?;
        let passes = TIMING.div_duration_f64(time(1)?).ceil() as u32;
        time(passes.clamp(1, MOST_PASSES))
    }

    /// Keeps the GPU busy until it runs at its best pace. Drivers lower the clock of one that
    /// mostly waits, as it does between timings, and an H100 then takes five times as long.
    fn warm_up(&self) -> Result<()> {
        if self.chip.is_frugal {
            return Ok(());
        }
        let mut probe = self.clock_probe.lock();
        let (rounds, best) = match *probe {
            Some(known) => known,
            None => (self.rounds_that_last(TIMING / 2)?, Duration::ZERO),
        };
        let (start, mut time) = (Instant::now(), self.time_peak(rounds, 1)?);
        while time > best.mul_f64(SLOWED) && start.elapsed() < WARM_UP {
            time = self.time_peak(rounds, 16)?;
        }
        // A pace that warming up no longer reaches, as on a hot laptop, is forgotten.
        *probe = Some((rounds, if time > best.mul_f64(SLOWED) { time } else { time.min(best) }));
        Ok(())
    }

    fn copy_rate(&self) -> Result<f64> {
        const WORKGROUP_WORDS: usize = 4096;
        let most = (self.chip.workgroups << 20).max(64 << 20).min(self.chip.binding_bytes / 2);
        let workgroups = ((self.context.free_memory() / 4).min(most) / 4 / WORKGROUP_WORDS).max(1);
        let words = workgroups * WORKGROUP_WORDS;
        let launch = Variant::of("peak_bandwidth").launch([workgroups, 1, 1], words![words]);
        let (program, common) = self.alone(launch, 2 * words)?;
        let copy = |recorder: &mut Recorder| recorder.dispatch(&program[0], &common, None);
        let time = self.time_passes(|| Recorder::for_copies(&self.context), copy)?;
        Ok(8.0 * words as f64 / time.as_secs_f64())
    }

    fn multiply_rate(&self) -> Result<f64> {
        let chip = self.peak_chip();
        let each_round =
            if chip.matrix > 0 { 64 * chip.matrix.pow(3) } else { 64 * chip.tile_threads() };
        self.warm_up()?;
        let rounds = self.rounds_that_last(2 * TIMING)?;
        let time = self.time_peak(rounds, 1)?.min(self.time_peak(rounds, 1)?);
        Ok((self.peak_workgroups() * rounds * each_round) as f64 / time.as_secs_f64())
    }

    fn rounds_that_last(&self, least: Duration) -> Result<usize> {
        let mut rounds = 16;
        while rounds < 1 << 18 && self.time_peak(rounds, 1)?.min(self.time_peak(rounds, 1)?) < least
        {
            rounds *= 4;
        }
        Ok(rounds)
    }

    /// With the most features for which the driver compiles the peak kernel.
    fn peak_chip(&self) -> Chip {
        let compiles = |chip: &Chip| self.kernels.pipeline(&chip.peak_kernel()).is_ok();
        self.chip.fallbacks().into_iter().find(compiles).unwrap_or(self.chip)
    }

    fn peak_workgroups(&self) -> usize {
        4 * self.chip.workgroups
    }

    /// The time of each of `count` launches.
    fn time_peak(&self, rounds: usize, count: u32) -> Result<Duration> {
        let grid = [self.peak_workgroups(), 1, 1];
        let launch = self.peak_chip().peak_kernel().launch(grid, words![rounds, 0_usize]);
        Ok(self.time_alone(launch, count)? / count)
    }

    /// Of a kernel that needs no more than a little scratch.
    fn time_alone(&self, launch: Launch, count: u32) -> Result<Duration> {
        let (program, common) = self.alone(launch, 1024)?;
        let mut recorder = Recorder::for_copies(&self.context).holding_back();
        (0..count).try_for_each(|_| recorder.dispatch(&program[0], &common, None))?;
        recorder.time()
    }

    /// A launch without a model, and its scratch of so many words.
    fn alone(&self, launch: Launch, words: usize) -> Result<(Program, Handle)> {
        let [tables, scratch] =
            [1024, words].map(|it| self.context.buffer("measuring the GPU", it));
        let (tables, scratch, program) = (tables?, scratch?, self.kernels.program(vec![launch])?);
        Ok((program, self.context.bind(Group::Common, &[&tables, &scratch, &scratch])?))
    }
}
