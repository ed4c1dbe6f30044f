//! Drafts from the model's own block for them, which guesses a token in each round.

use hone_graph::{DeviceError, MAX_OUTPUTS, Output, PAGE_TOKENS, Span, Step};

use super::Scheduler;
use crate::ngram::{Draft, note_hits};
use crate::sequence::{Need, Sequence};

const MOST_ROUNDS: usize = 5;
/// One round more than pays runs after this many steps, to see whether it would pay by now.
const PROBE_INTERVAL: usize = 32;

pub struct MtpDrafter {
    /// By round, a moving average of how often its token was right after those before it.
    hit_rates: [f64; MOST_ROUNDS],
    steps_since_probe: usize,
}

impl Default for MtpDrafter {
    fn default() -> Self {
        Self { hit_rates: [0.75, 0.65, 0.6, 0.6, 0.6], steps_since_probe: 0 }
    }
}

impl MtpDrafter {
    pub fn note_step(&mut self) {
        self.steps_since_probe += 1;
    }

    pub fn learn(&mut self, prediction: &Draft, actual: &[u32]) {
        note_hits(&mut self.hit_rates, |round| round, &prediction.tokens, actual);
    }

    fn chances(&self) -> [f64; MOST_ROUNDS] {
        let mut chance = 1.0;
        self.hit_rates.map(|rate| {
            chance *= rate;
            chance
        })
    }
}

impl Scheduler {
    /// How many rounds to run before a step of this many streams.
    pub(super) fn rounds(&self, streams: usize) -> usize {
        let config = &self.cache.config;
        if !config.has_mtp || !config.speculation || streams == 0 {
            return 0;
        }
        let most = MOST_ROUNDS.min((MAX_OUTPUTS / streams).saturating_sub(1));
        let paying = self.cost_model.rounds(&self.predictor.chances()[..most], streams);
        most.min(paying + usize::from(self.predictor.steps_since_probe >= PROBE_INTERVAL))
    }

    /// Gives a prediction to each stream that has no better guess from earlier text.
    pub(super) fn predict(&mut self, needs: &[Need], streams: usize) -> Result<(), DeviceError> {
        let (rounds, chances) = (self.rounds(streams), self.predictor.chances());
        if rounds == 0 || !self.pending_steps.is_empty() {
            return Ok(());
        }
        self.predictor.steps_since_probe %= PROBE_INTERVAL;
        let (mut guessers, mut embeddings) = (Vec::new(), Vec::new());
        for (sequence, &need) in self.running.iter_mut().zip(needs) {
            let is_wanted = need == Need::Decode
                && sequence.takes_drafts()
                && sequence.guess.chances.first().is_none_or(|&chance| chance < chances[0]);
            let Some((len, hidden)) = sequence.hidden.take() else { continue };
            if is_wanted
                && len == sequence.submitted
                && self.cache.grow(&mut sequence.allocation, len + rounds)?
            {
                guessers.push(sequence);
                embeddings.push(hidden);
            }
        }
        let began = (self.cache.clock)();
        for &chance in &chances[..rounds] {
            if guessers.is_empty() {
                return Ok(());
            }
            let spans = guessers
                .iter()
                .zip(embeddings.drain(..))
                .map(|(it, embeddings)| span(it, embeddings));
            let rows = match self.cache.device.run(Step { spans: spans.collect() }) {
                Err(DeviceError::OutOfMemory { .. }) => return Ok(()),
                output => output?.rows,
            };
            let mut rows = rows.into_iter();
            guessers.retain_mut(|sequence| {
                let row = rows.next().unwrap_or_default();
                let Some(token) = row.token else { return false };
                sequence.prediction.tokens.push(token);
                sequence.prediction.chances.push(chance);
                embeddings.push(row.hidden);
                true
            });
        }
        self.cost_model.observe_round(streams, (self.now() - began) / rounds as u32);
        Ok(())
    }
}

/// The row that guesses a further token. It samples with the noise of the row that will check it.
fn span(sequence: &Sequence, embeddings: Vec<f32>) -> Span {
    let guessed = &sequence.prediction.tokens;
    let position = sequence.submitted + guessed.len();
    let sampling = match guessed.is_empty() {
        true => sequence.reply.sampling(),
        false => sequence.reply.sampling_after(guessed, None),
    };
    Span {
        slot: sequence.allocation.slot,
        position,
        tokens: vec![guessed.last().copied().unwrap_or(sequence.tokens[sequence.submitted])],
        pages: sequence.allocation.pages[..=position / PAGE_TOKENS].to_vec(),
        outputs: vec![Output { sampling: Some(sampling), hidden: true, ..Output::default() }],
        embeddings,
        ..Span::default()
    }
}
