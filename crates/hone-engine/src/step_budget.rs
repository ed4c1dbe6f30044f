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
    /// The same for the largest of the latest steps, with its rows. Smaller ones make a row seem dear
    /// where each step has a large cost of its own, as when weights cross a bus.
    large_step: Option<(f64, usize, usize)>,
    prefill_steps: u64,
    pub steps: usize,
}

impl StepBudget {
    /// Shares at most `rows` rows among `prompts`, which are in order of arrival.
    pub fn share(&self, prompts: &[PendingPrompt], streams: usize, mut rows: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..prompts.len()).collect();
        if self.prefill_steps % FAIRNESS_INTERVAL != FAIRNESS_INTERVAL - 1 {
            order.sort_by_key(|&index| prompts[index].rows);
        }
        let short_step = self.plain.get(&streams).map_or(SHORT_STEP, |it| SHORT_STEP.max(2.0 * it));
        let mut shares = vec![0; prompts.len()];
        let mut spent = 0.0;
        for index in order {
            let prompt = prompts[index];
            let row = self.row_seconds(prompt.position, streams);
            let fitting = |step: f64| ((step - spent) / row) as usize;
            let share = if streams > 0 {
                fitting(short_step).max(usize::from(spent == 0.0))
            } else if spent == 0.0 {
                // Equal chunks leave no small, slow one at the end.
                let proven = self.proven_long_rows(prompt.position);
                let chunk = fitting(LONG_STEP).max(proven).max(LEAST_LONG_ROWS);
                let chunks = ((prompt.rows + chunk / 2) / chunk).max(1);
                prompt.rows.div_ceil(chunks).next_multiple_of(16)
            } else if prompt.rows <= fitting(LONG_STEP) {
                prompt.rows
            } else {
                // Someone's first token comes with this step.
                fitting(short_step)
            };
            shares[index] = share.min(prompt.rows).min(rows);
            rows -= shares[index];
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
            let (row, depth) =
                (seconds / work.prefill_rows as f64, work.positions / work.prefill_rows);
            let is_outdated = |(before, _, rows): (f64, _, usize)| {
                work.prefill_rows >= rows || seconds > before * rows as f64
            };
            if self.large_step.is_none_or(is_outdated) {
                self.large_step = Some((row, depth, work.prefill_rows));
            }
            let row = self.row.map_or(row, |(before, _)| row.max((row * before).sqrt()));
            // A few rows that ended a prompt early say little about a full step.
            if seconds > SHORT_STEP / 2.0 || self.row.is_none_or(|(before, _)| row < before) {
                self.row = Some((row, depth));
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
            Some((seconds, depth)) if streams > 0 => seconds * most_growth(depth, position),
            Some((seconds, _)) => seconds,
        }
    }

    fn proven_long_rows(&self, position: usize) -> usize {
        let rows = |(row, depth, _)| LONG_STEP / (row * most_growth(depth, position));
        self.large_step.map_or(0.0, rows) as usize
    }
}

/// How many times as long a row may take at `position` as it did at `depth`.
fn most_growth(depth: usize, position: usize) -> f64 {
    (position.max(depth) as f64 + ATTENTION_DEPTH) / (depth as f64 + ATTENTION_DEPTH)
}

fn magnitudes(streams: usize, drafts: usize) -> (u32, u32) {
    (streams.max(1).ilog2(), (drafts + 1).next_power_of_two().ilog2())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rows of each step, on a device whose steps take these seconds for their rows.
    fn read(
        budget: &mut StepBudget,
        mut prompt: PendingPrompt,
        time: fn(f64) -> f64,
    ) -> Vec<usize> {
        let mut steps = Vec::new();
        while prompt.rows > 0 {
            let rows = budget.share(&[prompt], 0, 4096)[0];
            let positions = rows * (prompt.position + rows / 2);
            let work = StepLoad { prefill_rows: rows, positions, ..StepLoad::default() };
            budget.observe(work, Duration::from_secs_f64(time(rows as f64)));
            prompt = PendingPrompt { position: prompt.position + rows, rows: prompt.rows - rows };
            steps.push(rows);
        }
        steps
    }

    fn prompt(position: usize, rows: usize) -> PendingPrompt {
        PendingPrompt { position, rows }
    }

    #[test]
    fn a_short_turn_does_not_cut_up_the_next_long_one() {
        let (budget, over_a_bus) = (&mut StepBudget::default(), |rows| 0.6 + rows / 20_000.0);
        read(budget, prompt(0, 20_000), over_a_bus);
        read(budget, prompt(20_000, 200), over_a_bus);
        assert_eq!(read(budget, prompt(20_200, 4000), over_a_bus), [4000]);
    }

    #[test]
    fn long_steps_shrink_when_the_device_slows_down() {
        let budget = &mut StepBudget::default();
        read(budget, prompt(0, 3000), |rows| rows / 500.0);
        let steps = read(budget, prompt(0, 3000), |rows| rows / 100.0);
        assert!(steps[1..].iter().all(|&rows| rows < 300), "{steps:?}");
    }

    #[test]
    fn a_large_shallow_step_proves_little_about_deep_ones() {
        let budget = &mut StepBudget::default();
        read(budget, prompt(0, 3000), |rows| rows / 500.0);
        read(budget, prompt(60_000, 100), |rows| rows / 100.0);
        let steps = read(budget, prompt(60_100, 1000), |rows| rows / 100.0);
        assert!(steps.iter().all(|&rows| rows < 300), "{steps:?}");
    }
}
