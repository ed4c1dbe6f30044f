//! The n-gram embeddings, which the host looks up for a GPU.

use std::collections::VecDeque;

use hone_graph::{
    NgramHistories, NgramTable, PendingSnapshot, SAMPLED_TOKEN, Snapshot, Step, StepOutput, Value,
};

use crate::Result;
use crate::backend::Backend;

#[derive(Default)]
pub struct Ngrams {
    pub histories: NgramHistories,
    /// The begun step's, with its embedded ones still marked.
    tokens: Vec<u32>,
    /// What opens each snapshot of that step, and of the running ones.
    begun: Vec<Snapshot>,
    running: VecDeque<Vec<Snapshot>>,
}

impl Ngrams {
    pub fn begin(&mut self, step: &Step) {
        self.tokens.clear();
        self.tokens.extend(step.spans.iter().flat_map(|span| &span.tokens));
        self.begun.clear();
    }

    /// Follows the launch that embeds the tokens. If one was sampled there, this waits for it.
    pub fn write(
        &mut self,
        backend: &mut impl Backend,
        step: &Step,
        (table, output): (&NgramTable, Value),
    ) -> Result<()> {
        if self.tokens.contains(&SAMPLED_TOKEN) {
            let resolved = backend.read(backend.model().activations.input_tokens, step.rows())?;
            let sampled = self.tokens.iter_mut().zip(resolved).filter(|it| *it.0 == SAMPLED_TOKEN);
            sampled.for_each(|(token, bits)| *token = bits.to_bits());
        }
        self.begun = vec![Snapshot::default(); step.snapshots().count()];
        let floats = self.histories.embed(table, (step, &self.tokens), &mut self.begun);
        backend.write(backend.model().address(output), &floats)
    }

    pub fn finish(&mut self) {
        self.running.push_back(std::mem::take(&mut self.begun));
    }

    /// Gives the oldest running step's snapshots their tokens.
    pub fn complete(
        &mut self,
        output: Result<StepOutput<PendingSnapshot>>,
    ) -> Result<StepOutput<PendingSnapshot>> {
        let openings = self.running.pop_front().unwrap_or_default();
        if openings.is_empty() {
            return output;
        }
        let mut output = output?.wait()?;
        for (Snapshot(whole), Snapshot(opening)) in output.snapshots.iter_mut().zip(openings) {
            whole[..opening.len()].copy_from_slice(&opening);
        }
        Ok(output.into())
    }
}
