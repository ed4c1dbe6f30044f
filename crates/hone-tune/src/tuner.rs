//! A tuning run: survey the kernels, search the largest first, confirm on whole steps, store.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::search::Search;
use crate::stopwatch::{Halt, Stopwatch, median};
use crate::store::Entry;
use crate::{KernelReport, Limits, Parameter, Phase, Report, StepReport, Store, Tunable};

/// Each phase with its claim on the budget.
const PHASES: [(Phase, f64); 3] =
    [(Phase::Decode, 1.0), (Phase::Batch, 0.5), (Phase::Prefill, 1.0)];
/// The share of the budget before the confirmation.
const SEARCH_SHARE: f64 = 0.8;
/// A kernel at this share of the device's limit has nothing left to gain.
const NEAR_LIMIT: f64 = 0.95;
const SURVEY_TIMINGS: usize = 3;
const CONFIRMING_PAIRS: usize = 7;
/// The first pair of steps of a phase may overrun the budget, but must be expected to end by then.
const HARD_LIMIT: Duration = Duration::from_secs(52);

/// A budget that suits a model of this size, and leaves room to end within a minute.
pub fn budget_for(weight_bytes: usize) -> Duration {
    Duration::from_secs_f64((4.0 + 20.0 * weight_bytes as f64 / 1e9).min(40.0))
}

pub struct Progress {
    /// Kernels that were dealt with. After the last comes the confirmation.
    pub done: usize,
    pub total: usize,
    /// Of the budget.
    pub left: Duration,
}

pub struct Tuner<'a, T: ?Sized> {
    pub device: &'a mut T,
    pub store: &'a Store,
    pub budget: Duration,
    /// Runs a whole step of the phase, the same one each time, and tells how long it took. For a
    /// slow model, a prefill step should have only a quarter of the rows of the kernels' trials.
    pub time_step: &'a mut dyn FnMut(&mut T, Phase) -> Option<Duration>,
    pub progress: &'a mut dyn FnMut(Progress),
    pub clock: &'a dyn Fn() -> Instant,
}

/// A kernel's number on the device, and what is known of it.
type Subject = (usize, KernelReport);
/// By that number: the setting that its search began from, with its ratio.
type Starts = HashMap<usize, (Vec<u32>, f64)>;

impl<T: Tunable + ?Sized> Tuner<'_, T> {
    /// Applies the stored settings, and tunes the kernels that have none, if there are any.
    pub fn tune_new(mut self) -> Option<Report> {
        let (stored, mut subjects) = (self.store.settings(self.device), self.subjects());
        subjects.retain(|&(index, _)| {
            stored[index].as_ref().inspect(|setting| self.device.apply(index, setting)).is_none()
        });
        (!subjects.is_empty()).then(|| self.tune(subjects))
    }

    /// Tunes every kernel of a device that still has its defaults.
    pub fn tune_all(mut self) -> Report {
        let subjects = self.subjects();
        self.tune(subjects)
    }

    fn subjects(&self) -> Vec<Subject> {
        let kernels = self.device.kernels().into_iter().map(|kernel| KernelReport {
            setting: kernel.defaults(),
            kernel,
            default_seconds: None,
            ratio: 1.0,
        });
        kernels.enumerate().collect()
    }

    fn tune(&mut self, mut subjects: Vec<Subject>) -> Report {
        let (start, total) = ((self.clock)(), subjects.len());
        let end = start + self.budget;
        self.tell(0, total, end);
        let limits = self.device.measure_limits();
        let mut stopwatch = Stopwatch::new(self.clock, start + self.budget.mul_f64(SEARCH_SHARE));
        let started = self
            .survey(&mut subjects, &mut stopwatch)
            .and_then(|()| self.choose_starts(&mut subjects, &mut stopwatch, limits));
        let starts: Starts =
            subjects.iter().map(|(at, it)| (*at, (it.setting.clone(), it.ratio))).collect();
        let searched =
            started.and_then(|()| self.search(&mut subjects, &mut stopwatch, limits, end));
        let was_busy = searched == Err(Halt::Busy);
        let mut steps = Vec::new();
        for (turn, (phase, _)) in PHASES.into_iter().enumerate() {
            self.tell(total, total, end);
            let mut of_phase: Vec<_> =
                subjects.iter_mut().filter(|it| it.1.kernel.phase == phase).collect();
            let time = end.saturating_duration_since((self.clock)()) / (PHASES.len() - turn) as u32;
            let step = (!was_busy)
                .then(|| self.confirm(phase, &mut of_phase, &starts, time, start))
                .flatten();
            for (index, subject) in &mut of_phase {
                if step.as_ref().is_none_or(|step| step.ratio > 1.0) {
                    (subject.setting, subject.ratio) = (subject.kernel.defaults(), 1.0);
                }
                self.device.apply(*index, &subject.setting);
            }
            steps.extend(step);
        }
        let kernels: Vec<KernelReport> = subjects.into_iter().map(|(_, report)| report).collect();
        let store_error = self.save(&kernels, was_busy).err();
        Report { limits, kernels, steps, elapsed: (self.clock)() - start, was_busy, store_error }
    }

    /// Times each kernel with its defaults.
    fn survey(&mut self, subjects: &mut [Subject], stopwatch: &mut Stopwatch) -> Result<(), Halt> {
        for (index, subject) in subjects {
            let mut best = f64::INFINITY;
            for timing in 0..SURVEY_TIMINGS {
                best = best.min(stopwatch.time(self.device, *index, &subject.setting)?);
                subject.default_seconds = Some(best).filter(|&it| it < HARD_LIMIT.as_secs_f64());
                // A long timing has little noise, but the first may have read weights from disk.
                if best > self.budget.as_secs_f64() / if timing == 0 { 20.0 } else { 200.0 } {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Before any search, since a second starting point gains the most for its time.
    fn choose_starts(
        &mut self,
        subjects: &mut [Subject],
        stopwatch: &mut Stopwatch,
        limits: Limits,
    ) -> Result<(), Halt> {
        let until = (self.clock)() + stopwatch.left();
        claims(subjects, limits).into_iter().rev().try_for_each(|(place, _)| {
            self.improve(&mut subjects[place], stopwatch, until, |it, all| it.try_second_start(all))
        })
    }

    fn search(
        &mut self,
        subjects: &mut [Subject],
        stopwatch: &mut Stopwatch,
        limits: Limits,
        end: Instant,
    ) -> Result<(), Halt> {
        let mut claims = claims(subjects, limits);

        while let Some((place, claim)) = claims.pop() {
            self.tell(subjects.len() - claims.len() - 1, subjects.len(), end);
            // Most searches end early, so each may have twice its part of what is left.
            let later: f64 = claims.iter().map(|(_, claim)| claim).sum();
            let until =
                (self.clock)() + stopwatch.left().mul_f64(2.0 * claim / (2.0 * claim + later));
            self.improve(&mut subjects[place], stopwatch, until, |it, all| it.run(all))?;
        }
        Ok(())
    }

    /// Running out of time keeps what was found.
    fn improve(
        &mut self,
        (kernel, subject): &mut Subject,
        stopwatch: &mut Stopwatch,
        until: Instant,
        run: impl FnOnce(&mut Search<T>, &[Parameter]) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let (device, incumbent, ratio) =
            (&mut *self.device, subject.setting.clone(), subject.ratio);
        let mut search = Search { device, stopwatch, kernel: *kernel, until, incumbent, ratio };
        if run(&mut search, &subject.kernel.parameters) == Err(Halt::Busy) {
            return Err(Halt::Busy);
        }
        (subject.setting, subject.ratio) = (search.incumbent, search.ratio);
        Ok(())
    }

    /// A setting that is faster alone can be slower in a step. So the search's results meet their
    /// starting points on whole steps, and the better then meet the defaults.
    fn confirm(
        &mut self,
        phase: Phase,
        subjects: &mut [&mut Subject],
        starts: &Starts,
        mut time: Duration,
        start: Instant,
    ) -> Option<StepReport> {
        let starting = |(at, _): &Subject| starts[at].0.clone();
        let defaults = |(_, it): &Subject| it.kernel.defaults();
        let has_time_for_both = 4.0 * estimate(subjects) < time.as_secs_f64();
        if has_time_for_both && subjects.iter().any(|it| starting(it) != defaults(it)) {
            time /= 2;
            if self.compare(phase, subjects, starting, time, start).is_some_and(|it| it.ratio > 1.0)
            {
                for (at, it) in subjects.iter_mut().map(|it| &mut **it) {
                    (it.setting, it.ratio) = starts[at].clone();
                }
            }
        }
        self.compare(phase, subjects, defaults, time, start)
    }

    /// Alternates whole steps with the `earlier` and the new settings, for about `time`.
    fn compare(
        &mut self,
        phase: Phase,
        subjects: &[&mut Subject],
        earlier: impl Fn(&Subject) -> Vec<u32>,
        time: Duration,
        start: Instant,
    ) -> Option<StepReport> {
        let (began, estimate) = ((self.clock)(), estimate(subjects));
        let first_pair = if phase == Phase::Prefill { estimate / 2.0 } else { estimate * 2.0 };
        let fits = (began - start).as_secs_f64() + first_pair < HARD_LIMIT.as_secs_f64();
        if !fits || subjects.iter().all(|it| it.1.setting == earlier(it)) {
            return None;
        }
        let (mut defaults, mut ratios) = (Vec::new(), Vec::new());
        for pair in 1..=CONFIRMING_PAIRS {
            let mut seconds = [0.0; 2];
            // The tuned step goes first at first, so a cold start cannot count in its favour.
            for is_tuned in [pair % 2 == 1, pair % 2 == 0] {
                for it in subjects {
                    let setting = if is_tuned { it.1.setting.clone() } else { earlier(it) };
                    self.device.apply(it.0, &setting);
                }
                seconds[usize::from(is_tuned)] =
                    (self.time_step)(self.device, phase)?.as_secs_f64();
            }
            defaults.push(seconds[0]);
            ratios.push(seconds[1] / seconds[0]);
            if ((self.clock)() - began).mul_f64((pair + 1) as f64 / pair as f64) > time {
                break;
            }
        }
        Some(StepReport { phase, default_seconds: median(&defaults), ratio: median(&ratios) })
    }

    /// Stores a setting for every kernel, searched or not, so that the next start tunes nothing.
    /// A search that was put off leaves earlier results alone.
    fn save(&self, kernels: &[KernelReport], was_busy: bool) -> std::io::Result<()> {
        let identity = self.device.identity();
        let earlier = self.store.read(&identity);
        let has_result = |it: &KernelReport| {
            earlier.get(&it.kernel.name).is_some_and(|entry| entry.setting(&it.kernel).is_some())
        };
        let results = kernels.iter().filter(|it| !(was_busy && has_result(it)));
        let entry = |it: &KernelReport| Entry::new(&it.kernel, &it.setting, was_busy);
        self.store.add(&identity, results.map(|it| (it.kernel.name.clone(), entry(it))).collect())
    }

    fn tell(&mut self, done: usize, total: usize, end: Instant) {
        let left = end.saturating_duration_since((self.clock)());
        (self.progress)(Progress { done, total, left });
    }
}

/// The places of the kernels worth searching, each with its weighted share of a step, largest last.
fn claims(subjects: &[Subject], limits: Limits) -> Vec<(usize, f64)> {
    let mut claims = Vec::new();
    for (phase, weight) in PHASES {
        let of_phase = subjects.iter().map(|it| &it.1).enumerate();
        let of_phase = of_phase.filter(|(_, it)| it.kernel.phase == phase);
        let total: f64 = of_phase.clone().map(|(_, it)| step_seconds(it)).sum();
        // Far beyond the limit, the kernel's data stayed in a cache and the limit says nothing.
        let can_gain = |it: &KernelReport| {
            it.share_of_limit(limits).is_some_and(|share| !(NEAR_LIMIT..1.1).contains(&share))
        };
        let open = of_phase.filter(|(_, it)| can_gain(it) && step_seconds(it) > 0.0);
        claims.extend(open.map(|(place, it)| (place, weight * step_seconds(it) / total)));
    }
    claims.sort_by(|a, b| a.1.total_cmp(&b.1));
    claims
}

fn estimate(subjects: &[&mut Subject]) -> f64 {
    subjects.iter().map(|it| step_seconds(&it.1)).sum()
}

fn step_seconds(report: &KernelReport) -> f64 {
    report.default_seconds.unwrap_or(0.0) * report.kernel.calls as f64
}
