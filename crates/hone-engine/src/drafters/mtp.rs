//! Drafts from the model's multi-token prediction (MTP) block, which gives a token in each round.

use std::collections::HashMap;

use hone_graph::{DeviceError, Entry, MAX_OUTPUTS, Output, PAGE_TOKENS, Span, Step};

use super::drafter::{Drafter, note_hits};
use crate::cache::CacheManager;
use crate::sequence::{Draft, Sequence};
use crate::step_budget::StepBudget;

const MOST_ROUNDS: usize = 5;
/// One round more than pays runs after this many steps, to see whether it would pay by now.
const PROBE_INTERVAL: usize = 32;

pub struct MtpDrafter {
    /// By round, a moving average of how often its token was right after those before it.
    hit_rates: [f64; MOST_ROUNDS],
    /// By sequence, what has not been compared with the sampled tokens yet.
    drafted: HashMap<u64, Vec<u32>>,
    /// Counted in steps.
    next_probe: usize,
}

impl Default for MtpDrafter {
    fn default() -> Self {
        let hit_rates = [0.75, 0.65, 0.6, 0.6, 0.6];
        Self { hit_rates, drafted: HashMap::new(), next_probe: PROBE_INTERVAL }
    }
}

impl MtpDrafter {
    fn rounds(&self, streams: usize, costs: &StepBudget) -> usize {
        let most = MOST_ROUNDS.min(MAX_OUTPUTS.checked_div(streams).unwrap_or(0).saturating_sub(1));
        let paying = costs.rounds(&self.hit_rates[..most], streams);
        most.min(paying + usize::from(costs.steps >= self.next_probe))
    }
}

impl Drafter for MtpDrafter {
    fn observe(&mut self, sequence: &mut Sequence, known: usize) {
        let drafted = self.drafted.remove(&sequence.id).unwrap_or_default();
        note_hits(&mut self.hit_rates, |round| round, &drafted, &sequence.tokens[known..]);
    }

    fn forget(&mut self, sequence: &Sequence) {
        self.drafted.remove(&sequence.id);
    }

    fn wants_device(&self, streams: usize, costs: &StepBudget) -> bool {
        self.rounds(streams, costs) > 0
    }

    fn run(
        &mut self,
        sequences: Vec<&mut Sequence>,
        streams: usize,
        cache: &mut CacheManager,
        costs: &mut StepBudget,
    ) -> Result<(), DeviceError> {
        let (rounds, mut drafting) = (self.rounds(streams, costs), Vec::new());
        self.next_probe = (costs.steps + 1).next_multiple_of(PROBE_INTERVAL);
        for sequence in sequences {
            let Some((len, hidden)) = sequence.hidden.take() else { continue };
            if sequence.draft.chances.first().is_none_or(|&chance| chance < self.hit_rates[0])
                && len == sequence.submitted
                && cache.grow(&mut sequence.allocation, len + rounds)?
            {
                drafting.push((sequence, hidden, Vec::new()));
            }
        }
        let began = (cache.clock)();
        for _ in 0..rounds {
            let spans = drafting
                .iter_mut()
                .map(|(it, hidden, drafted)| span(it, std::mem::take(hidden), drafted));
            let step = Step { entry: Entry::DRAFT, spans: spans.collect() };
            if step.spans.is_empty() {
                return Ok(());
            }
            let mut rows = match cache.device.run(step) {
                Err(DeviceError::OutOfMemory { .. }) => return Ok(()),
                output => output?.rows.into_iter(),
            };
            drafting.retain_mut(|(sequence, hidden, drafted)| {
                let row = rows.next().unwrap_or_default();
                let Some(token) = row.token else { return false };
                drafted.push(token);
                (sequence.draft, *hidden) =
                    (Draft::new(drafted.clone(), self.hit_rates), row.hidden);
                self.drafted.insert(sequence.id, drafted.clone());
                true
            });
        }
        costs.observe_round(streams, ((cache.clock)() - began) / rounds as u32);
        Ok(())
    }
}

/// The row that drafts a further token. It samples with the noise of the row that will check it.
fn span(sequence: &Sequence, hidden: Vec<f32>, drafted: &[u32]) -> Span {
    let position = sequence.submitted + drafted.len();
    let sampling = match drafted.is_empty() {
        true => sequence.reply.sampling(),
        false => sequence.reply.sampling_after(drafted, None),
    };
    Span {
        slot: sequence.allocation.slot,
        position,
        tokens: vec![drafted.last().copied().unwrap_or(sequence.tokens[sequence.submitted])],
        pages: sequence.allocation.pages[..=position / PAGE_TOKENS].to_vec(),
        outputs: vec![Output { sampling: Some(sampling), hidden: true, ..Output::default() }],
        embeddings: hidden,
        rope_positions: sequence.media.rope_positions(position..position + 1),
        ..Span::default()
    }
}
