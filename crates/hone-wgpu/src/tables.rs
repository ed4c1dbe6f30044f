//! What kernels read of a step: one array of words, whose sections lie where the shape says.

use hone_gpu::{OUTPUT_WORDS, PendingDrafts, Tables};
use hone_graph::{PAGE_TOKENS, SAMPLED_TOKEN, Step};

use crate::launch::words;
use crate::model::Model;
use crate::sequences::{Sequences, StateKey};
use crate::shape::{Shape, runs_of};

/// Marks a slot's number in place of a token.
const SAMPLED: u32 = 1 << 31;
const ROW_WORDS: usize = 4;
const SPAN_WORDS: usize = 8;
const RUN_WORDS: usize = 8;

/// Lists whose length the shape does not tell come after these, and are named by their entries.
pub struct Sections {
    pub tokens: usize,
    /// For all rows, and for the outputs.
    pub rows: [usize; 2],
    pub spans: usize,
    pub snapshots: usize,
    pub outputs: usize,
    /// As in [`crate::shape::Geometry::runs`].
    pub runs: [[usize; 2]; 2],
    /// Each row's sines and cosines, for each of the model's rotations. A GPU's are too coarse.
    pub turns: Vec<usize>,
    /// With an indexer, the same for the token that opens each row's block.
    pub block_turns: Vec<usize>,
    /// If a span is sparse, a run for each row, which ends with its position.
    pub sparse_runs: usize,
    /// An encoder's three for each row.
    pub positions: usize,
    pub embeddings: usize,
    end: usize,
}

impl Sections {
    pub fn of(model: &Model, shape: &Shape) -> Self {
        let mut end = 0;
        let mut take = |words: usize| {
            end += words;
            end - words
        };
        let embeddings = model.graph.input_width(shape.entry).unwrap_or(0);
        let indexed_rows = model.graph.indexer(shape.entry).map_or(0, |_| shape.rows);
        let [turns, block_turns] = [shape.rows, indexed_rows].map(|rows| {
            model.ropes.iter().map(|it| take(2 * rows * it.frequencies.len())).collect()
        });
        Self {
            tokens: take(shape.rows),
            rows: [shape.rows, shape.outputs].map(|rows| take(ROW_WORDS * rows)),
            spans: take(SPAN_WORDS * shape.spans),
            snapshots: take(shape.rows),
            outputs: take(OUTPUT_WORDS * shape.outputs),
            runs: shape.runs.map(|runs| runs.map(|it| take(RUN_WORDS * it.count))),
            turns,
            block_turns,
            sparse_runs: take(if shape.scores > 0 { RUN_WORDS * shape.rows } else { 0 }),
            positions: take(if model.graph.is_encoder() { 3 * shape.rows } else { 0 }),
            embeddings: take(shape.rows * embeddings),
            end: take(0),
        }
    }
}

/// The step's memory has been committed.
pub fn write(
    tables: &mut Tables,
    model: &Model,
    (sequences, drafts): (&Sequences, &PendingDrafts),
    step: &Step,
    shape: &Shape,
) {
    let (at, Sequences { pages, windows, states, .. }) = (Sections::of(model, shape), sequences);
    tables.reset(at.end);
    let indexer = model.graph.indexer(step.entry);
    let (mut page_lists, mut snapshots) = (Vec::new(), 0..);
    for (index, (span, rows)) in step.spans_with_rows().enumerate() {
        let (len, window) = (span.end().div_ceil(PAGE_TOKENS), windows.table(span.slot));
        let own = tables.append(span.pages[..len].iter().map(|&page| pages.place(page)));
        let sliding = tables.append(window.iter().map(|&page| windows.memory.place(page)));
        page_lists.push([own, if window.is_empty() { own } else { sliding }]);

        let token = |&it: &u32| if it == SAMPLED_TOKEN { SAMPLED | span.slot as u32 } else { it };
        tables.put(at.tokens + rows.start, span.tokens.iter().map(token));
        for (row, position) in rows.clone().zip(span.position..) {
            let [page, window] =
                page_lists[index].map(|it| tables.words[it + position / PAGE_TOKENS]);
            tables.put(at.rows[0] + ROW_WORDS * row, [position as u32, page, window, row as u32]);
            let within = position - span.position;
            put_turns(tables, model, (&at.turns, row), span.rope_position(within));
            let Some(indexer) = indexer else { continue };
            put_turns(tables, model, (&at.block_turns, row), span.block_rope_position(within));
            if shape.scores > 0 {
                let (last, none) = (indexer.tokens_at(position) - 1, None::<usize>);
                let run = words![row, 1_usize, last, own, own, row, none, position];
                tables.put(at.sparse_runs + RUN_WORDS * row, run);
            }
        }
        let is_blank = drafts.starts_from_zero(span);
        let entry = words![
            rows.start,
            rows.len(),
            span.drafts,
            if is_blank { 0 } else { span.accepted_drafts },
            states.place(StateKey::State(span.slot)),
            states.place(StateKey::Drafts(span.slot)),
            is_blank,
        ];
        tables.put(at.spans + SPAN_WORDS * index, entry);
        for (row, number) in span.snapshots.iter().zip(&mut snapshots) {
            tables.put(at.snapshots + rows.start + row, [states.place(StateKey::Snapshot(number))]);
        }
    }
    if model.graph.is_encoder() {
        tables.put(at.positions, step.rope_positions().flatten());
    }
    tables.put(
        at.embeddings,
        step.spans.iter().flat_map(|span| &span.embeddings).map(|it| it.to_bits()),
    );
    let outputs = tables.outputs(step, |_, span| span.slot);
    tables.put(at.outputs, outputs);
    for (index, (_, _, row)) in step.outputs().enumerate() {
        let source = at.rows[0] + ROW_WORDS * row;
        tables.words.copy_within(source..source + ROW_WORDS, at.rows[1] + ROW_WORDS * index);
    }
    for (runs, start) in runs_of(step).into_iter().flatten().zip(at.runs.into_iter().flatten()) {
        let mut before = 0;
        for (index, run) in runs.into_iter().enumerate() {
            let (len, [pages, window]) = (run.rows.len(), page_lists[run.span]);
            let span = &step.spans[run.span];
            let lasts =
                (run.position..run.position + len).map(|at| span.range_at(at).end as u32 - 1);
            let lasts = (!span.bidirectional.is_empty()).then(|| tables.append(lasts));
            let entry = words![run.rows.start, len, run.position, pages, window, before, lasts];
            tables.put(start + RUN_WORDS * index, entry);
            before += len;
        }
    }
}

fn put_turns(tables: &mut Tables, model: &Model, (starts, row): (&[usize], usize), at: [u32; 3]) {
    for (rope, start) in model.ropes.iter().zip(starts) {
        let turns = rope.sin_cos(at).flat_map(|(sin, cos)| [sin, cos]);
        tables.put(start + 2 * row * rope.frequencies.len(), turns.map(f32::to_bits));
    }
}
