//! A step as the tables of `step.cuh`, so that launches depend on its shape alone.

use hone_graph::{PAGE_TOKENS, SAMPLED_TOKEN, Sampling, Span, Step};

use crate::driver::Address;
use crate::launch::Fields;
use crate::pages::Pages;
use crate::plan::{Division, Shape, View, chunks};

/// The tables open with `Step`, and then each `View`.
const STEP_BYTES: usize = 64;
const VIEW_BYTES: usize = 32;

pub fn view_offset(view: View) -> Address {
    (STEP_BYTES + view.number() * VIEW_BYTES) as Address
}

/// Where a span's sequence keeps what lasts between steps.
#[derive(Clone, Copy, Default)]
pub struct Home {
    pub state: Address,
    pub pending: Address,
    pub sampled: Address,
}

/// Everything on the card that a step refers to.
pub struct Places<'a> {
    pub pages: &'a Pages,
    /// The step as sliding layers see it, and their pages.
    pub windows: Option<(&'a Step, &'a Pages)>,
    /// One for each span.
    pub homes: &'a [Home],
    /// One for each snapshot.
    pub snapshots: &'a [Address],
}

pub struct Tables {
    /// Where the bytes will be.
    base: Address,
    pub bytes: Vec<u8>,
}

impl Tables {
    pub fn new(
        base: Address,
        step: &Step,
        shape: &Shape,
        divisions: &[Division; View::COUNT],
        places: &Places,
    ) -> Self {
        let mut tables = Self { base, bytes: vec![0; STEP_BYTES + View::COUNT * VIEW_BYTES] };
        let [rows, spans] = tables.rows(step, &divisions[0], places);
        let [replayed_rows, replayed_spans] = tables.replay(step, places.homes);
        let outputs = tables.outputs(step, places.homes);
        let spans_chunks = step.spans.iter().enumerate().flat_map(|(index, span)| {
            chunks(span).map(move |rows| [index, rows.start, rows.len()])
        });
        let chunks = tables.list(spans_chunks.take(shape.chunks), |bytes, chunk| bytes.ints(chunk));
        let given = tables.list(&step.spans, |bytes, span| {
            bytes.extend(bytemuck::cast_slice::<_, u8>(&span.embeddings));
            bytes
        });
        let mut header =
            vec![rows, spans, replayed_rows, replayed_spans, outputs, chunks, given, 0];
        for (view, division) in View::all().into_iter().zip(divisions) {
            header.extend(match view.number() == 0 || division.splits.is_empty() {
                true => [rows, spans],
                false => tables.view_rows(step, view, division, places),
            });
            header.extend([0, 1].map(|list| {
                let padding = std::iter::repeat([usize::MAX; 3]);
                let work = division.work[list].iter().copied().chain(padding);
                tables.list(work.take(shape.work[view.number()][list]), |bytes, it| bytes.ints(it))
            }));
        }
        tables.bytes[..8 * header.len()].copy_from_slice(bytemuck::cast_slice(&header));
        tables
    }

    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        write: impl FnMut(&mut Vec<u8>, T) -> &mut Vec<u8>,
    ) -> Address {
        self.bytes.resize(self.bytes.len().next_multiple_of(16), 0);
        let address = self.base + self.bytes.len() as Address;
        items.into_iter().fold(&mut self.bytes, write);
        address
    }

    /// Attention reads no sequence's home, and no snapshot.
    fn view_rows(
        &mut self,
        step: &Step,
        view: View,
        division: &Division,
        places: &Places,
    ) -> [Address; 2] {
        let (step, pages) = places.windows.filter(|_| view.slides).unwrap_or((step, places.pages));
        let step = if view.outputs_only { &step.output_rows() } else { step };
        let homes = &vec![Home::default(); step.spans.len()];
        self.rows(step, division, &Places { pages, windows: None, homes, snapshots: &[] })
    }

    fn rows(&mut self, step: &Step, division: &Division, places: &Places) -> [Address; 2] {
        let page =
            |span: &Span, position: usize| places.pages.address(span.pages[position / PAGE_TOKENS]);
        let spans = || step.spans.iter().enumerate();
        let rows = spans()
            .flat_map(|(index, span)| (0..span.tokens.len()).map(move |row| (index, span, row)));
        let rows = self.list(rows, |bytes, (index, span, row)| {
            let position = span.position + row;
            bytes.wide([page(span, position)]).ints([index, position, span.tokens[row] as usize, 0])
        });
        let mut copies = places.snapshots.iter();
        let mut lists = Vec::new();
        for span in &step.spans {
            let positions = (0..span.end()).step_by(PAGE_TOKENS);
            let pages = self.list(positions, |bytes, position| bytes.wide([page(span, position)]));
            let snapshots = span.snapshots.iter().zip(&mut copies);
            lists.push((
                pages,
                self.list(snapshots, |bytes, (&row, &copy)| bytes.wide([copy, row as u64])),
            ));
        }
        let (mut next_partial, mut next_chunk) = (0, 0);
        let spans =
            self.list(step.spans_with_rows().enumerate(), |bytes, (index, (span, rows))| {
                let (home, (pages, snapshots), splits) = (
                    places.homes[index],
                    lists[index],
                    division.splits.get(index).copied().unwrap_or(1),
                );
                let (first_partial, first_chunk) = (next_partial, next_chunk);
                next_chunk += chunks(span).count();
                next_partial += splits * rows.len();
                bytes
                    .wide([pages, home.state, home.pending, home.sampled, snapshots])
                    .ints([
                        span.snapshots.len(),
                        rows.start,
                        rows.len(),
                        span.position,
                        span.drafts,
                    ])
                    .ints([splits, first_partial, first_chunk])
            });
        [rows, spans]
    }

    fn replay(&mut self, step: &Step, homes: &[Home]) -> [Address; 2] {
        let counts =
            || step.spans.iter().map(replayed_rows).zip(homes).filter(|&(count, _)| count > 0);
        let rows =
            counts().enumerate().flat_map(|(index, (count, _))| std::iter::repeat_n(index, count));
        let rows = self.list(rows, |bytes, index| bytes.wide([0]).ints([index, 0, 0, 0]));
        let mut next_row = 0;
        let spans = self.list(counts(), |bytes, (count, home)| {
            next_row += count;
            // Any position but zero keeps the state.
            bytes.wide([0, home.state, home.pending, 0, 0]).ints([
                0,
                next_row - count,
                count,
                1,
                0,
                0,
                0,
                0,
            ])
        });
        [rows, spans]
    }

    fn outputs(&mut self, step: &Step, homes: &[Home]) -> Address {
        let mut records = Vec::new();
        for ((span, rows), home) in step.spans_with_rows().zip(homes) {
            let last_sampled = span.outputs.iter().rposition(|output| output.sampling.is_some());
            for (index, output) in span.outputs.iter().enumerate() {
                let sampling = output.sampling.as_ref().unwrap_or(&Sampling::GREEDY);
                let words = sampling.mask.as_deref();
                let mask = words.map_or(0, |words| {
                    self.list([words], |bytes, words| {
                        bytes.extend(bytemuck::cast_slice::<_, u8>(words));
                        bytes
                    })
                });
                let penalties = sampling.penalties.as_ref();
                let counts = penalties.map_or(&[][..], |it| &it.counts);
                let penalised = self.list(counts, |bytes, &(token, count)| {
                    bytes.ints([token as usize, count as usize])
                });
                let uncounted = penalties.is_some() && span.tokens[0] == SAMPLED_TOKEN;
                let sampled = if last_sampled == Some(index) { home.sampled } else { 0 };
                (&mut records)
                    .wide([
                        sampled,
                        mask,
                        penalised,
                        sampling.noise_key(span.position + output.row),
                    ])
                    .ints([rows.start + output.row, output.sampling.is_some().into()])
                    .ints([words.map_or(0, <[u32]>::len), counts.len()])
                    .ints([
                        if uncounted { rows.start } else { usize::MAX },
                        sampling.top_k.min(1 << 30),
                    ])
                    .floats(
                        penalties.map_or([1.0, 0.0, 0.0], |it| {
                            [it.repetition, it.presence, it.frequency]
                        }),
                    )
                    .floats([sampling.temperature, sampling.top_p, sampling.min_p.ln().min(0.0)]);
            }
        }
        self.list([records], |bytes, records| {
            bytes.extend(records);
            bytes
        })
    }
}

/// The accepted drafts that enter the recurrent state before a span's own rows.
pub fn replayed_rows(span: &Span) -> usize {
    if span.position > 0 { span.accepted_drafts } else { 0 }
}
