//! What a step must keep to.

use crate::{
    EMBEDDED_TOKEN, Entry, Graph, Indexer, MAX_DRAFTS, MAX_ENCODER_SPANS, MAX_OUTPUTS, Op,
    PAGE_TOKENS, SAMPLED_TOKEN, Span, Step,
};

impl Step {
    /// Checks the rules of [`Step`] and its spans, on which kernels rely for their memory accesses.
    pub fn check(&self, graph: &Graph, max_rows: usize) -> Result<(), &'static str> {
        rule(graph.entries().any(|it| it == self.entry), "the model lacks the entry")?;
        for span in &self.spans {
            let embedded = span.embedded_rows().count();
            let len = match graph.input_width(self.entry) {
                Some(width) => Some(span.tokens.len() * width).filter(|_| embedded == 0),
                None => Some(embedded * graph.embedding_width()),
            };
            rule(len == Some(span.embeddings.len()), "a span's embeddings do not fit its rows")?;
        }
        self.check_spans(graph.vocabulary(), max_rows)?;
        let is_within = |it: &Span| Indexer::blocks_at(it.end()) <= Indexer::MAX_SCORES;
        let fits = self.spans.iter().all(is_within) || graph.indexer(self.entry).is_none();
        rule(fits, "a context is too long for sparse attention")?;
        let wants_hidden = self.outputs().any(|(_, output, _)| output.hidden);
        rule(!wants_hidden || graph.hidden_width(self.entry) > 0, "the entry has no hidden state")?;
        if self.entry != Entry::DECODE {
            let ops = &graph.all_ops()[graph.entry(self.entry)];
            let convolves = ops.iter().any(|op| matches!(op, Op::AddConvolution { .. }));
            let is_even = self.spans.iter().all(|it| it.tokens.len() == self.spans[0].tokens.len());
            rule(is_even || !convolves, "the spans of a convolution differ in length")?;
        }
        if graph.is_encoder() { self.check_encoder_spans(graph) } else { Ok(()) }
    }

    fn check_encoder_spans(&self, graph: &Graph) -> Result<(), &'static str> {
        rule(self.spans.len() <= MAX_ENCODER_SPANS, "too many spans")?;
        for span in &self.spans {
            let kept = span.drafts + span.accepted_drafts + span.snapshots.len();
            let is_whole = span.position == 0 && span.tokens[0] != SAMPLED_TOKEN;
            rule(is_whole && kept + span.outputs.len() == 0, "an encoder takes only whole spans")?;
        }
        for op in &graph.all_ops()[graph.entry(self.entry)] {
            if let Op::AddPositions { table, axis, .. } = *op {
                let is_known = |it: [u32; 3]| (it[axis] as usize) < graph[table].rows();
                rule(self.rope_positions().all(is_known), "a position is beyond its table")?;
            }
        }
        Ok(())
    }

    /// Those that need no graph.
    pub fn check_spans(&self, vocabulary: usize, max_rows: usize) -> Result<(), &'static str> {
        rule((1..=max_rows).contains(&self.rows()), "no rows, or too many")?;
        rule(self.outputs().count() <= MAX_OUTPUTS, "too many outputs")?;
        for (index, span) in self.spans.iter().enumerate() {
            let rows = span.tokens.len();
            let known = |(row, &token): (usize, &u32)| {
                (token as usize) < vocabulary
                    || token == EMBEDDED_TOKEN
                    || (row, token) == (0, SAMPLED_TOKEN)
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
            rule([0, rows].contains(&span.rope_positions.len()), "a row has no rotary position")?;
            let ends = span.bidirectional.iter().flat_map(|it| [it.start, it.end]);
            let ends = [span.position].into_iter().chain(ends).chain([span.committed_end()]);
            rule(ends.is_sorted(), "bidirectional ranges are out of order or range")?;
            let is_plain = span.drafts + span.accepted_drafts + span.snapshots.len() == 0;
            rule(
                self.entry == Entry::DECODE || is_plain,
                "only decoding has drafts and snapshots",
            )?;
        }
        Ok(())
    }
}

fn rule(holds: bool, broken: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(broken) }
}

fn increase_below(rows: impl Iterator<Item = usize>, limit: usize) -> bool {
    rows.chain([limit]).is_sorted_by(|a, b| a < b)
}
