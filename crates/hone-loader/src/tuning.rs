//! Running the tuner on a loaded model, with progress.

use std::time::{Duration, Instant};

use hone_devices::{OpenDevice, TunableDevice};
use hone_messages::{ProgressLine, note, seconds};
use hone_placement::{Backend, DeviceShare};
use hone_tune::{Phase, Progress, Report, Store, Tuner, budget_for};

use crate::self_check::record::Fallback;
use crate::step_timer::StepTimer;
use crate::{Plan, TuningGains};

/// Its defaults are near the best, and its few large kernels are searched first.
const CUDA_BUDGET: Duration = Duration::from_secs(17);

type Subject = dyn TunableDevice;
pub type OnProgress<'a> = &'a mut dyn FnMut(&Progress);

#[derive(Clone, Copy, PartialEq)]
pub enum CheckScope {
    /// Only what is not stored, within about a minute.
    New,
    /// Every kernel and device again, and the cache formats however long those take.
    Again,
}

pub fn store() -> Store {
    Store::new(hone_store::home().join("tuning"))
}

/// Within `time` at most. For each device that was searched, its description and its report.
pub fn tune(
    plan: &Plan,
    parts: &mut [OpenDevice],
    scope: CheckScope,
    time: Duration,
    watch: OnProgress,
) -> Vec<(String, Report)> {
    let devices = plan.layout.active_shares().count() as u32;
    let is_all_cuda = plan.layout.active_shares().all(|it| it.device.backend == Backend::Cuda);
    let time = if is_all_cuda { time.min(CUDA_BUDGET) } else { time };
    let budget = budget_for(plan.graph.weight_bytes()).min(time) / devices;
    let is_tuned = |share: &DeviceShare| {
        share.is_active() && plan.record.fallback(&share.device) == Fallback::Tuned
    };
    let tune = |(share, part): (&DeviceShare, &mut OpenDevice)| {
        let graph = part.device.graph().clone();
        let mut timer = StepTimer::new(&graph, plan.format);
        let time_step = &mut |device: &mut Subject, phase| timer.time(device, phase).ok();
        let report = run_tuner(&plan.id, &mut *part.device, scope, budget, time_step, watch);
        timer.release(&mut *part.device);
        let report = report?;
        Some((format!("{} ({})", share.device, part.chip), report))
    };
    plan.layout
        .shares
        .iter()
        .zip(parts)
        .filter(|(share, _)| is_tuned(share))
        .filter_map(tune)
        .collect()
}

/// `None` if nothing was left to tune.
pub fn run_tuner(
    id: &str,
    device: &mut Subject,
    scope: CheckScope,
    budget: Duration,
    time_step: &mut dyn FnMut(&mut Subject, Phase) -> Option<Duration>,
    watch: OnProgress,
) -> Option<Report> {
    let mut line = ProgressLine::default();
    let tuner = Tuner {
        device,
        store: &store(),
        budget,
        time_step,
        progress: &mut |progress| {
            watch(&progress);
            let Progress { done, total, left } = progress;
            let left = left.as_secs() + 1;
            line.show(|| format!("Tuning {id}: {done} of {total} kernels, about {left} s left"));
        },
        clock: &Instant::now,
    };
    let report = match scope {
        CheckScope::New => tuner.tune_new(),
        CheckScope::Again => Some(tuner.tune_all()),
    };
    drop(line);
    report.inspect(|report| summarise(id, report))
}

fn summarise(id: &str, report: &Report) {
    // A home that cannot be written is reported below.
    let _ = TuningGains::of(report).write(id);
    if report.was_busy {
        note!("warning: other programs disturbed the timings, so nothing was tuned");
        note!("hint: run `hone tune` when the machine is quiet");
    } else {
        note!(
            "Tuned {} kernels in {}",
            report.kernels.len(),
            seconds(report.elapsed.as_secs_f64())
        );
    }
    if let Some(error) = &report.store_error {
        note!(
            "warning: the tuning results cannot be stored in {}: {error}",
            hone_store::home().display()
        );
    }
}
