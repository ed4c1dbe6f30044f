//! A few queries against one page of one KV head: scores, a running softmax, and the values.
//!
//! With a quantised cache both matmuls are integer ones. The query is rounded to bytes, and so are
//! the probabilities, once the values' scales are folded into them. They are rounded relative to
//! the page's largest, so the result does not depend on how pages are shared out.

use std::f32::consts::LOG2_E;

use hone_graph::PAGE_TOKENS;
use hone_graph::cache::Encoding;

use super::layout::{Layout, Plane};
use crate::simd::math::{exp2, keep_first, pair_sums, quantise, scale, vectors_mut};
use crate::simd::{Floats, LANES, LINE, Prefetcher, Simd, unrolled};

const VECTORS: usize = PAGE_TOKENS / LANES;
/// The softmax takes about as long as three times this many steps of a matmul.
const SOFTMAX_STEPS: usize = 3;
/// Stands for the score of a token that is not seen. It is finite, so that differences are too.
const MASKED: f32 = -1e30;

/// Something for each token of a page.
type PerToken = [Floats; VECTORS];

/// What is added to a query's scores in a page, from token `first` on.
#[derive(Clone, Copy)]
pub struct Bias<'a> {
    pub first: usize,
    pub values: &'a [f32],
}

/// A query's running softmax: its weighted sum of values, followed by a vector for each of these.
pub struct Accumulator;

impl Accumulator {
    /// The base-2 score that weights are relative to, in every lane.
    const BEST: usize = 0;
    /// Adds up to the sum of the weights.
    const WEIGHT: usize = 1;
    /// Adds up to what the codes' offset has added to each element of the sum.
    const EXCESS: usize = 2;

    pub const fn len(value_size: usize) -> usize {
        value_size + 3 * LANES
    }

    #[inline(always)]
    pub fn start(partials: &mut [f32]) {
        partials.fill(0.0);
        Self::split(partials).1[Self::BEST] = [MASKED; LANES];
    }

    /// The best score, the sum of the weights, and the excess.
    #[inline(always)]
    pub fn totals<S: Simd>(s: S, partials: &[f32]) -> (f32, f32, f32) {
        let tail = partials.as_chunks().0.last_chunk::<3>().expect("a whole accumulator");
        let (weight, excess) = (s.load(&tail[Self::WEIGHT]), s.load(&tail[Self::EXCESS]));
        (tail[Self::BEST][0], s.sum(weight), s.sum(excess))
    }

    #[inline(always)]
    fn split(partials: &mut [f32]) -> (&mut [Floats], &mut [Floats; 3]) {
        vectors_mut(partials).split_last_chunk_mut().expect("a whole accumulator")
    }
}

impl Layout {
    /// A prepared query is floats, or bytes followed by their scale and the start of each sum.
    #[inline(always)]
    pub fn query_words(self) -> usize {
        if self.format.keys() == Encoding::F16 {
            self.shape.head_size
        } else {
            self.shape.head_size / 4 + 2
        }
    }

    #[inline(always)]
    pub fn prepare_query<S: Simd>(self, s: S, query: &[f32], words: &mut [u32]) {
        if self.format.keys() == Encoding::F16 {
            return words.copy_from_slice(bytemuck::cast_slice(query));
        }
        let (quads, tail) = words.split_at_mut(self.shape.head_size / 4);
        tail[0] = quantise(s, query, quads).to_bits();
        let (first, second) = pair_sums(quads);
        tail[1] = (-S::SIGNED_BIAS * (first + second)) as u32;
    }

    /// How often a tile steps its prefetcher: in the scores, the softmax and the values.
    #[inline(always)]
    pub fn prefetch_steps(self) -> usize {
        self.format.keys().code_bytes(self.shape.head_size) / 4
            + 3 * SOFTMAX_STEPS
            + 2 * self.shape.value_size / LANES
    }
}

/// Takes `T` prepared queries past a page, of which each sees the tokens from the first of its
/// `visible` to before the second. Only an f16 cache has queries that do not see the first token.
#[inline(always)]
pub fn attend<S: Simd, const T: usize>(
    s: S,
    layout: Layout,
    [keys, values]: [Plane; 2],
    (queries, biases): (&[u32], Option<[Bias; T]>),
    visible: [[usize; 2]; T],
    partials: &mut [f32],
    shared_prefetcher: &mut Prefetcher,
) {
    let prefetcher = &mut shared_prefetcher.clone();
    let mut weights = [[[0.0; LANES]; VECTORS]; T];
    match layout.format.keys() {
        Encoding::F16 => score_f16_keys(s, keys, queries, &mut weights, prefetcher),
        _ => score_quantised_keys(s, keys, queries, &mut weights, prefetcher),
    }
    if let Some(biases) = biases {
        for (scores, Bias { first, values }) in weights.iter_mut().zip(biases) {
            for (score, bias) in scores.as_flattened_mut()[first..].iter_mut().zip(values) {
                *score += bias * LOG2_E;
            }
        }
    }
    let stride = Accumulator::len(layout.shape.value_size);
    prefetcher.steps(SOFTMAX_STEPS);
    for row in 0..T {
        online_softmax(s, &mut weights[row], visible[row], &mut partials[row * stride..][..stride]);
    }
    prefetcher.steps(SOFTMAX_STEPS);
    match layout.format.values() {
        Encoding::F16 => {
            add_f16_values(s, values, &weights, visible[T - 1][1], partials, prefetcher)
        }
        Encoding::Int8 => {
            add_quantised_values::<S, T, 8>(s, values, &weights, visible, partials, prefetcher)
        }
        Encoding::Int4 => {
            add_quantised_values::<S, T, 4>(s, values, &weights, visible, partials, prefetcher)
        }
    }
    *shared_prefetcher = *prefetcher;
}

/// The first `len` words of each of `T` queries, in runs of `N`.
#[inline(always)]
fn query_runs<const T: usize, const N: usize>(
    queries: &[u32],
    stride: usize,
    len: usize,
) -> [&[[u32; N]]; T] {
    let mut runs: [&[[u32; N]]; T] = [&[]; T];
    for row in 0..T {
        runs[row] = &queries[row * stride..].as_chunks().0[..len / N];
    }
    runs
}

#[inline(always)]
fn score_quantised_keys<S: Simd, const T: usize>(
    s: S,
    keys: Plane,
    queries: &[u32],
    scores: &mut [PerToken; T],
    prefetcher: &mut Prefetcher,
) {
    let quads = keys.codes.len() / PAGE_TOKENS / 4;
    let runs = query_runs::<T, 4>(queries, quads + 2, quads);
    for vector in 0..VECTORS {
        let panel = &keys.codes[vector * quads * LINE..].as_chunks::<{ 4 * LINE }>().0[..quads / 4];
        let mut totals = [s.splat_int(0); T];
        for (row, total) in totals.iter_mut().enumerate() {
            *total = s.splat_int(queries[row * (quads + 2) + quads + 1]);
        }
        for run in 0..quads / 4 {
            let lines = &panel[run];
            prefetcher.step();
            unrolled!(for quad in 0..4 => {
                let codes = s.line(lines, quad);
                for row in 0..T {
                    totals[row] = s.dot_signed(totals[row], codes, s.splat_int(runs[row][run][quad]));
                }
            });
        }
        let key_scales = s.as_floats(s.line(keys.scales, vector));
        for (row, scores) in scores.iter_mut().enumerate() {
            let query_scale = s.splat(f32::from_bits(queries[row * (quads + 2) + quads]));
            let scales = s.mul(key_scales, query_scale);
            s.store(s.mul(s.to_floats(totals[row]), scales), &mut scores[vector]);
        }
    }
}

#[inline(always)]
fn score_f16_keys<S: Simd, const T: usize>(
    s: S,
    keys: Plane,
    queries: &[u32],
    scores: &mut [PerToken; T],
    prefetcher: &mut Prefetcher,
) {
    let size = keys.codes.len() / PAGE_TOKENS / 2;
    let runs = query_runs::<T, 8>(queries, size, size);
    for vector in 0..VECTORS {
        let panel =
            &keys.codes[vector * size / 2 * LINE..].as_chunks::<{ 4 * LINE }>().0[..size / 8];
        let mut totals = [s.splat(0.0); T];
        for (run, lines) in panel.iter().enumerate() {
            prefetcher.step();
            for pair in 0..4 {
                let (even, odd) = s.half_pairs(s.line(lines, pair));
                for (elements, at) in [(even, 2 * pair), (odd, 2 * pair + 1)] {
                    for (total, query) in totals.iter_mut().zip(runs) {
                        *total =
                            s.mul_add(elements, s.splat(f32::from_bits(query[run][at])), *total);
                    }
                }
            }
        }
        for (scores, total) in scores.iter_mut().zip(totals) {
            s.store(total, &mut scores[vector]);
        }
    }
}

/// Turns scores into weights relative to the best score so far.
#[inline(always)]
fn online_softmax<S: Simd>(
    s: S,
    scores: &mut PerToken,
    [first, end]: [usize; 2],
    partials: &mut [f32],
) {
    mask(s, scores, end, MASKED);
    if first > 0 {
        scores.as_flattened_mut()[..first].fill(MASKED);
    }
    let best = largest(s, scores);
    let earlier = Accumulator::split(partials).1[Accumulator::BEST][0];
    if best > earlier {
        scale(partials, (earlier - best).max(-60.0).exp2());
        Accumulator::split(partials).1[Accumulator::BEST] = [best; LANES];
    }
    let tail = Accumulator::split(partials).1;
    // An unseen token gets 2^-60, which is nothing in this sum. The values mask it exactly.
    let (best, mut sum) = (s.load(&tail[Accumulator::BEST]), s.load(&tail[Accumulator::WEIGHT]));
    for score in scores {
        let weight = exp2(s, s.sub(s.load(score), best));
        sum = s.add(sum, weight);
        s.store(weight, score);
    }
    s.store(sum, &mut tail[Accumulator::WEIGHT]);
}

#[inline(always)]
fn mask<S: Simd>(s: S, tokens: &mut PerToken, visible: usize, fill: f32) {
    if visible < PAGE_TOKENS {
        for (index, vector) in tokens.iter_mut().enumerate() {
            let kept = visible.saturating_sub(index * LANES);
            s.store(keep_first(s, s.load(vector), kept, fill), vector);
        }
    }
}

#[inline(always)]
fn largest<S: Simd>(s: S, [a, b, c, d]: &PerToken) -> f32 {
    s.largest(s.max(s.max(s.load(a), s.load(b)), s.max(s.load(c), s.load(d))))
}

#[inline(always)]
fn add_quantised_values<S: Simd, const T: usize, const BITS: usize>(
    s: S,
    values: Plane,
    weights: &[PerToken; T],
    visible: [[usize; 2]; T],
    partials: &mut [f32],
    prefetcher: &mut Prefetcher,
) {
    let block_bytes = PAGE_TOKENS * LANES * BITS / 8;
    let stride = Accumulator::len(values.codes.len() / block_bytes * LANES);
    let offset = if BITS == 4 { 7.5 } else { S::SIGNED_BIAS as f32 };
    // For each query, two runs of 32 tokens: what a partial sum of nibbles can hold.
    let (mut runs, mut steps) = ([[[0; 8]; 2]; T], [0.0; T]);
    for row in 0..T {
        let mut scaled = weights[row];
        for (vector, weight) in scaled.iter_mut().enumerate() {
            s.store(s.mul(s.load(weight), s.as_floats(s.line(values.scales, vector))), weight);
        }
        mask(s, &mut scaled, visible[row][1], 0.0);
        let largest = largest(s, &scaled).clamp(1e-30, f32::MAX);
        let factor = s.splat(127.0 / largest);
        let (mut codes, mut sum) = ([s.splat(0.0); VECTORS], s.splat(0.0));
        for (code, weight) in codes.iter_mut().zip(&scaled) {
            let rounder = s.splat((3 << 22) as f32);
            *code = s.sub(s.mul_add(s.load(weight), factor, rounder), rounder);
            sum = s.add(sum, *code);
        }
        runs[row] = [s.to_bytes(codes[0], codes[1]), s.to_bytes(codes[2], codes[3])];
        steps[row] = largest / 127.0;
        let excess =
            &mut Accumulator::split(&mut partials[row * stride..][..stride]).1[Accumulator::EXCESS];
        s.store(s.mul_add(sum, s.splat(offset * steps[row]), s.load(excess)), excess);
    }

    prefetcher.steps(SOFTMAX_STEPS);
    let (nibble, one) = (s.splat_int(0x0F0F_0F0F), s.multiplier(s.splat_int(1)));
    for (vector, block) in values.codes.chunks_exact(block_bytes).enumerate() {
        // Or the compiler would copy all the broadcast weights to the stack first.
        let runs = std::hint::black_box(&runs);
        let mut totals = [s.splat_int(0); T];
        for run in 0..2 {
            prefetcher.step();
            let mut partials = [s.splat_int(0); T];
            unrolled!(for quad in 0..8 => {
                let codes = match BITS {
                    4 => s.and(
                        s.shift_right(s.line(block, 4 * run + quad / 2), quad % 2 * 4),
                        nibble,
                    ),
                    _ => s.line(block, 8 * run + quad),
                };
                for row in 0..T {
                    let weights = s.splat_int(runs[row][run][quad]);
                    match BITS {
                        4 => partials[row] = s.dot(partials[row], codes, weights),
                        _ => totals[row] = s.dot_signed(totals[row], codes, weights),
                    }
                }
            });
            for row in 0..if BITS == 4 { T } else { 0 } {
                totals[row] = s.add_scaled(totals[row], partials[row], one);
            }
        }
        for row in 0..T {
            let sum = &mut vectors_mut(partials)[row * stride / LANES + vector];
            s.store(s.mul_add(s.to_floats(totals[row]), s.splat(steps[row]), s.load(sum)), sum);
        }
    }
}

/// Reads only the first `written` tokens, since the rest of the page may hold anything.
#[inline(always)]
fn add_f16_values<S: Simd, const T: usize>(
    s: S,
    values: Plane,
    weights: &[PerToken; T],
    written: usize,
    partials: &mut [f32],
    prefetcher: &mut Prefetcher,
) {
    let vectors = values.codes.len() / PAGE_TOKENS / 32;
    let stride = Accumulator::len(vectors * LANES) / LANES;
    prefetcher.steps(SOFTMAX_STEPS);
    for vector in 0..vectors {
        prefetcher.steps(2);
        let mut totals = [s.splat(0.0); T];
        for token in 0..written.min(PAGE_TOKENS) {
            let elements = s.load_halves(&values.codes.as_chunks().0[token * vectors + vector]);
            for (total, weights) in totals.iter_mut().zip(weights) {
                *total = s.mul_add(elements, s.splat(weights.as_flattened()[token]), *total);
            }
        }
        for (row, total) in totals.into_iter().enumerate() {
            let sum = &mut vectors_mut(partials)[row * stride + vector];
            s.store(s.add(s.load(sum), total), sum);
        }
    }
}
