//! Which slots have a recurrent state, and how many drafts wait to enter it.

use std::collections::HashMap;

use hone_graph::{DeviceError, Entry, Graph, Slot, Span, Step};

use crate::Result;

#[derive(Default)]
pub struct PendingDrafts(pub(crate) HashMap<Slot, usize>);

impl PendingDrafts {
    /// Whether the span starts from a state of zeros.
    pub fn starts_from_zero(&self, span: &Span) -> bool {
        span.position == 0 || !self.0.contains_key(&span.slot)
    }

    pub(crate) fn check(&self, graph: &Graph, step: &Step) -> Result<()> {
        let exceeds = |span: &Span| replayed_rows(span) > *self.0.get(&span.slot).unwrap_or(&0);
        match step.spans.iter().any(exceeds) && graph.recurrent_len() > 0 {
            true => Err(DeviceError::InvalidStep("more drafts are accepted than there were")),
            false => Ok(()),
        }
    }

    /// Notes that the step will run.
    pub(crate) fn advance(&mut self, step: &Step) {
        if step.entry == Entry::DECODE {
            self.0.extend(step.spans.iter().map(|span| (span.slot, span.drafts)));
        }
    }
}

/// The accepted drafts that enter the recurrent state before a span's own rows.
pub fn replayed_rows(span: &Span) -> usize {
    if span.position > 0 { span.accepted_drafts } else { 0 }
}
