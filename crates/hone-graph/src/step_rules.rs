//! What a step must keep to.

use crate::{Graph, MAX_DRAFTS, MAX_OUTPUTS, PAGE_TOKENS, SAMPLED_TOKEN, Step};

impl Step {
    /// Checks the rules of [`Step`] and its spans, on which kernels rely for their memory accesses.
    pub fn check(&self, graph: &Graph, max_rows: usize) -> Result<(), &'static str> {
        self.check_sizes(graph.vocabulary(), graph.draft_width(), max_rows)
    }

    /// The same, for a device that has no graph.
    pub fn check_sizes(
        &self,
        vocabulary: usize,
        draft_width: Option<usize>,
        max_rows: usize,
    ) -> Result<(), &'static str> {
        let drafting = self.takes_draft_entry();
        let rule = |holds: bool, broken| if holds { Ok(()) } else { Err(broken) };
        rule((1..=max_rows).contains(&self.rows()), "no rows, or too many")?;
        rule(self.outputs().count() <= MAX_OUTPUTS, "too many outputs")?;
        for (index, span) in self.spans.iter().enumerate() {
            let rows = span.tokens.len();
            let known = |(row, &token): (usize, &u32)| {
                (token as usize) < vocabulary || (row == 0 && token == SAMPLED_TOKEN)
            };
            let earlier = &self.spans[..index];
            rule(earlier.iter().all(|other| other.slot != span.slot), "a slot is used twice")?;
            rule(span.tokens.iter().enumerate().all(known), "a token is out of range")?;
            rule(span.end() <= span.pages.len() * PAGE_TOKENS, "a page is missing")?;
            rule(span.drafts < rows, "a span has no row that is not a draft")?;
            rule(span.drafts.max(span.accepted_drafts) <= MAX_DRAFTS, "too many drafts")?;
            let outputs = span.outputs.iter().map(|output| output.row);
            rule(increase_below(outputs, rows), "output rows are out of order or range")?;
            let snapshots = span.snapshots.iter().copied();
            rule(increase_below(snapshots, rows - span.drafts), "a snapshot row is invalid")?;
            let is_whole = draft_width.is_some_and(|it| span.embeddings.len() == rows * it);
            let is_plain = span.drafts + span.accepted_drafts + span.snapshots.len() == 0;
            rule(!drafting || is_whole && is_plain, "a span does not fit the draft entry")?;
        }
        Ok(())
    }
}

fn increase_below(rows: impl Iterator<Item = usize>, limit: usize) -> bool {
    rows.chain([limit]).is_sorted_by(|a, b| a < b)
}
