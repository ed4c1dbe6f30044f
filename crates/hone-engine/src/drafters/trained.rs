//! Drafts from the graph's own entries, made as far as their measured hits pay for their measured
//! cost.

use std::collections::HashMap;

use hone_graph::{Device, DeviceError, Drafting, MAX_DRAFTS, MAX_OUTPUTS};

use super::drafter::{Drafter, note_hit, note_hits};
use super::proposal::{Proposal, Proposed};
use super::{block, chain};
use crate::cache::CacheManager;
use crate::sequence::{Draft, Sequence};
use crate::step_budget::StepBudget;

/// The most drafts where each takes a step.
const LONGEST_CHAIN: usize = 5;
/// Until they are measured. The last stands for all later drafts.
const FIRST_HIT_RATES: [f64; 3] = [0.75, 0.65, 0.6];
/// More is drafted than pays after at least this many steps, to see whether it would pay by now.
const PROBE_INTERVAL: usize = 32;
/// The wait grows until a probe takes no more than this share of the time.
const PROBE_SHARE: f64 = 0.02;

pub struct TrainedDrafter {
    drafting: Drafting,
    /// By place in a draft, a moving average of how often its token was right after those before it.
    hit_rates: Vec<f64>,
    /// By sequence, its last draft and where that starts, for as long as the reply follows it.
    drafted: HashMap<u64, (usize, Vec<u32>)>,
    /// Counted in steps.
    next_probe: usize,
}

/// Up to `count` tokens for each proposal.
pub fn propose(
    drafting: &Drafting,
    device: &mut dyn Device,
    proposals: &[Proposal],
    count: usize,
) -> Result<Vec<Proposed>, DeviceError> {
    match drafting {
        Drafting::Block(it) => block::propose(it, device, proposals, count),
        _ => chain::propose(drafting, device, proposals, count),
    }
}

impl TrainedDrafter {
    pub fn new(drafting: Drafting) -> Self {
        let longest = match &drafting {
            Drafting::Block(block) => (block.rows - block.first_row).min(MAX_DRAFTS),
            _ => LONGEST_CHAIN,
        };
        let hit_rates = (0..longest).map(|at| FIRST_HIT_RATES[at.min(2)]).collect();
        Self { drafting, hit_rates, drafted: HashMap::new(), next_probe: PROBE_INTERVAL }
    }

    fn drafts_per_round(&self) -> usize {
        if let Drafting::Block(_) = self.drafting { self.hit_rates.len() } else { 1 }
    }

    /// For each stream.
    fn count(&self, streams: usize, costs: &StepBudget) -> usize {
        let room = MAX_OUTPUTS.checked_div(streams).unwrap_or(0).saturating_sub(1);
        let (rates, each) =
            (&self.hit_rates[..self.hit_rates.len().min(room)], self.drafts_per_round());
        let probed = if costs.steps >= self.next_probe { each } else { 0 };
        rates.len().min(costs.paying_drafts(rates, streams, each) + probed)
    }

    /// The rows of a sequence in one step, and the positions that `count` drafts write.
    fn rows(&self, count: usize) -> (usize, usize) {
        match &self.drafting {
            Drafting::Block(block) => (block.rows, block.rows),
            _ => (1, count),
        }
    }

    fn is_ready(&self, sequence: &Sequence) -> bool {
        let has_hidden = sequence.hidden.as_ref().is_some_and(|it| it.0 == sequence.submitted);
        (has_hidden || !self.drafting.reads_hidden_state())
            && sequence.draft.chances.first().is_none_or(|&chance| chance < self.hit_rates[0])
    }
}

impl Drafter for TrainedDrafter {
    /// A draft teaches as much where it was not verified.
    fn observe(&mut self, sequence: &mut Sequence, known: usize) {
        let Some((start, drafted)) = self.drafted.remove(&sequence.id) else { return };
        let (seen, tokens) = (known - start, &sequence.tokens);
        note_hits(&mut self.hit_rates, |at| seen + at, &drafted[seen..], &tokens[known..]);
        if drafted.starts_with(&tokens[start..]) {
            self.drafted.insert(sequence.id, (start, drafted));
        }
    }

    fn forget(&mut self, sequence: &Sequence) {
        self.drafted.remove(&sequence.id);
    }

    fn wants_device(&self, streams: usize, costs: &StepBudget) -> bool {
        self.count(streams, costs) > 0
    }

    fn run(
        &mut self,
        sequences: Vec<&mut Sequence>,
        streams: usize,
        cache: &mut CacheManager,
        costs: &mut StepBudget,
    ) -> Result<(), DeviceError> {
        let (count, mut drafting) = (self.count(streams, costs), Vec::new());
        let (rows, written) = self.rows(count);
        if costs.steps >= self.next_probe {
            let wait = (costs.round_cost(streams) / PROBE_SHARE) as usize;
            self.next_probe = costs.steps + wait.max(PROBE_INTERVAL);
        }
        for sequence in sequences.into_iter().take(cache.device.max_rows() / rows) {
            if self.is_ready(sequence)
                && cache.grow(&mut sequence.allocation, sequence.submitted + written)?
            {
                drafting.push(sequence);
            }
        }
        if drafting.is_empty() {
            return Ok(());
        }
        let (began, proposals) =
            ((cache.clock)(), Vec::from_iter(drafting.iter().map(|it| proposal(it))));
        let all = match propose(&self.drafting, &mut *cache.device, &proposals, count) {
            Err(DeviceError::OutOfMemory { .. }) => return Ok(()),
            all => all?,
        };
        drop(proposals);
        let each = self.drafts_per_round();
        costs.observe_round(streams, ((cache.clock)() - began) / count.div_ceil(each) as u32, each);
        for (sequence, Proposed { tokens, .. }) in drafting.into_iter().zip(all) {
            // One that gives no token would else be asked for ever.
            if tokens.is_empty() {
                note_hit(&mut self.hit_rates[0], false);
                continue;
            }
            sequence.draft = Draft::new(tokens.clone(), self.hit_rates.iter().copied());
            self.drafted.insert(sequence.id, (sequence.tokens.len(), tokens));
        }
        Ok(())
    }
}

fn proposal(sequence: &Sequence) -> Proposal<'_> {
    let (position, reply) = (sequence.submitted, &sequence.reply);
    let rotary = sequence.media.rope_positions(position..position + 1);
    Proposal {
        slot: sequence.allocation.slot,
        pages: &sequence.allocation.pages,
        token: sequence.tokens[position],
        position,
        rope_position: rotary.first().map_or(position as u32, |it| it[0]),
        hidden: sequence.hidden.as_ref().map(|it| it.1.clone()).unwrap_or_default(),
        sampling: Box::new(|number, drafted| match number {
            0 => reply.sampling(),
            _ => reply.sampling_after(drafted, None),
        }),
        wants_logits: false,
    }
}
