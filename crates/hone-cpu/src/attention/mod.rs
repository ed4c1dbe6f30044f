//! Attention straight from the pages, read once for all the queries that share a KV head.

#![allow(unsafe_code)]

mod encoder;
mod layout;
mod sparse;
mod tile;

use std::f32::consts::LOG2_E;
use std::ops::Range;

use hone_graph::{Attention, Indexer, PAGE_TOKENS, Rope, Span, Step};

pub use self::layout::Layout;
use self::tile::{Accumulator, Bias};
use crate::memory::{Buffer, Rows, Scratch, Shared, SharedRows};
use crate::op_context::OpContext;
use crate::pages::Cache;
use crate::setting::Setting;
use crate::simd::math::{gated, hadamard, rms_norm, scale, vectors, vectors_mut};
use crate::simd::{Prefetcher, Simd, at_level, tiles};
use crate::weights::Weights;

const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;

/// The working memory of attention.
#[derive(Default)]
pub struct AttentionKernel {
    /// The rotation and the positions that `sin_cos` was computed for. Layers usually share them.
    sin_cos_key: Option<(Rope, Vec<[u32; 3]>)>,
    sin_cos: Vec<(f32, f32)>,
    /// The splits' partial results, or an encoder's keys and values.
    partials: Buffer,
}

/// What an op reads besides its queries.
#[derive(Clone, Copy, Default)]
pub struct Inputs<'a> {
    pub kv: Option<[&'a Rows; 2]>,
    /// An indexer's queries and keys.
    pub index: Option<[&'a Rows; 2]>,
    pub sinks: Option<&'a Rows>,
    pub distance_bias: Option<&'a Rows>,
}

/// What the tasks of one op share.
struct Layer<'a> {
    attention: &'a Attention,
    inputs: Inputs<'a>,
    weights: &'a Weights,
    sin_cos: &'a [(f32, f32)],
    cache: Cache<'a>,
    setting: Setting,
}

/// Some queries of one KV head, and some of the pages that they attend to.
struct Split<'a> {
    span: &'a Span,
    first_row: usize,
    head: usize,
    /// Counted through the span: all of a row's queries for this head, then the next row's.
    queries: Range<usize>,
    pages: Range<usize>,
    /// For a row of a sparse span, the blocks that fill those pages. Otherwise none.
    blocks: &'a [usize],
    /// Whether it is the first part for these queries.
    is_first: bool,
    /// Its floats in [`AttentionKernel::partials`].
    partials: Range<usize>,
}

impl AttentionKernel {
    /// Writes the rows' keys and values, if there are any, and then attends, if there are queries.
    pub fn run(
        &mut self,
        cx: &mut OpContext,
        (attention, cache): (&Attention, Cache),
        step: &Step,
        inputs @ Inputs { kv, index, .. }: Inputs,
        queries: Option<(&Rows, &mut Rows)>,
    ) {
        self.update_sin_cos(&attention.rope, step);
        let (setting, weights) = (cx.setting, cx.weights);
        let layer = Layer { attention, inputs, weights, sin_cos: &self.sin_cos, cache, setting };
        if let Some(kv) = kv {
            let mut writes = Vec::new();
            for (span, rows) in step.spans_with_rows() {
                let pages = span.position / PAGE_TOKENS..span.end().div_ceil(PAGE_TOKENS);
                writes.extend(pages.map(|page| (span, rows.start, page)));
            }
            cx.for_each(writes.len() * attention.kv_heads, &|task, scratch| {
                let (write, head) = (writes[task / attention.kv_heads], task % attention.kv_heads);
                at_level!(setting.level, |s| layer.store_kv(s, write, head, kv, scratch));
            });
        }

        let Some((queries, output)) = queries else { return };
        let indexed = attention.indexer.zip(index);
        let selected = indexed.map(|(it, inputs)| layer.select(cx, (it, step), inputs));
        let parts = layer.plan(step, selected.as_deref().unwrap_or_default());
        let partials = self.partials.take(parts.last().map_or(0, |part| part.partials.end));
        let shared = Shared::new(partials);
        cx.for_each(parts.len(), &|task, scratch| {
            // SAFETY: each part has its own partials.
            let partials = unsafe { shared.part(parts[task].partials.clone()) };
            at_level!(setting.level, |s| layer.scan(s, &parts[task], queries, partials, scratch));
        });

        let blocks: Vec<_> = parts.chunk_by(|_, next| !next.is_first).collect();
        let output = output.resize(step.rows(), attention.heads * attention.value_size).share();
        cx.for_each(blocks.len(), &|task, _| {
            at_level!(setting.level, |s| layer.merge(s, blocks[task], partials, queries, &output));
        });
    }

    fn update_sin_cos(&mut self, rope: &Rope, step: &Step) {
        let positions: Vec<_> = step.rope_positions().collect();
        if self.sin_cos_key.as_ref().is_none_or(|known| (&known.0, &known.1) != (rope, &positions))
        {
            self.sin_cos.clear();
            self.sin_cos.extend(positions.iter().flat_map(|&position| rope.sin_cos(position)));
            self.sin_cos_key = Some((rope.clone(), positions));
        }
    }
}

impl Layer<'_> {
    fn group(&self) -> usize {
        self.attention.heads / self.attention.kv_heads
    }

    /// The row of the step and the query head that a part's query stands for.
    fn locate(&self, part: &Split, query: usize) -> (usize, usize) {
        (part.first_row + query / self.group(), part.head * self.group() + query % self.group())
    }

    /// Splits along the sequence only where whole blocks of queries would leave threads idle.
    fn plan<'a>(&self, step: &'a Step, selected: &'a [Vec<usize>]) -> Vec<Split<'a>> {
        let mut blocks = Vec::new();
        for (span, rows) in step.spans_with_rows() {
            let count = rows.len() * self.group();
            for head in 0..self.attention.kv_heads {
                if self.attention.indexer.is_some_and(|it| it.is_sparse(span)) {
                    blocks.extend(selected[rows.clone()].iter().enumerate().map(|(row, own)| {
                        let queries = row * self.group()..(row + 1) * self.group();
                        let pages = 0..own.len().div_ceil(Indexer::PAGE_BLOCKS);
                        (span, rows.start, head, &own[..], queries, pages)
                    }));
                    continue;
                }
                for first in (0..count).step_by(self.setting.rows) {
                    let queries = first..count.min(first + self.setting.rows);
                    let last = span.position + (queries.end - 1) / self.group();
                    let end = self.attention.reach(span, last).end;
                    let start = self.attention.first_seen(span.position + first / self.group());
                    let pages = start / PAGE_TOKENS..end.div_ceil(PAGE_TOKENS);
                    blocks.push((span, rows.start, head, &[], queries, pages));
                }
            }
        }
        let total: usize =
            blocks.iter().map(|(.., queries, pages)| queries.len() * pages.len()).sum();
        let target = total.div_ceil(self.setting.threads * self.setting.splits);
        let (mut parts, mut end) = (Vec::new(), 0);
        for (span, first_row, head, own_blocks, queries, pages) in blocks {
            let count = (queries.len() * pages.len()).div_ceil(target).min(pages.len());
            let border = |index: usize| pages.start + pages.len() * index / count;
            for index in 0..count {
                let partials =
                    end..end + queries.len() * Accumulator::len(self.attention.value_size);
                end = partials.end;
                parts.push(Split {
                    span,
                    first_row,
                    head,
                    queries: queries.clone(),
                    pages: border(index)..border(index + 1),
                    blocks: own_blocks,
                    is_first: index == 0,
                    partials,
                });
            }
        }
        parts
    }

    /// Sets `head` to the query, key or value at `column` of a row, as it meets the cache.
    #[inline(always)]
    fn prepare<S: Simd>(
        &self,
        s: S,
        part: usize,
        source: &Rows,
        [row, column]: [usize; 2],
        head: &mut [f32],
    ) {
        head.copy_from_slice(&source.row(row)[column..][..head.len()]);
        if let Some(bias) = self.attention.biases[part] {
            for (x, bias) in head.iter_mut().zip(&self.weights.vector(bias)[column..]) {
                *x += bias;
            }
        }
        if let Some(norm) = self.attention.norms[part] {
            rms_norm(s, head, self.weights.vector(norm.weight), norm.epsilon);
        }
        if part != VALUE {
            let pairs = self.attention.rope.frequencies.len();
            self.attention.rope.rotate(head, &self.sin_cos[row * pairs..][..pairs]);
        }
        self.rotate(s, head);
    }

    #[inline(always)]
    fn rotate<S: Simd>(&self, s: S, head: &mut [f32]) {
        if self.cache.layout.format.is_rotated() {
            hadamard(s, head);
        }
    }

    /// Writes the keys and values of a span's rows that fall into one page.
    #[inline(always)]
    fn store_kv<S: Simd>(
        &self,
        s: S,
        (span, first_row, page): (&Span, usize, usize),
        head: usize,
        [keys, values]: [&Rows; 2],
        [floats, records, ..]: &mut Scratch,
    ) {
        let (layout, &Attention { head_size, value_size, .. }) =
            (self.cache.layout, self.attention);
        let (key, value) = floats.take(head_size + value_size).split_at_mut(head_size);
        let records = records.take(layout.format.token_bytes(layout.shape));
        // SAFETY: no two spans write one page, and this head of it is this task's.
        let target = unsafe { self.cache.head(span.pages[page], head).as_mut() };
        for position in
            span.position.max(page * PAGE_TOKENS)..span.end().min((page + 1) * PAGE_TOKENS)
        {
            let row = first_row + position - span.position;
            let (key_record, value_record) = records.split_at_mut(layout.key_record_bytes());
            self.prepare(s, KEY, keys, [row, head * head_size], key);
            layout.format.keys().encode(key, key_record);
            self.prepare(s, VALUE, values, [row, head * value_size], value);
            layout.format.values().encode(value, value_record);
            layout.write(target, position % PAGE_TOKENS, records);
        }
    }

    #[inline(always)]
    fn scan<S: Simd>(
        &self,
        s: S,
        part: &Split,
        source: &Rows,
        partials: &mut [f32],
        [floats, queries, gathered]: &mut Scratch,
    ) {
        let (layout, size, group) = (self.cache.layout, self.attention.head_size, self.group());
        let (words, stride) = (layout.query_words(), Accumulator::len(self.attention.value_size));
        let (floats, queries) = (floats.take(size), queries.take(part.queries.len() * words));
        for (index, query) in part.queries.clone().enumerate() {
            let (row, head) = self.locate(part, query);
            self.prepare(s, QUERY, source, [row, head * self.attention.query_stride()], floats);
            scale(floats, self.attention.scale_at(part.span.position + query / group) * LOG2_E);
            layout.prepare_query(s, floats, &mut queries[index * words..][..words]);
            Accumulator::start(&mut partials[index * stride..][..stride]);
        }
        if !part.blocks.is_empty() {
            return self.scan_blocks(s, part, (queries, partials), gathered);
        }

        // SAFETY: nothing writes the cache during this job.
        let head_of =
            |page: usize| unsafe { self.cache.head(part.span.pages[page], part.head).as_ref() };
        for page in part.pages.clone() {
            let planes = layout.planes(head_of(page));
            let (start, end) = (page * PAGE_TOKENS, (page + 1) * PAGE_TOKENS);
            let reach = |position: usize| self.attention.reach(part.span, position);
            let first_seeing = reach(start).start.saturating_sub(part.span.position) * group;
            let skipped = first_seeing.saturating_sub(part.queries.start);
            let position = |query: usize| part.span.position + query / group;
            // A window slides past the page, after which no query sees it.
            let last_seeing = end.saturating_add(self.attention.window.unwrap_or(usize::MAX)) - 1;
            let seeing = (last_seeing - part.span.position).saturating_mul(group);
            let count = seeing.min(part.queries.end) - part.queries.start - skipped;
            let seen_by_all = end <= part.span.position
                && self.attention.first_seen(position(part.queries.end - 1)) <= start;
            let next = head_of((page + 1).min(part.pages.end - 1));
            let steps = layout.prefetch_steps() * count.div_ceil(self.setting.tile);
            let prefetcher = &mut Prefetcher::new(next.as_ptr(), next.len(), steps);
            tiles!(s: S, count, self.setting.tile, [8, 4, 3, 2, 1], |index, T| {
                let index = skipped + index;
                let mut visible = [[0, PAGE_TOKENS]; T];
                if !seen_by_all {
                    for (visible, query) in visible.iter_mut().zip(part.queries.start + index..) {
                        let first = self.attention.first_seen(position(query));
                        *visible = [first.saturating_sub(start), reach(position(query)).end - start];
                    }
                }
                let biases: Option<[_; T]> = self.inputs.distance_bias.map(|all| {
                    std::array::from_fn(|at| self.bias(all, part, part.queries.start + index + at, start))
                });
                let (queries, partials) = (&queries[index * words..], &mut partials[index * stride..]);
                tile::attend(s, layout, planes, (queries, biases), visible, partials, prefetcher)
            });
        }
    }

    /// A query's, for the page from position `start` on.
    fn bias<'a>(&self, all: &'a Rows, part: &Split, query: usize, start: usize) -> Bias<'a> {
        let ((row, head), len) = (self.locate(part, query), self.attention.biased_tokens());
        let end = part.span.position + query / self.group() + 1;
        let own = &all.row(row)[head * len..][..len];
        let first = end.saturating_sub(start + len).min(PAGE_TOKENS);
        Bias { first, values: &own[(start + len).saturating_sub(end)..] }
    }

    /// Joins the parts that have the same queries.
    #[inline(always)]
    fn merge<S: Simd>(
        &self,
        s: S,
        parts: &[Split],
        partials: &[f32],
        source: &Rows,
        output: &SharedRows,
    ) {
        let (size, stride) =
            (self.attention.value_size, Accumulator::len(self.attention.value_size));
        for (index, query) in parts[0].queries.clone().enumerate() {
            let (row, head) = self.locate(&parts[0], query);
            let of_part =
                |part: &Split| &partials[part.partials.start + index * stride..][..stride];
            let sinks = self.attention.sinks.map(|sinks| self.weights.vector(sinks));
            let sinks = sinks.or(self.inputs.sinks.map(|all| all.row(row)));
            let sink = sinks.map(|sinks| sinks[head] * LOG2_E);
            let mut best = sink.unwrap_or(f32::NEG_INFINITY);
            for part in parts {
                best = best.max(Accumulator::totals(s, of_part(part)).0);
            }
            let mut total = sink.map_or(0.0, |sink| (sink - best).exp2());
            // SAFETY: a query is in one block.
            let result = unsafe { output.part(row, head * size, size) };
            result.fill(0.0);
            for part in parts {
                let (split_best, weight, excess) = Accumulator::totals(s, of_part(part));
                let share = (split_best - best).exp2();
                total += share * weight;
                for (x, sum) in result.iter_mut().zip(of_part(part)) {
                    *x += share * (sum - excess);
                }
            }
            scale(result, total.recip());
            self.rotate(s, result);
            if self.attention.gated {
                let gates =
                    vectors(&source.row(row)[(head + 1) * self.attention.query_stride() - size..]);
                for (x, gate) in vectors_mut(result).iter_mut().zip(gates) {
                    s.store(gated(s, s.load(x), s.load(gate)), x);
                }
            }
        }
    }
}
