//! What kernels read of a step: one array of words, whose sections lie where the shape says.

use hone_graph::{Output, PAGE_TOKENS, SAMPLED_TOKEN, Span, Step};

use crate::launch::{NONE, words};
use crate::model::Model;
use crate::sequences::{Held, Sequences};
use crate::shape::{Shape, runs_of};

/// Marks a slot's number in place of a token.
const SAMPLED: u32 = 1 << 31;
const ROW_WORDS: usize = 4;
const SPAN_WORDS: usize = 8;
const RUN_WORDS: usize = 8;
const OUTPUT_WORDS: usize = 16;
/// The `LEAST_SCORE` of a row without min-p. It is finite, since Metal assumes so.
const NO_LEAST_SCORE: f32 = -100.0;

/// Lists whose length the shape does not tell come after these, and are named by their entries.
pub struct Sections {
    pub tokens: usize,
    /// For all rows, and for the outputs.
    pub rows: [usize; 2],
    pub spans: usize,
    pub snapshots: usize,
    pub outputs: usize,
    /// As in [`Shape::runs`].
    pub runs: [[usize; 2]; 2],
    /// Each row's sines and cosines, for each of the model's rotations. A GPU's are too coarse.
    pub turns: Vec<usize>,
    pub given: usize,
    end: usize,
}

impl Sections {
    pub fn of(model: &Model, shape: &Shape) -> Self {
        let mut end = 0;
        let mut take = |words: usize| {
            end += words;
            end - words
        };
        let given = model.graph.draft_width().filter(|_| shape.takes_draft_entry).unwrap_or(0);
        Self {
            tokens: take(shape.rows),
            rows: [shape.rows, shape.outputs].map(|rows| take(ROW_WORDS * rows)),
            spans: take(SPAN_WORDS * shape.spans),
            snapshots: take(shape.rows),
            outputs: take(OUTPUT_WORDS * shape.outputs),
            runs: shape.runs.map(|runs| runs.map(|it| take(RUN_WORDS * it.count))),
            turns: model
                .ropes
                .iter()
                .map(|it| take(2 * shape.rows * it.frequencies.len()))
                .collect(),
            given: take(shape.rows * given),
            end: take(0),
        }
    }
}

struct Tables<'a> {
    words: &'a mut Vec<u32>,
}

impl Tables<'_> {
    fn put(&mut self, at: usize, words: impl IntoIterator<Item = u32>) {
        self.words[at..].iter_mut().zip(words).for_each(|(place, word)| *place = word);
    }

    /// Returns where the list starts.
    fn append(&mut self, list: impl IntoIterator<Item = u32>) -> usize {
        let start = self.words.len();
        self.words.extend(list);
        start
    }

    fn output(&mut self, span: &Span, output: &Output, row: usize) -> Vec<u32> {
        let Some(sampling) = &output.sampling else { return words![false, NONE] };
        let last = span.outputs.iter().rfind(|it| it.sampling.is_some());
        let slot = last.filter(|last| last.row == output.row).map(|_| span.slot);
        let (mask, penalties) = (sampling.mask.as_deref(), sampling.penalties.as_ref());
        let is_uncounted = penalties.is_some() && span.tokens[0] == SAMPLED_TOKEN;
        let counts = penalties.map_or(&[][..], |it| &it.counts);
        let noise = sampling.noise_key(span.position + output.row);
        words![
            true,
            slot,
            is_uncounted.then_some(row - output.row),
            sampling.temperature,
            sampling.top_k.min(i32::MAX as usize),
            sampling.top_p,
            sampling.min_p.ln().clamp(NO_LEAST_SCORE, 0.0),
            noise as u32,
            (noise >> 32) as u32,
            mask.map(|mask| self.append(mask.iter().copied())),
            mask.map_or(0, <[u32]>::len),
            self.append(counts.iter().flat_map(|&(token, count)| [token, count])),
            counts.len(),
            penalties.map_or(1.0, |it| it.repetition),
            penalties.map_or(0.0, |it| it.presence),
            penalties.map_or(0.0, |it| it.frequency),
        ]
    }
}

/// The step's memory has been committed.
pub fn write(
    words: &mut Vec<u32>,
    model: &Model,
    sequences: &Sequences,
    step: &Step,
    shape: &Shape,
) {
    let (at, Sequences { pages, windows, states, .. }) = (Sections::of(model, shape), sequences);
    words.clear();
    words.resize(at.end, NONE);
    let (mut tables, mut page_lists, mut snapshots) = (Tables { words }, Vec::new(), 0..);
    for (index, (span, rows)) in step.spans_with_rows().enumerate() {
        let (len, window) =
            (span.end().div_ceil(PAGE_TOKENS), sequences.window_pages.table(span.slot));
        let own = tables.append(span.pages[..len].iter().map(|&page| pages.place(page)));
        let sliding = tables.append(window.iter().map(|&page| windows.place(page)));
        page_lists.push([own, if window.is_empty() { own } else { sliding }]);

        let token = |&it: &u32| if it == SAMPLED_TOKEN { SAMPLED | span.slot as u32 } else { it };
        tables.put(at.tokens + rows.start, span.tokens.iter().map(token));
        for (row, position) in rows.clone().zip(span.position..) {
            let [page, window] =
                page_lists[index].map(|it| tables.words[it + position / PAGE_TOKENS]);
            tables.put(at.rows[0] + ROW_WORDS * row, [position as u32, page, window, row as u32]);
            for (rope, start) in model.ropes.iter().zip(&at.turns) {
                let turns = rope.sin_cos(position).flat_map(|(sin, cos)| [sin, cos]);
                tables.put(start + 2 * row * rope.frequencies.len(), turns.map(f32::to_bits));
            }
        }
        let is_blank = sequences.is_blank(span);
        let entry = words![
            rows.start,
            rows.len(),
            span.drafts,
            if is_blank { 0 } else { span.accepted_drafts },
            states.place(Held::State(span.slot)),
            states.place(Held::Drafts(span.slot)),
            is_blank,
        ];
        tables.put(at.spans + SPAN_WORDS * index, entry);
        for (row, number) in span.snapshots.iter().zip(&mut snapshots) {
            tables.put(at.snapshots + rows.start + row, [states.place(Held::Snapshot(number))]);
        }
    }
    tables
        .put(at.given, step.spans.iter().flat_map(|span| &span.embeddings).map(|it| it.to_bits()));
    for (index, (span, output, row)) in step.outputs().enumerate() {
        let (entry, source) = (tables.output(span, output, row), at.rows[0] + ROW_WORDS * row);
        tables.put(at.outputs + OUTPUT_WORDS * index, entry);
        tables.words.copy_within(source..source + ROW_WORDS, at.rows[1] + ROW_WORDS * index);
    }
    for (runs, start) in runs_of(step).into_iter().flatten().zip(at.runs.into_iter().flatten()) {
        let mut before = 0;
        for (index, run) in runs.into_iter().enumerate() {
            let (len, [pages, window]) = (run.rows.len(), page_lists[run.span]);
            let entry = words![run.rows.start, len, run.position, pages, window, before];
            tables.put(start + RUN_WORDS * index, entry);
            before += len;
        }
    }
}
