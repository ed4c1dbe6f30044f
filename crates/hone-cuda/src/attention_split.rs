//! Dividing a step's context among attention's blocks.

use std::ops::Range;

use hone_graph::{Attention, Indexer, Op, PAGE_TOKENS, Span, Step};

use crate::model::Model;
use crate::scratch::SPARE_PARTIALS;

/// Spans with up to this many queries for a KV head go on the first work list, whose blocks give
/// each warp other keys. The second list's blocks give each warp other queries.
const FEW_QUERIES: usize = 32;
/// Reading shared pages once takes more blocks, so it has to save this many reads of a page.
const LEAST_SAVED_PAGES: usize = 64;

/// The layers that see a step alike: they take the same rows, and read the same pages.
#[derive(Clone, Copy)]
pub struct View {
    pub slides: bool,
    /// Whether they come after the step's other rows have been dropped.
    pub outputs_only: bool,
}

impl View {
    pub const COUNT: usize = 4;

    pub fn all() -> [Self; Self::COUNT] {
        std::array::from_fn(|number| Self { slides: number % 2 == 1, outputs_only: number >= 2 })
    }

    pub fn number(self) -> usize {
        usize::from(self.slides) + 2 * usize::from(self.outputs_only)
    }
}

/// A view's attention, divided into blocks. It is empty if no layer has the view.
#[derive(Default)]
pub struct WorkSplit {
    rows: usize,
    /// One for each span.
    pub splits: Vec<Splits>,
    /// As `Work` in `step.cuh`.
    pub work: [Vec<[usize; 4]>; 2],
    /// [`Indexer::most_scores`], if the layers have an indexer.
    pub scores: Option<usize>,
}

/// The parts that a span's context is cut into.
#[derive(Clone, Copy)]
pub struct Splits {
    pub all: usize,
    /// The first of them, which cover the pages that it shares with its neighbours.
    pub shared: usize,
    pub shared_pages: usize,
}

impl Splits {
    pub const NONE: Self = Self { all: 1, shared: 0, shared_pages: 0 };
}

/// Pages that the rows of some spans attend to.
struct Reading {
    spans: Range<usize>,
    pages: usize,
    /// Whether all spans read the same pages, in the same blocks.
    is_shared: bool,
}

impl WorkSplit {
    pub fn is_fine(&self) -> bool {
        self.rows <= 64 && self.splits.iter().any(|splits| splits.all > 4)
    }

    /// Coarse, so that a growing context needs few recordings.
    pub fn padded_lens(&self) -> [usize; 2] {
        self.work.each_ref().map(|work| match work.len() {
            0 => 0,
            len => len.next_multiple_of((len.next_power_of_two() / 4).clamp(2, 32)),
        })
    }
}

impl Model {
    pub fn split_attention(&self, step: &Step) -> [WorkSplit; View::COUNT] {
        let ops = &self.graph.all_ops()[self.graph.entry(step.entry)];
        let drops_rows = step.outputs().count() < step.rows();
        let cut = ops.iter().position(|op| drops_rows && matches!(op, Op::KeepOutputRows { .. }));
        let (early, late) = ops.split_at(cut.unwrap_or(ops.len()));
        View::all().map(|View { slides, outputs_only }| {
            let ops = if outputs_only { late } else { early };
            match ops.iter().filter_map(Op::attention).find(|it| it.window.is_some() == slides) {
                Some(Attention { indexer: Some(it), .. }) => self.split_indexed(step, it),
                Some(_) if outputs_only => self.split_spans(&step.output_rows(), slides),
                Some(_) => self.split_spans(step, slides),
                None => WorkSplit::default(),
            }
        })
    }

    /// The most query heads that share a KV head.
    fn largest_group(&self, slides: bool) -> usize {
        self.attention_layers(slides).map(|it| it.heads / it.kv_heads).max().unwrap_or(1)
    }

    /// Once a span is sparse, each row has blocks of its own, all on the first list.
    fn split_indexed(&self, step: &Step, indexer: &Indexer) -> WorkSplit {
        let (scores, rows) = (Some(indexer.most_scores(step)), step.rows());
        if scores == Some(0) {
            return WorkSplit { scores, ..self.split_spans(step, false) };
        }
        let layer = self.widest_attention(false).expect("a layer has the view");
        let blocks = self.attention_blocks(layer, 0);
        let tiles = self.largest_group(false).div_ceil(blocks.queries());
        let most = indexer.chosen.div_ceil(2 * Indexer::PAGE_BLOCKS).min(1 + SPARE_PARTIALS / rows);
        let wave = self.chip.multiprocessors * blocks.resident;
        let all = (wave / (rows * tiles * layer.kv_heads)).clamp(1, most);
        let work = step.spans.iter().enumerate().flat_map(|(span, it)| {
            let of_row = move |row| (0..tiles * all).map(move |at| [span, at / all, at % all, row]);
            (0..it.tokens.len()).flat_map(of_row)
        });
        let splits = vec![Splits { all, ..Splits::NONE }; step.spans.len()];
        WorkSplit { rows, splits, work: [work.collect(), Vec::new()], scores }
    }

    fn split_spans(&self, step: &Step, slides: bool) -> WorkSplit {
        let splits = vec![Splits { all: 0, ..Splits::NONE }; step.spans.len()];
        let mut split = WorkSplit { rows: step.rows(), splits, ..WorkSplit::default() };
        let layer = self.widest_attention(slides).expect("a layer has the view");
        let group = self.largest_group(slides);
        let rows = |spans: Range<usize>| -> usize {
            step.spans[spans].iter().map(|it| it.tokens.len()).sum()
        };
        // The first span of each matrix of queries, with its rows.
        let matrices = |it: &Reading| match it.is_shared {
            true => vec![(it.spans.start, rows(it.spans.clone()))],
            false => Vec::from_iter(it.spans.clone().map(|at| (at, rows(at..at + 1)))),
        };
        let list_of = |it: &Reading| usize::from(matrices(it)[0].1 * group > FEW_QUERIES);
        let blocks = [0, 1].map(|list| self.attention_blocks(layer, list));
        let tiles = |list: usize, rows: usize| (rows * group).div_ceil(blocks[list].queries());

        let readings = readings(&step.spans, layer, FEW_QUERIES / group);
        let (mut spare, mut all_pages) = (SPARE_PARTIALS, [0; 2]);
        for reading in &readings {
            let list = list_of(reading);
            let tiles: usize = matrices(reading).iter().map(|it| tiles(list, it.1)).sum();
            all_pages[list] += layer.kv_heads * tiles * reading.pages;
            spare -= if reading.is_shared { rows(reading.spans.clone()) } else { 0 };
        }
        for reading @ &Reading { ref spans, pages, is_shared } in &readings {
            let (list, all_rows) = (list_of(reading), rows(spans.clone()));
            // A window is too short to fill the GPU, so its decode waits on the longest split.
            let fewest_pages = [if slides { 1 } else { 2 }, 4][list];
            // One wave of blocks, each with the same number of pages.
            let wave = self.chip.multiprocessors * blocks[list].resident;
            let most = pages.div_ceil(fewest_pages).min(1 + spare / all_rows);
            let count = (wave * pages / all_pages[list]).clamp(1, most);
            // The longest split decides, so more than are needed for its length only crowd the SMs.
            let count = pages.div_ceil(pages.div_ceil(count));
            spare -= (count - 1) * all_rows;
            let Splits { all: first, .. } = split.splits[spans.start];
            for splits in &mut split.splits[spans.clone()] {
                splits.all += count;
                if is_shared {
                    (splits.shared, splits.shared_pages) = (count, pages);
                }
            }
            for (span, rows) in matrices(reading) {
                let shared_rows = if is_shared { rows } else { 0 };
                // Later queries see more, so they start first.
                split.work[list].extend((0..tiles(list, rows)).rev().flat_map(|tile| {
                    (first..first + count).map(move |split| [span, tile, split, shared_rows])
                }));
            }
        }
        split
    }
}

/// Neighbouring spans of up to `most_rows` read a common prefix together, and then each its own rest.
fn readings(spans: &[Span], layer: &Attention, most_rows: usize) -> Vec<Reading> {
    // Those that the last row sees.
    let pages = |span: &Span| {
        span.end().div_ceil(PAGE_TOKENS) - layer.first_seen(span.end() - 1) / PAGE_TOKENS
    };
    // Each row that shares needs one more partial result.
    let few = spans.iter().map(|it| it.tokens.len()).filter(|&rows| rows <= most_rows);
    let may_share = layer.window.is_none() && few.sum::<usize>() <= SPARE_PARTIALS / 2;
    let finished = |span: &Span| match may_share && span.tokens.len() <= most_rows {
        true => span.position / PAGE_TOKENS,
        false => 0,
    };
    let (mut readings, mut start) = (Vec::new(), 0);
    while let Some(first) = spans.get(start) {
        let (mut others, mut shared) = (0, finished(first));
        for next in &spans[start + 1..] {
            let pairs = first.pages[..shared].iter().zip(&next.pages[..finished(next)]);
            let common = pairs.take_while(|(a, b)| a == b).count();
            if (others + 1) * common <= others * shared {
                break;
            }
            (others, shared) = (others + 1, common);
        }
        if others * shared < LEAST_SAVED_PAGES {
            (others, shared) = (0, 0);
        }
        let run = start..start + 1 + others;
        let own = spans[run.clone()].iter().map(pages).max().unwrap_or(0) - shared;
        if shared > 0 {
            readings.push(Reading { spans: run.clone(), pages: shared, is_shared: true });
        }
        start = run.end;
        readings.push(Reading { spans: run, pages: own, is_shared: false });
    }
    readings
}

#[cfg(test)]
mod tests {
    use hone_graph::{Pairing, Rope};

    use super::*;

    #[test]
    fn neighbours_share_the_prefix_that_saves_most() {
        // Each has the first pages of one prompt, and then two of its own.
        let spans = [(0, 1), (100, 1), (90, 2), (100, 1), (3, 1), (3, 1), (100, 9), (100, 1)];
        let span = |(number, (shared, rows)): (u32, (u32, usize))| Span {
            position: (shared as usize + 1) * PAGE_TOKENS,
            tokens: vec![0; rows],
            pages: (0..shared).chain([1000 + 2 * number, 1001 + 2 * number]).collect(),
            ..Span::default()
        };
        let spans = Vec::from_iter((0..).zip(spans).map(span));
        let layer = Attention::new([1, 1, 64], Rope::new(Vec::new(), Pairing::Halves));
        let shared = |layer| {
            let all = readings(&spans, layer, 4).into_iter();
            Vec::from_iter(all.filter(|it| it.is_shared).map(|it| (it.spans, it.pages)))
        };
        assert_eq!(shared(&layer), [(1..4, 90)]);
        let sliding = Attention { window: Some(512), ..layer.clone() };
        assert_eq!(shared(&sliding), []);
    }
}
