//! Running the tuner on a loaded model, with progress.

use std::time::{Duration, Instant};

use hone_catalog::Share;
use hone_tune::{Progress, Report, Store, Tuner, budget_for};

use super::Plan;
use super::check::{Caution, Effort};
use super::devices::{Opened, TunableDevice};
use super::gains::Gains;
use super::trial::Trial;
use crate::printer::{ProgressLine, note, seconds};

type Subject = dyn TunableDevice;
pub type Watch<'a> = &'a mut dyn FnMut(&Progress);

pub fn store() -> Store {
    Store::new(hone_catalog::home().join("tuning"))
}

/// Within `time` at most. For each device that was searched, its description and its report.
pub fn tune(
    plan: &Plan,
    parts: &mut [Opened],
    effort: Effort,
    time: Duration,
    watch: Watch,
) -> Vec<(String, Report)> {
    let devices = plan.layout.working_shares().count() as u32;
    let budget = budget_for(plan.graph.weight_bytes()).min(time) / devices;
    let is_tuned =
        |share: &Share| share.works() && plan.record.caution(&share.room) == Caution::Tuned;
    let tune = |(share, part): (&Share, &mut Opened)| {
        let report = with_tuner(plan, &mut *part.device, budget, watch, |tuner| match effort {
            Effort::New => tuner.tune_new(),
            Effort::Again => Some(tuner.tune_all()),
        })?;
        summarise(plan, &report);
        Some((format!("{} ({})", share.room, part.chip), report))
    };
    plan.layout
        .shares
        .iter()
        .zip(parts)
        .filter(|(share, _)| is_tuned(share))
        .filter_map(tune)
        .collect()
}

fn with_tuner<R>(
    plan: &Plan,
    device: &mut Subject,
    budget: Duration,
    watch: Watch,
    run: impl FnOnce(Tuner<Subject>) -> R,
) -> R {
    let graph = device.graph().clone();
    let (mut trial, mut line) = (Trial::new(&graph, plan.format), ProgressLine::default());
    let result = run(Tuner {
        device,
        store: &store(),
        budget,
        time_step: &mut |device, phase| trial.time(device, phase).ok(),
        progress: &mut |progress| {
            watch(&progress);
            let Progress { done, total, left } = progress;
            let left = left.as_secs() + 1;
            line.show(|| {
                format!("Tuning {}: {done} of {total} kernels, about {left} s left", plan.id)
            });
        },
        clock: &Instant::now,
    });
    trial.release(device);
    result
}

fn summarise(plan: &Plan, report: &Report) {
    // A home that cannot be written is reported below.
    let _ = Gains::of(report).write(&plan.id);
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
            hone_catalog::home().display()
        );
    }
}
