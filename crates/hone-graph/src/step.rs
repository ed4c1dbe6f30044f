//! The unit of work: a ragged batch of rows from several sequences.

use std::ops::Range;

use crate::{Entry, Indexer, PAGE_TOKENS, Pooling, Sampling};

/// The most rows that one step may ask outputs for. It bounds the memory for logits.
pub const MAX_OUTPUTS: usize = 64;
/// The most rows that an encoder's step can be given room for, and so its longest span.
pub const MAX_ENCODER_ROWS: usize = 1 << 14;
/// The most spans in an encoder's step. Each may leave most of a page unused.
pub const MAX_ENCODER_SPANS: usize = 256;
/// The most draft rows in a span.
pub const MAX_DRAFTS: usize = 31;
/// Stands for the token that was last sampled for the slot, which may not have left the device.
pub const SAMPLED_TOKEN: u32 = u32::MAX;
/// Stands for the span's next embedding, such as a row of an image, which is not scaled. Tables
/// other than the model's first give the row of token 0 for it.
pub const EMBEDDED_TOKEN: u32 = u32::MAX - 1;

/// [`crate::PAGE_TOKENS`] positions in every cache. Memory is committed when a step first names the
/// page. Devices index tables by it, so callers reuse low numbers first.
pub type PageId = u32;

/// One sequence's recurrent state, sliding windows, pending drafts and last sampled token.
/// Committed and numbered like pages.
pub type Slot = usize;

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub entry: Entry,
    /// At most one for each slot. The step's rows are theirs, in order.
    pub spans: Vec<Span>,
}

/// Consecutive rows of one sequence: a prefill chunk, a single token, or a token with drafts.
#[derive(Clone, Debug, Default)]
pub struct Span {
    pub slot: Slot,
    /// The position of the first row. Zero also clears the slot's recurrent state.
    pub position: usize,
    /// Only the first may be [`SAMPLED_TOKEN`].
    pub tokens: Vec<u32>,
    /// Covers every position up to the last row. Spans may share the pages that none writes.
    /// Whatever a page holds beyond the last row, even NaN, changes no result.
    pub pages: Vec<PageId>,
    /// This many last rows are drafts: the recurrent state does not keep them yet.
    pub drafts: usize,
    /// This many drafts of the slot's previous span were accepted. They enter the recurrent
    /// state before this span's rows, and the others are forgotten.
    pub accepted_drafts: usize,
    /// In increasing order of row.
    pub outputs: Vec<Output>,
    /// The rows after which to copy the recurrent state, in increasing order. None is a draft.
    pub snapshots: Vec<usize>,
    /// End to end: one for each row if the entry has an [`crate::Op::Input`], and else one for each
    /// [`EMBEDDED_TOKEN`].
    pub embeddings: Vec<f32>,
    /// For each row, the three positions that [`crate::Rope::axes`] chooses from. If there are none,
    /// all three are its position in the cache.
    pub rope_positions: Vec<[u32; 3]>,
    /// Those of the token that opens the first row's [block](Indexer::BLOCK_TOKENS), if they do not
    /// follow from counting back.
    pub first_block_rope_position: Option<[u32; 3]>,
    /// Positions of this span that see each other under [`crate::Mask::BidirectionalInRanges`], in
    /// increasing order.
    pub bidirectional: Vec<Range<usize>>,
    /// The position whose noise the first row samples with, if not its own. A draft takes that of
    /// the row that will check it.
    pub noise_position: Option<usize>,
}

/// What is wanted from one row of a span.
#[derive(Clone, Debug, Default)]
pub struct Output {
    pub row: usize,
    pub sampling: Option<Sampling>,
    /// The model's own logits, before any sampling setting.
    pub logits: bool,
    /// The hidden state after the final norm.
    pub hidden: bool,
}

impl Output {
    pub fn logits_of(row: usize) -> Self {
        Self { row, logits: true, ..Self::default() }
    }
}

/// Each list is in the order in which the step asked.
#[derive(Clone, Debug, Default)]
pub struct StepOutput<S = Snapshot> {
    pub rows: Vec<RowOutput>,
    pub snapshots: Vec<S>,
    /// An encoder's rows, end to end: all of the step's, or with pooling one for each span.
    pub values: Vec<f32>,
}

#[derive(Clone, Debug, Default)]
pub struct RowOutput {
    /// `None` if sampling was not asked for, a logit is not finite, or the mask allows nothing.
    /// After such a failure, [`SAMPLED_TOKEN`] stands for token 0.
    pub token: Option<u32>,
    /// Empty unless asked for.
    pub logits: Vec<f32>,
    /// Empty unless asked for.
    pub hidden: Vec<f32>,
}

/// A sequence's state, laid out alike for every device: each recurrent layer's floats, and then
/// the windows. Those hold, for each sliding cache and KV head, the f16 records of the tokens that
/// the next row will see, oldest first and two halves to a float. Tokens before the first are zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot(pub Vec<f32>);

impl Step {
    pub fn decode(spans: Vec<Span>) -> Self {
        Self { entry: Entry::DECODE, spans }
    }

    /// For an encoder's first entry. Each span is a whole input, and gets its slot and pages here.
    pub fn encode(mut spans: Vec<Span>) -> Self {
        let mut pages = 0..;
        for (slot, span) in spans.iter_mut().enumerate() {
            span.slot = slot;
            span.pages = pages.by_ref().take(span.end().div_ceil(PAGE_TOKENS)).collect();
        }
        Self::decode(spans)
    }

    /// For each row that an encoder returns, those of the step that it is the mean of.
    pub fn pooled_rows(&self, pooling: Pooling) -> Vec<Range<usize>> {
        let spans = self.spans_with_rows().map(|(_, rows)| rows);
        match pooling {
            Pooling::None => (0..self.rows()).map(|row| row..row + 1).collect(),
            Pooling::Mean => spans.collect(),
            Pooling::First => spans.map(|rows| rows.start..rows.start + 1).collect(),
            Pooling::Last => spans.map(|rows| rows.end - 1..rows.end).collect(),
        }
    }

    /// Each row's, in its sequence.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.spans.iter().flat_map(|span| span.position..span.end())
    }

    /// Each row's [`Span::rope_position`].
    pub fn rope_positions(&self) -> impl Iterator<Item = [u32; 3]> {
        self.spans.iter().flat_map(|it| (0..it.tokens.len()).map(|row| it.rope_position(row)))
    }

    pub fn rows(&self) -> usize {
        self.spans.iter().map(|span| span.tokens.len()).sum()
    }

    /// Each span with the rows of the step that it covers.
    pub fn spans_with_rows(&self) -> impl Iterator<Item = (&Span, Range<usize>)> {
        self.spans.iter().scan(0, |next, span| {
            let first = std::mem::replace(next, *next + span.tokens.len());
            Some((span, first..*next))
        })
    }

    /// Each wanted output with its span and its row in the step.
    pub fn outputs(&self) -> impl Iterator<Item = (&Span, &Output, usize)> {
        self.spans_with_rows().flat_map(|(span, rows)| {
            span.outputs.iter().map(move |output| (span, output, rows.start + output.row))
        })
    }

    /// The slot of each wanted snapshot, and the number of tokens before it.
    pub fn snapshots(&self) -> impl Iterator<Item = (Slot, usize)> {
        self.spans
            .iter()
            .flat_map(|it| it.snapshots.iter().map(|row| (it.slot, it.position + row + 1)))
    }

    /// The output rows alone, for causal attention that reads what this step has already written.
    pub fn output_rows(&self) -> Self {
        let runs = self.spans.iter().flat_map(|span| {
            span.outputs.chunk_by(|a, b| a.row + 1 == b.row).map(|run| Span {
                slot: span.slot,
                position: span.position + run[0].row,
                tokens: span.tokens[run[0].row..][..run.len()].to_vec(),
                pages: span.pages.clone(),
                rope_positions: run.iter().map(|it| span.rope_position(it.row)).collect(),
                ..Span::default()
            })
        });
        Self { entry: self.entry, spans: runs.collect() }
    }
}

impl Span {
    pub fn of_tokens(tokens: Vec<u32>) -> Self {
        Self { tokens, ..Self::default() }
    }

    /// For an entry with an [`crate::Op::Input`] of this width.
    pub fn of_rows(embeddings: Vec<f32>, width: usize) -> Self {
        Self { tokens: vec![0; embeddings.len() / width], embeddings, ..Self::default() }
    }

    pub fn rope_position(&self, row: usize) -> [u32; 3] {
        self.rope_positions.get(row).copied().unwrap_or([(self.position + row) as u32; 3])
    }

    /// Those of the token that opens the row's block.
    pub fn block_rope_position(&self, row: usize) -> [u32; 3] {
        let within = (self.position + row) % Indexer::BLOCK_TOKENS;
        let counted = || self.rope_position(0).map(|it| it.saturating_sub((within - row) as u32));
        match row.checked_sub(within) {
            Some(first) => self.rope_position(first),
            None => self.first_block_rope_position.unwrap_or_else(counted),
        }
    }

    pub fn noise_position(&self, row: usize) -> usize {
        self.noise_position.unwrap_or(self.position) + row
    }

    /// The bidirectional range that holds this position, or else the position alone.
    pub fn range_at(&self, position: usize) -> Range<usize> {
        let range = self.bidirectional.iter().find(|it| it.contains(&position));
        range.cloned().unwrap_or(position..position + 1)
    }

    /// The rows that are an [`EMBEDDED_TOKEN`].
    pub fn embedded_rows(&self) -> impl Iterator<Item = usize> {
        (0..self.tokens.len()).filter(|&row| self.tokens[row] == EMBEDDED_TOKEN)
    }

    /// The position after the last row.
    pub fn end(&self) -> usize {
        self.position + self.tokens.len()
    }

    /// The position after the last row that is no draft.
    pub fn committed_end(&self) -> usize {
        self.end() - self.drafts
    }
}
