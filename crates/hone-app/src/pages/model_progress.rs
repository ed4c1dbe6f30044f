//! A model on its way to use, as both Discover and Models show it.

use std::time::Duration;

use hone_host::WorkerStatus;
use hone_loader::TuningGains;
use hone_store::Progress;
use maud::{Markup, html};

use crate::requests::{Action, link};
use crate::tasks::{Task, share};
use crate::widgets::{self, progress};
use crate::{format, icons};

/// A rate means little before this.
const SETTLING_SECONDS: f64 = 1.0;

pub fn task(name: &str, task: &Task, loaded: &[WorkerStatus]) -> Markup {
    let name = || name.to_owned();
    let (again, dismiss) = (Action::Get { name: name() }, Action::Dismiss { name: name() });
    html! {
        div.task.row.wraps {
            @match task {
                Task::Fetching { progress: now, started, .. } => {
                    (progress(&stage(now), &amount(now, Some(started.elapsed())), share(now)))
                    button data-action=(Action::Pause { name: name() }) { (icons::PAUSE) "Pause" }
                }
                Task::Paused(now) => {
                    (progress("Paused", &amount(now, None), share(now).or(Some(0.0))))
                    button.primary data-action=(again) { (icons::PLAY) "Resume" }
                    button data-action=(dismiss) { "Discard" }
                }
                Task::Foreign(now) => (progress("Downloading in another program", &amount(now, None), share(now))),
                Task::Loading(id) => {
                    @let status = loaded.iter().find(|it| it.offer.setup.id == *id);
                    (status.and_then(widgets::loading).unwrap_or_else(|| progress("Loading", "", None)))
                }
                Task::Failed(error) => {
                    div role="alert" { (widgets::callout("bad", widgets::cause(error))) }
                    button data-action=(again) { "Try again" }
                    button data-action=(dismiss) { "Dismiss" }
                }
            }
        }
    }
}

fn stage(progress: &Progress) -> String {
    match progress.waiting_seconds {
        Some(left) => format!("The hub asks for a wait of {left} s"),
        None if progress.checking => "Checking a file that is already here".into(),
        None => "Downloading".into(),
    }
}

fn amount(progress: &Progress, elapsed: Option<Duration>) -> String {
    let &Progress { done, total, resumed, .. } = progress;
    if total == 0 {
        return String::new();
    }
    let mut text = format!("{} of {}", format::size(done as usize), format::size(total as usize));
    let seconds = elapsed.map(|it| it.as_secs_f64()).filter(|&it| it > SETTLING_SECONDS);
    let rate = seconds.map(|seconds| done.saturating_sub(resumed) as f64 / seconds);
    if let Some(rate) = rate.filter(|&rate| rate > 1e3) {
        let left = format::time(Duration::from_secs_f64(total.saturating_sub(done) as f64 / rate));
        text += &format!(" · {}/s · {left} left", format::size(rate as usize));
    }
    text
}

/// What tuning gained, and a note on that.
pub fn gains(id: &str) -> Option<(Markup, String)> {
    let gains = TuningGains::read(id)?;
    if gains.was_busy {
        return Some((html! { "Put off" }, "the machine was busy, so a later load tunes".into()));
    }
    let phases = [("writing", gains.decode), ("reading", gains.prefill), ("batches", gains.batch)];
    let gained =
        phases.into_iter().filter_map(|(phase, gain)| Some((phase, 100.0 * (gain? - 1.0))));
    let mut gained: Vec<_> = gained.filter(|it| it.1 >= 0.5).collect();
    gained.sort_by(|a, b| b.1.total_cmp(&a.1));
    let texts: Vec<_> = gained.iter().map(|(phase, gain)| format!("+{gain:.0}% {phase}")).collect();
    Some(match texts.split_first() {
        Some((best, others)) => (html! { span.gain { (best) } }, others.join(", ")),
        None => (html! { "No change" }, "the defaults were fastest".into()),
    })
}

pub fn next_steps(id: &str) -> Markup {
    html! {
        a.button href=(link("chat", "model", id)) { (icons::CHAT) "Chat" }
        a.button.primary href=(link("connections", "model", id)) { (icons::PLUG) "Connect" }
    }
}
