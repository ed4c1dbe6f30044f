//! How many rows each sequence gets in a step, from the times of earlier steps. Plain data in and
//! out: it knows no device and no clock.

use std::collections::HashMap;
use std::time::Duration;

/// The seconds that a step should take while someone waits for its tokens.
const SHORT_STEP: f64 = 0.25;
/// The same while there are only prompts. It is how long an arrival or a cancellation may wait.
const LONG_STEP: f64 = 2.0;
/// Fewer rows waste too much on reading the weights, so a long step has at least these.
const LEAST_LONG_ROWS: usize = 128;
/// A long step may grow to this where it must fetch weights, and to the second before any is timed.
const FETCHING_STEPS: (f64, f64) = (60.0, 8.0);
/// The rows of a short step before any was timed.
const FIRST_SHORT_ROWS: usize = 8;
/// The least depth at which attention may cost as much as the rest of a row.
const ATTENTION_DEPTH: f64 = 2048.0;
/// The oldest prompt goes first in one of this many steps, so short ones cannot starve it.
const FAIRNESS_INTERVAL: u64 = 4;
/// What a draft row is taken to add to a step, as a share of it, until that is measured.
const DRAFT_COST: f64 = 0.1;
/// Drafts must promise this much more speed, to pay for wrong estimates.
const DRAFT_MARGIN: f64 = 1.05;

/// What a step held.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepLoad {
    /// Sequences that decode.
    pub streams: usize,
    pub drafts: usize,
    pub prefill_rows: usize,
    /// The sum of the prefill rows' positions.
    pub positions: usize,
}

/// The part of a prompt that is still to be read.
#[derive(Clone, Copy, Debug)]
pub struct PendingPrompt {
    pub position: usize,
    pub rows: usize,
}

/// The rows that a device offers to prompts.
#[derive(Clone, Copy, Debug)]
pub struct StepSize {
    pub most: usize,
    /// See [`hone_graph::Device::efficient_rows`].
    pub efficient: usize,
}

#[derive(Default)]
pub struct StepBudget {
    /// By number of streams, the seconds of a step with neither drafts nor prefill.
    plain: HashMap<usize, f64>,
    /// By the magnitudes of streams and drafts, the share that each draft adds to such a step.
    draft_costs: HashMap<(u32, u32), f64>,
    /// By number of streams, the share that a round of drafting on the device adds to it.
    round_costs: HashMap<usize, f64>,
    /// The seconds of a prefill row, and the depth at which that was measured.
    row: Option<(f64, usize)>,
    prefill_steps: u64,
    pub steps: usize,
}

impl StepBudget {
    /// Shares a step's rows among `prompts`, which are in order of arrival.
    pub fn share(&self, prompts: &[PendingPrompt], streams: usize, size: StepSize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..prompts.len()).collect();
        if self.prefill_steps % FAIRNESS_INTERVAL != FAIRNESS_INTERVAL - 1 {
            order.sort_by_key(|&index| prompts[index].rows);
        }
        let short_step = self.plain.get(&streams).map_or(SHORT_STEP, |it| SHORT_STEP.max(2.0 * it));
        let mut shares = vec![0; prompts.len()];
        let longest = if self.row.is_some() { FETCHING_STEPS.0 } else { FETCHING_STEPS.1 };
        let (mut spent, mut taken) = (0.0, 0);
        for index in order {
            let prompt = prompts[index];
            let row = self.row_seconds(prompt.position, streams);
            let fitting = |step: f64| ((step - spent) / row) as usize;
            let efficient = size.efficient.saturating_sub(taken).min(fitting(longest));
            let long = fitting(LONG_STEP).max(efficient);
            let share = if streams > 0 {
                fitting(short_step).max(usize::from(spent == 0.0))
            } else if spent == 0.0 {
                // Equal chunks leave no small, slow one at the end.
                let chunk = long.max(LEAST_LONG_ROWS);
                let chunks = ((prompt.rows + chunk / 2) / chunk).max(1);
                prompt.rows.div_ceil(chunks).next_multiple_of(16)
            } else if prompt.rows <= long {
                prompt.rows
            } else {
                // Someone's first token comes with this step.
                fitting(short_step)
            };
            shares[index] = share.min(prompt.rows).min(size.most - taken);
            taken += shares[index];
            spent += shares[index] as f64 * row;
            if shares[index] < prompt.rows {
                break;
            }
        }
        shares
    }

    /// How many drafts give the most tokens a second, when each is accepted with its chance.
    pub fn drafts(&self, chances: &[f64], streams: usize) -> usize {
        if !self.plain.contains_key(&streams) {
            return 0;
        }
        let mut tokens = streams as f64;
        let mut best = (0, tokens + (DRAFT_MARGIN - 1.0));
        for (drafts, chance) in (1..).zip(chances) {
            tokens += chance;
            let speed = tokens / self.step_cost(streams, drafts);
            if speed > best.1 {
                best = (drafts, speed);
            }
        }
        best.0
    }

    /// How many drafts for each stream do so, when each is right at its rate and a round of
    /// drafting on the device makes `per_round` of them.
    pub fn paying_drafts(&self, rates: &[f64], streams: usize, per_round: usize) -> usize {
        if !self.plain.contains_key(&streams) {
            return 0;
        }
        let round = self.round_cost(streams);
        let (mut tokens, mut chance, mut best) = (1.0, 1.0, (0, DRAFT_MARGIN));
        for (drafts, rate) in (1_usize..).zip(rates) {
            chance *= rate;
            tokens += chance;
            let drafting = round * drafts.div_ceil(per_round) as f64;
            let speed = tokens / (self.step_cost(streams, drafts * streams) + drafting);
            if speed > best.1 {
                best = (drafts, speed);
            }
        }
        best.0
    }

    /// In plain steps.
    pub fn round_cost(&self, streams: usize) -> f64 {
        *self.round_costs.get(&streams).unwrap_or(&DRAFT_COST)
    }

    /// A round that takes a step for each of its `drafts` can never pay, so no more is counted.
    pub fn observe_round(&mut self, streams: usize, elapsed: Duration, drafts: usize) {
        let Some(plain) = self.plain.get(&streams) else { return };
        let cost = self.round_costs.entry(streams).or_insert(DRAFT_COST);
        *cost += ((elapsed.as_secs_f64() / plain).min(drafts as f64) - *cost) / 3.0;
    }

    pub fn observe(&mut self, work: StepLoad, elapsed: Duration) {
        let seconds = elapsed.as_secs_f64().max(1e-7);
        self.steps += 1;
        if work.prefill_rows > 0 {
            self.prefill_steps += 1;
            // The whole step is charged to its prefill, so the next one is of the right length
            // with all its overheads. A step that was too long counts at once.
            let row = seconds / work.prefill_rows as f64;
            let row = self.row.map_or(row, |(before, _)| row.max((row * before).sqrt()));
            // A few rows that ended a prompt early say little about a full step.
            if seconds > SHORT_STEP / 2.0 || self.row.is_none_or(|(before, _)| row < before) {
                self.row = Some((row, work.positions / work.prefill_rows));
            }
        } else if work.drafts == 0 {
            let plain = self.plain.entry(work.streams).or_insert(seconds);
            *plain += (seconds.min(2.0 * *plain) - *plain) / 2.0;
            // Else one disturbed timing could rule a draft length out for good.
            for cost in self.draft_costs.values_mut() {
                *cost -= (*cost - DRAFT_COST).max(0.0) / 1024.0;
            }
        } else if let Some(plain) = self.plain.get(&work.streams) {
            let measured = ((seconds / plain - 1.0) / work.drafts as f64).clamp(0.005, 1.0);
            let cost = self.draft_costs.entry(magnitudes(work.streams, work.drafts));
            let cost = cost.or_insert(DRAFT_COST);
            *cost += (measured - *cost) / 3.0;
        }
    }

    /// In plain steps.
    fn step_cost(&self, streams: usize, drafts: usize) -> f64 {
        1.0 + self.draft_costs.get(&magnitudes(streams, drafts)).unwrap_or(&DRAFT_COST)
            * drafts as f64
    }

    fn row_seconds(&self, position: usize, streams: usize) -> f64 {
        match self.row {
            None if streams > 0 => SHORT_STEP / FIRST_SHORT_ROWS as f64,
            None => LONG_STEP / LEAST_LONG_ROWS as f64,
            Some((seconds, depth)) if streams > 0 && position > depth => {
                seconds * (position as f64 + ATTENTION_DEPTH) / (depth as f64 + ATTENTION_DEPTH)
            }
            Some((seconds, _)) => seconds,
        }
    }
}

fn magnitudes(streams: usize, drafts: usize) -> (u32, u32) {
    (streams.max(1).ilog2(), (drafts + 1).next_power_of_two().ilog2())
}
