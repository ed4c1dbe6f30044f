//! A step as the tables of `step.cuh`, so that launches depend on its shape alone.

use hone_gpu::{Address, Fields, Tables, replayed_rows};
use hone_graph::{PAGE_TOKENS, Span, Step};

use crate::attention_split::{Splits, View, WorkSplit};
use crate::pages::Pages;
use crate::recurrent_layout::chunks;
use crate::shape::Shape;

/// The tables open with `Step`, and then each `View`.
const STEP_BYTES: usize = 64;
const VIEW_BYTES: usize = 32;

pub fn view_offset(view: View) -> Address {
    STEP_BYTES + view.number() * VIEW_BYTES
}

/// Where a span's sequence keeps what lasts between steps.
#[derive(Clone, Copy, Default)]
pub struct SlotAddresses {
    pub state: Address,
    pub pending: Address,
    pub sampled: Address,
}

/// Everything on the GPU that a step refers to.
pub struct StepAddresses<'a> {
    pub pages: &'a Pages,
    /// The step as sliding layers see it, and their pages.
    pub windows: Option<(&'a Step, &'a Pages)>,
    /// One for each span.
    pub slots: &'a [SlotAddresses],
    /// One for each snapshot.
    pub snapshots: &'a [Address],
}

pub fn write(
    tables: &mut Tables,
    step: &Step,
    shape: &Shape,
    splits: &[WorkSplit; View::COUNT],
    addresses: &StepAddresses,
) {
    tables.reset((STEP_BYTES + View::COUNT * VIEW_BYTES) / 4);
    let [rows, spans] = write_rows(tables, step, &splits[0], addresses);
    let replayed_spans = write_replay(tables, step, addresses.slots);
    let outputs = tables.outputs(step, |span, _| addresses.slots[span].sampled);
    let outputs = tables.append(outputs);
    let numbered = step.spans.iter().enumerate();
    let all_chunks =
        numbered.flat_map(|(at, span)| chunks(span).map(move |it| [at, it.start, it.len()]));
    let chunks = tables.list(all_chunks.take(shape.chunks), |words, chunk| words.ints(chunk));
    let embeddings =
        tables.list(&step.spans, |words, it| words.floats(it.embeddings.iter().copied()));
    let indexed = step.spans.iter().filter(|_| splits[0].scores.is_some());
    let blocks = indexed.flat_map(|it| (0..it.tokens.len()).map(|row| it.block_rope_position(row)));
    let blocks = tables.append(blocks.flatten());
    let mut header = vec![rows, spans, 0, replayed_spans, outputs, chunks, embeddings, blocks];
    for (view, split) in View::all().into_iter().zip(splits) {
        header.extend(match view.number() == 0 || split.splits.is_empty() {
            true => [rows, spans],
            false => write_view(tables, step, view, split, addresses),
        });
        header.extend([0, 1].map(|list| {
            let work = split.work[list].iter().copied().chain(std::iter::repeat([usize::MAX; 4]));
            tables.list(work.take(shape.work[view.number()][list]), |words, it| words.ints(it))
        }));
    }
    tables.put(0, bytemuck::cast_slice(&header).iter().copied());
}

/// Attention reads no slot's state, and no snapshot.
fn write_view(
    tables: &mut Tables,
    step: &Step,
    view: View,
    split: &WorkSplit,
    addresses: &StepAddresses,
) -> [Address; 2] {
    let (step, pages) =
        addresses.windows.filter(|_| view.slides).unwrap_or((step, addresses.pages));
    let step = if view.outputs_only { &step.output_rows() } else { step };
    let slots = &vec![SlotAddresses::default(); step.spans.len()];
    write_rows(tables, step, split, &StepAddresses { pages, windows: None, slots, snapshots: &[] })
}

fn write_rows(
    tables: &mut Tables,
    step: &Step,
    split: &WorkSplit,
    addresses: &StepAddresses,
) -> [Address; 2] {
    let page = |span: &Span, position| addresses.pages.address(span.pages[position / PAGE_TOKENS]);
    let spans = step.spans.iter().enumerate();
    let rows = spans.flat_map(|(at, span)| (0..span.tokens.len()).map(move |row| (at, span, row)));
    let rows = tables.list(rows, |words, (index, span, row)| {
        let position = span.position + row;
        let (token, range_last) = (span.tokens[row] as usize, span.range_at(position).end - 1);
        let words = words.wide([page(span, position)]).ints([index, position, token, range_last]);
        words.ints(span.rope_position(row).map(|it| it as usize)).ints([0])
    });
    let (mut copies, mut lists) = (addresses.snapshots.iter(), Vec::new());
    for span in &step.spans {
        let positions = (0..span.end()).step_by(PAGE_TOKENS);
        let pages = tables.list(positions, |words, position| words.wide([page(span, position)]));
        let snapshots = span.snapshots.iter().zip(&mut copies);
        lists.push((pages, tables.list(snapshots, |words, (&row, &at)| words.wide([at, row]))));
    }
    let (mut next_partial, mut next_chunk) = (0, 0);
    let spans = tables.list(step.spans_with_rows().enumerate(), |words, (index, (span, rows))| {
        let (slot, (pages, snapshots)) = (addresses.slots[index], lists[index]);
        let splits = split.splits.get(index).copied().unwrap_or(Splits::NONE);
        let (first_partial, first_chunk) = (next_partial, next_chunk);
        next_chunk += chunks(span).count();
        next_partial += splits.all * rows.len();
        words
            .wide([pages, slot.state, slot.pending, slot.sampled, snapshots])
            .ints([span.snapshots.len(), rows.start, rows.len(), span.position, span.drafts])
            .ints([splits.all, first_partial, first_chunk, splits.shared, splits.shared_pages])
    });
    [rows, spans]
}

/// The accepted drafts as spans. No kernel asks about their single rows.
fn write_replay(tables: &mut Tables, step: &Step, slots: &[SlotAddresses]) -> Address {
    let counts = step.spans.iter().map(replayed_rows).zip(slots).filter(|&(count, _)| count > 0);
    let mut next_row = 0;
    tables.list(counts, |words, (count, slot)| {
        next_row += count;
        let words = words.wide([0, slot.state, slot.pending, 0, 0]);
        // Any position but zero keeps the state.
        words.ints([0, next_row - count, count, 1]).ints([0; 6])
    })
}
