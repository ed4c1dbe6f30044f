//! What `/metrics` reports, in Prometheus's text format.

use hone_engine::Stats;

use crate::counters::{FIRST_TOKEN_BUCKETS, Totals};
use crate::supervisor::Supervisor;
use crate::worker_handle::Worker;

struct Model<'a> {
    label: String,
    totals: &'a Totals,
    process: Option<&'a Worker>,
    stats: Stats,
    /// Jobs that the engine has not started.
    waiting: usize,
}

type Metric = (&'static str, &'static str, fn(&Model) -> f64);

/// Names that end in `_total` are counters, and the others gauges.
const METRICS: [Metric; 19] = [
    ("requests_waiting", "Requests that wait for a model or for room", |it| it.waiting as f64),
    ("requests_running", "Requests that share steps", |it| it.stats.running as f64),
    ("requests_finished_total", "Replies that ended", |it| it.totals.finished as f64),
    ("requests_cancelled_total", "Requests whose client left", |it| it.totals.cancelled as f64),
    ("requests_failed_total", "Requests that got an error", |it| it.totals.failed as f64),
    ("preemptions_total", "Requests put back to make room", |it| it.totals.preemptions as f64),
    ("prompt_tokens_total", "Prompt tokens, cached or not", |it| it.totals.prompt_tokens as f64),
    ("cached_tokens_total", "Prompt tokens from the cache", |it| it.totals.cached_tokens as f64),
    ("generated_tokens_total", "Reply tokens", |it| it.totals.generated_tokens as f64),
    ("prefill_seconds_total", "Time spent on prompts", |it| it.totals.prefill_seconds),
    ("decode_seconds_total", "Time spent on replies", |it| it.totals.decode_seconds),
    ("draft_tokens_total", "Tokens drafted", |it| it.totals.drafted_tokens as f64),
    ("draft_tokens_accepted_total", "Drafts that were right", |it| {
        it.totals.accepted_drafts as f64
    }),
    ("model_loads_total", "Loads begun", |it| it.totals.loads as f64),
    ("model_loaded", "Whether the model has a process", |it| f64::from(it.process.is_some())),
    ("memory_bytes", "Its resident memory", |it| {
        it.process.map_or(0, Worker::resident_bytes) as f64
    }),
    ("context_bytes", "Pages, recurrent states and snapshots", |it| it.stats.context_bytes as f64),
    ("cache_idle_pages", "Pages kept for later prompts", |it| it.stats.idle_pages as f64),
    ("cache_snapshots", "Snapshots in memory", |it| it.stats.snapshots as f64),
];

pub fn render(supervisor: &Supervisor, ids: &[String]) -> String {
    let unused = Totals::default();
    let model = |id: &String| {
        let process = supervisor.processes.get(id);
        let stats = process.map(|it| it.stats).unwrap_or_default();
        let pending = supervisor.pending.iter().filter(|it| it.offer.setup.id == *id).count();
        let waiting = pending + process.map_or(0, |it| it.jobs.len().saturating_sub(stats.running));
        let escaped = id.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let totals = supervisor.totals.get(id).unwrap_or(&unused);
        Model { label: format!("model=\"{escaped}\""), totals, process, stats, waiting }
    };
    let models: Vec<Model> = ids.iter().map(model).collect();
    let mut text = String::new();
    for (name, help, value) in METRICS {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP hone_{name} {help}.\n# TYPE hone_{name} {kind}\n");
        text.extend(models.iter().map(|it| format!("hone_{name}{{{}}} {}\n", it.label, value(it))));
    }
    let name = "hone_time_to_first_token_seconds";
    text += &format!("# HELP {name} From arrival, loading included.\n# TYPE {name} histogram\n");
    for Model { label, totals, .. } in &models {
        for (bound, count) in FIRST_TOKEN_BUCKETS.iter().zip(totals.first_tokens) {
            let bound = bound.to_string().replace("inf", "+Inf");
            text += &format!("{name}_bucket{{{label},le=\"{bound}\"}} {count}\n");
        }
        let [.., count] = totals.first_tokens;
        text += &format!("{name}_sum{{{label}}} {}\n", totals.first_token_seconds);
        text += &format!("{name}_count{{{label}}} {count}\n");
    }
    text
}
