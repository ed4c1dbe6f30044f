//! A workload's figures on one server, and their table.

use std::io::{self, Write};

use hone_messages::{Size, printer, seconds};
use serde::Serialize;

use super::endpoint::{Endpoint, RequestTiming};
use super::server_memory::Usage;
use super::tasks::Attempt;
use super::workloads::Workload;

#[derive(Serialize)]
pub struct Outcome {
    pub workload: Workload,
    pub url: String,
    pub model: String,
    seconds: f64,
    median_first_token_seconds: f64,
    worst_first_token_seconds: f64,
    /// As one agent sees it, after its first token.
    decode_tok_s: Option<f64>,
    prompt_tokens: usize,
    generated_tokens: usize,
    cached_share: Option<f64>,
    peak_memory_bytes: Option<usize>,
    /// The peak less the weights if those are known, or else less the memory before the workload.
    memory_per_agent_bytes: Option<usize>,
    requests: Vec<RequestTiming>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tasks: Vec<Attempt>,
}

/// One workload on one server.
pub struct Run {
    pub requests: Vec<RequestTiming>,
    pub tasks: Vec<Attempt>,
    pub seconds: f64,
    pub agents: usize,
}

pub struct Figure {
    pub title: &'static str,
    pub of: fn(&Outcome) -> Option<f64>,
    pub show: fn(f64) -> String,
    pub is_plotted: bool,
}

pub const FIGURES: [Figure; 13] = {
    const fn figure(
        title: &'static str,
        is_plotted: bool,
        show: fn(f64) -> String,
        of: fn(&Outcome) -> Option<f64>,
    ) -> Figure {
        Figure { title, of, show, is_plotted }
    }
    let rate = |rate| format!("{rate:.1} tok/s");
    let percent = |share| format!("{:.1}%", 100.0 * share);
    let size = |bytes| Size(bytes as usize).to_string();
    let count = |count| format!("{count:.0}");
    [
        figure("Tasks", false, count, |it| it.over_tasks(|_| 1)),
        figure("Tasks solved", true, count, |it| it.over_tasks(|task| task.solved.into())),
        figure("Valid calls", false, count, |it| it.over_tasks(|task| task.valid_calls)),
        figure("Invalid calls", false, count, |it| it.over_tasks(|task| task.invalid_calls)),
        figure("Whole task", true, seconds, |it| Some(it.seconds)),
        figure("First token, median", true, seconds, |it| Some(it.median_first_token_seconds)),
        figure("First token, worst", false, seconds, |it| Some(it.worst_first_token_seconds)),
        figure("Decode", true, rate, |it| it.decode_tok_s),
        figure("Cached share", true, percent, |it| it.cached_share),
        figure("Memory per agent", true, size, |it| Some(it.memory_per_agent_bytes? as f64)),
        figure("Peak memory", false, size, |it| Some(it.peak_memory_bytes? as f64)),
        figure("Prompt tokens", false, count, |it| Some(it.prompt_tokens as f64)),
        figure("Generated tokens", false, count, |it| Some(it.generated_tokens as f64)),
    ]
};

impl Outcome {
    pub fn new(
        workload: Workload,
        endpoint: &Endpoint,
        Run { requests, tasks, seconds, agents }: Run,
        usage: Option<Usage>,
        weights: Option<usize>,
    ) -> Self {
        let mut waits = Vec::from_iter(requests.iter().map(|it| it.first_token_seconds));
        waits.sort_by(f64::total_cmp);
        // A reply that came in one piece says nothing of its speed.
        let streamed = requests.iter().filter(|it| it.seconds > it.first_token_seconds);
        let decoded: usize = streamed.clone().map(|it| it.generated_tokens.saturating_sub(1)).sum();
        let decoding: f64 = streamed.map(|it| it.seconds - it.first_token_seconds).sum();
        let prompt_tokens: usize = requests.iter().map(|it| it.prompt_tokens).sum();
        let cached = requests.iter().filter_map(|it| it.cached_tokens).reduce(|a, b| a + b);
        let for_context = usage.map(|it| it.peak.saturating_sub(weights.unwrap_or(it.before)));
        Self {
            workload,
            url: endpoint.url.clone(),
            model: endpoint.model.clone(),
            seconds,
            median_first_token_seconds: waits[waits.len() / 2]
                .midpoint(waits[(waits.len() - 1) / 2]),
            worst_first_token_seconds: waits[waits.len() - 1],
            decode_tok_s: (decoded > 0).then(|| decoded as f64 / decoding),
            prompt_tokens,
            generated_tokens: requests.iter().map(|it| it.generated_tokens).sum(),
            cached_share: cached.map(|cached| cached as f64 / prompt_tokens.max(1) as f64),
            peak_memory_bytes: usage.map(|it| it.peak),
            memory_per_agent_bytes: for_context.map(|bytes| bytes / agents),
            requests,
            tasks,
        }
    }

    fn over_tasks(&self, count: fn(&Attempt) -> usize) -> Option<f64> {
        self.tasks.iter().map(|it| count(it) as f64).reduce(|a, b| a + b)
    }
}

/// Each of `workloads` has an outcome for each server.
pub fn print(workloads: &[&[Outcome]]) -> io::Result<()> {
    for (letter, it) in ('A'..).zip(workloads[0]) {
        writeln!(io::stdout(), "{letter}: {} at {}", it.model, it.url)?;
    }
    writeln!(io::stdout())?;
    let mut rows = Vec::new();
    for outcomes in workloads {
        for figure in &FIGURES {
            let [a, b] = [0, 1].map(|server| outcomes.get(server).and_then(figure.of));
            let ratio = a.zip(b).map(|(a, b)| a / b).filter(|it| it.is_finite());
            let [a_text, b_text] = [a, b].map(|it| it.map(figure.show).unwrap_or_default());
            let ratio = ratio.map(|it| format!("{it:.2}")).unwrap_or_default();
            let workload = outcomes[0].workload.to_string();
            rows.extend(a.or(b).map(|_| [workload, figure.title.into(), a_text, b_text, ratio]));
        }
    }
    let [b, ratio] = if workloads[0].len() > 1 { [">B", ">A / B"] } else { ["", ""] };
    printer::table(["WORKLOAD", "FIGURE", ">A", b, ratio], rows)
}
