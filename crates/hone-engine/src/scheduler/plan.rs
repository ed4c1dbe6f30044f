//! Putting the next step together.

use hone_graph::{DeviceError, Drafting, MAX_OUTPUTS, PAGE_TOKENS};

use super::{Plan, Scheduler};
use crate::cache::SnapshotKind;
use crate::sequence::{Need, SubmittedSpan};
use crate::step_budget::{PendingPrompt, StepSize};

impl Scheduler {
    /// `None` if there is nothing to do, or the running step must be collected first.
    pub(super) fn plan(&mut self) -> Result<Option<Plan>, DeviceError> {
        let needs: Vec<Need> = (0..self.running.len()).map(|index| self.need(index)).collect();
        let streams = needs.iter().filter(|it| matches!(it, Need::Decode | Need::RunAhead)).count();
        let ahead = || self.running.iter().zip(&needs).filter(|it| *it.1 == Need::RunAhead);
        let late_masks =
            self.cache.device.takes_late_masks() && ahead().any(|it| it.0.reply.has_grammar());
        if !late_masks && ahead().any(|it| it.0.reply.is_constrained()) {
            return Ok(None);
        }
        // Drafts follow a known token, so running ahead would forgo them.
        let waits = |(index, &need): (usize, &Need)| {
            let would_draft = || {
                self.drafts(index, streams) > 1
                    || self.drafters.iter().any(|it| it.wants_device(streams, &self.cost_model))
            };
            need == Need::Result || need == Need::RunAhead && would_draft()
        };
        if needs.iter().enumerate().any(waits) {
            return Ok(None);
        }
        let opening_step = self.opening_step_rows(&needs, streams);
        let rows = self.share_rows(&needs, streams, opening_step);
        for (sequence, &rows) in self.running.iter_mut().zip(&rows).filter(|(_, rows)| **rows > 0) {
            if !self.cache.grow(&mut sequence.allocation, sequence.submitted + rows)? {
                if self.pending_steps.is_empty() {
                    self.preempt("the memory budget has no room for this request");
                }
                return Ok(None);
            }
        }
        for drafter in self.drafters.iter_mut().filter(|_| self.pending_steps.is_empty()) {
            if drafter.wants_device(streams, &self.cost_model) {
                let decoding =
                    self.running.iter_mut().zip(&needs).filter(|it| *it.1 == Need::Decode);
                let sequences = decoding.map(|it| it.0).filter(|it| it.takes_drafts()).collect();
                drafter.run(sequences, streams, &mut self.cache, &mut self.cost_model)?;
            }
        }
        let mut plan = Plan { late_masks, ..Plan::default() };
        plan.work.streams = streams;
        let outputs: usize = (0..rows.len()).map(|index| self.outputs(index, rows[index])).sum();
        let max_rows = opening_step.unwrap_or(self.cache.device.max_rows());
        let spare = (MAX_OUTPUTS - outputs).min(max_rows - rows.iter().sum::<usize>());
        for (index, &rows) in rows.iter().enumerate().filter(|(_, rows)| **rows > 0) {
            let drafts = if needs[index] == Need::Decode { self.drafts(index, streams) } else { 0 };
            let drafts = drafts.min(spare - plan.work.drafts);
            self.add_span(&mut plan, index, rows, drafts)?;
            if let Need::Prefill(_) = needs[index] {
                plan.work.prefill_rows += rows;
                plan.work.positions += rows * (self.running[index].submitted + rows / 2);
            }
        }
        Ok((!plan.spans.is_empty()).then_some(plan))
    }

    /// A closing row counts as one of decode.
    fn need(&self, index: usize) -> Need {
        let sequence = &self.running[index];
        let is_idle = sequence.reply.has_ended() && sequence.in_flight == 0;
        if is_idle && self.cache.is_recurrent() && sequence.wants_closing_snapshot() {
            return Need::Decode;
        }
        sequence.need()
    }

    /// How many drafts pay for a sequence.
    fn drafts(&self, index: usize, streams: usize) -> usize {
        let sequence = &self.running[index];
        if !sequence.takes_drafts() {
            return 0;
        }
        let chances = &sequence.draft.chances;
        self.cost_model
            .drafts(&chances[..chances.len().min(sequence.reply.tokens_left() - 1)], streams)
    }

    /// At most how many outputs a sequence's next rows need, without drafts.
    fn outputs(&self, index: usize, rows: usize) -> usize {
        if self.running[index].scoring_from().is_some() { rows } else { rows.min(1) }
    }

    /// A row for each stream, and what the cost model allows for the prompts.
    fn share_rows(
        &self,
        needs: &[Need],
        streams: usize,
        opening_step: Option<usize>,
    ) -> Vec<usize> {
        let mut rows = vec![0; needs.len()];
        let (mut indices, mut prompts) = (Vec::new(), Vec::new());
        for (index, need) in needs.iter().enumerate() {
            match *need {
                Need::Decode | Need::RunAhead => rows[index] = 1,
                Need::Prefill(rows) => {
                    let rows = opening_step.map_or(rows, |_| rows.min(self.opening_left(index)));
                    if rows == 0 {
                        continue;
                    }
                    indices.push(index);
                    prompts.push(PendingPrompt { position: self.running[index].submitted, rows });
                }
                Need::Nothing | Need::Result | Need::Embeddings => {}
            }
        }
        let device = &self.cache.device;
        let max_rows = opening_step.unwrap_or(device.max_rows());
        let size = StepSize { most: max_rows - streams, efficient: device.efficient_rows() };
        let shares = self.cost_model.share(&prompts, streams, size);
        let mut spare_outputs = MAX_OUTPUTS - needs.len();
        for (index, share) in indices.into_iter().zip(shares) {
            rows[index] = share;
            if self.running[index].scoring_from().is_some() {
                rows[index] = share.min(spare_outputs + 1);
                spare_outputs -= rows[index].saturating_sub(1);
            }
        }
        if self.cache.config.has_bidirectional_media {
            self.keep_media_whole(&mut rows);
        }
        rows
    }

    fn add_span(
        &mut self,
        plan: &mut Plan,
        index: usize,
        rows: usize,
        mut drafts: usize,
    ) -> Result<(), DeviceError> {
        let sequence = &mut self.running[index];
        let (start, end) = (sequence.submitted, sequence.submitted + rows);
        if !self.cache.grow(&mut sequence.allocation, end + drafts)? {
            drafts = 0;
        }
        if sequence.reply.has_ended() {
            sequence.planned_snapshots.insert(end, SnapshotKind::ReplyEnd);
        }
        let mut span =
            sequence.span(rows, sequence.draft.tokens[..drafts].to_vec(), plan.late_masks);
        for output in span.outputs.iter_mut().filter(|it| it.sampling.is_some()) {
            output.hidden =
                self.cache.config.drafting.as_ref().is_some_and(Drafting::reads_hidden_state);
        }
        span.pages = sequence.allocation.pages[..span.end().div_ceil(PAGE_TOKENS)].to_vec();
        for (&len, _) in sequence.planned_snapshots.range(start + 1..=end) {
            // Else the new one could evict an old one that is still wanted.
            self.cache.review_snapshots(&sequence.allocation, |len| sequence.kind_at(len));
            if self.cache.reserve_snapshot(sequence.priority_at(len))? {
                span.snapshots.push(len - 1 - start);
            }
        }
        plan.work.drafts += span.drafts;
        plan.spans.push(SubmittedSpan::new(sequence.id, &span, plan.late_masks));
        plan.step.spans.push(span);
        Ok(())
    }
}
