//! A model's totals of requests, tokens and time, which outlive its process.

use std::time::Instant;

use hone_chat::Event;
use hone_engine::Stats;

pub const FIRST_TOKEN_BUCKETS: [f64; 8] = [0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, f64::INFINITY];

#[derive(Default)]
pub struct Totals {
    pub loads: u64,
    pub cancelled: u64,
    pub failed: u64,
    pub finished: u64,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub generated_tokens: usize,
    pub prefill_seconds: f64,
    pub decode_seconds: f64,
    pub first_token_seconds: f64,
    /// How many took at most each bucket's time.
    pub first_tokens: [u64; FIRST_TOKEN_BUCKETS.len()],
    pub drafted_tokens: usize,
    pub accepted_drafts: usize,
    pub preemptions: u64,
}

impl Totals {
    /// Takes `arrival` with a reply's first token.
    pub fn add(&mut self, event: &Event, arrival: &mut Option<Instant>) {
        match event {
            Event::Started { .. } => return,
            Event::Failed(_) => return self.failed += 1,
            Event::Done(summary) => {
                self.finished += 1;
                self.prompt_tokens += summary.prompt_tokens;
                self.cached_tokens += summary.cached_tokens;
                self.generated_tokens += summary.generated_tokens;
                self.prefill_seconds += summary.prefill_time.as_secs_f64();
                self.decode_seconds += summary.decode_time.as_secs_f64();
            }
            _ => {}
        }
        if let Some(seconds) = arrival.take().map(|it| it.elapsed().as_secs_f64()) {
            self.first_token_seconds += seconds;
            for (count, bound) in self.first_tokens.iter_mut().zip(FIRST_TOKEN_BUCKETS) {
                *count += u64::from(seconds <= bound);
            }
        }
    }

    pub fn add_progress(&mut self, before: &Stats, now: &Stats) {
        self.drafted_tokens += now.drafted_tokens - before.drafted_tokens;
        self.accepted_drafts += now.accepted_drafts - before.accepted_drafts;
        self.preemptions += now.preemptions - before.preemptions;
    }
}
