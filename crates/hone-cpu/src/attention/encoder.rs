//! An encoder's attention. Its spans are whole, so keys and values stay f32 and need no pages.
//!
//! Each lane is a query. So both products are one tile that spreads keys or values over the lanes,
//! a head can have any size, and the softmax never adds across a vector.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use hone_graph::{Attention, Mask, Step};

use super::{AttentionKernel, KEY, QUERY, VALUE};
use crate::memory::{Rows, Scratch, Shared, SharedRows};
use crate::op_context::OpContext;
use crate::setting::Setting;
use crate::simd::math::{exp2, sum_of_squares};
use crate::simd::{Floats, LANES, Simd, at_level, tiles};
use crate::weights::Weights;

/// The keys between two updates of the softmax. Every size of tile divides it.
const BLOCK_KEYS: usize = 96;
/// The rows whose keys or values one task prepares.
const PREPARED_ROWS: usize = 256;

/// What the tasks of one op share.
struct Layer<'a> {
    attention: &'a Attention,
    weights: &'a Weights,
    sin_cos: &'a [(f32, f32)],
    setting: Setting,
    /// From one key or value to the next. An odd number of cache lines uses all of a cache's sets.
    pitch: usize,
}

/// Some queries of one head, and the rows of their span.
struct Queries {
    head: usize,
    rows: Range<usize>,
    span: Range<usize>,
}

/// A vector of queries, with what they have gathered so far.
struct Softmax<'a> {
    queries: &'a mut [Floats],
    sums: &'a mut [Floats],
    best: &'a mut Floats,
    total: &'a mut Floats,
}

impl AttentionKernel {
    pub fn run_encoder(
        &mut self,
        cx: &mut OpContext,
        attention: &Attention,
        step: &Step,
        inputs: [&Rows; 3],
        output: &mut Rows,
    ) {
        self.update_sin_cos(&attention.rope, step);
        let (setting, weights, rows) = (cx.setting, cx.weights, step.rows());
        let pitch = (attention.head_size.div_ceil(LANES) | 1) * LANES;
        let layer = Layer { attention, weights, sin_cos: &self.sin_cos, setting, pitch };

        // For each KV head, all rows' keys and then their values.
        let planes = self.partials.take(2 * attention.kv_heads * rows * pitch);
        let (shared, runs) = (Shared::new(planes), rows.div_ceil(PREPARED_ROWS));
        cx.for_each(2 * attention.kv_heads * runs, &|task, _| {
            let (plane, first) = (task / runs, task % runs * PREPARED_ROWS);
            let part = [KEY, VALUE][plane % 2];
            let own = plane * rows + first..plane * rows + rows.min(first + PREPARED_ROWS);
            // SAFETY: these rows of this plane are this task's.
            let targets = unsafe { shared.part(own.start * pitch..own.end * pitch) };
            at_level!(setting.level, |s| {
                for (row, target) in (first..).zip(targets.chunks_exact_mut(pitch)) {
                    layer.prepare(s, part, inputs[part], [row, plane / 2], target);
                }
            });
        });

        let mut tasks = Vec::new();
        for (_, span) in step.spans_with_rows() {
            for head in 0..attention.heads {
                for first in span.clone().step_by(setting.rows) {
                    let rows = first..span.end.min(first + setting.rows);
                    tasks.push(Queries { head, rows, span: span.clone() });
                }
            }
        }
        let output = output.resize(rows, attention.heads * attention.head_size).share();
        cx.for_each(tasks.len(), &|task, scratch| {
            let task = &tasks[task];
            let kv_head = task.head / (attention.heads / attention.kv_heads);
            let kv = [0, 1].map(|plane| &planes[(2 * kv_head + plane) * rows * pitch..]);
            at_level!(setting.level, |s| layer.attend(
                s,
                task,
                inputs[QUERY],
                kv,
                &output,
                scratch
            ));
        });
    }
}

impl Layer<'_> {
    /// Sets the start of `target` to one head of a row, after its norm and rotation.
    #[inline(always)]
    fn prepare<S: Simd>(
        &self,
        s: S,
        part: usize,
        source: &Rows,
        [row, head]: [usize; 2],
        target: &mut [f32],
    ) {
        let Attention { head_size: size, ref rope, .. } = *self.attention;
        target[..size].copy_from_slice(&source.row(row)[head * size..][..size]);
        if let Some(norm) = self.attention.norms[part] {
            let padded = &mut target[..size.next_multiple_of(LANES)];
            padded[size..].fill(0.0);
            let factor = (sum_of_squares(s, padded) / size as f32 + norm.epsilon).sqrt().recip();
            for (x, weight) in padded.iter_mut().zip(self.weights.vector(norm.weight)) {
                *x *= factor * weight;
            }
        }
        if part != VALUE {
            let pairs = rope.frequencies.len();
            rope.rotate(target, &self.sin_cos[row * pairs..][..pairs]);
        }
    }

    #[inline(always)]
    fn attend<S: Simd>(
        &self,
        s: S,
        Queries { head, rows, span }: &Queries,
        source: &Rows,
        [keys, values]: [&[f32]; 2],
        output: &SharedRows,
        [states, scores, floats]: &mut Scratch,
    ) {
        let (size, scale) = (self.attention.head_size, self.attention.scale * LOG2_E);
        let states = states.take(rows.len().div_ceil(LANES) * Softmax::len(size));
        let (scores, floats) = (scores.take(BLOCK_KEYS), floats.take(self.pitch));
        let vectors = || rows.clone().step_by(LANES).map(|it| it..rows.end.min(it + LANES));

        states.fill([0.0; LANES]);
        for (own, state) in vectors().zip(Softmax::all(states, size)) {
            *state.best = [f32::MIN; LANES];
            for (lane, row) in own.enumerate() {
                self.prepare(s, QUERY, source, [row, *head], floats);
                for (query, x) in state.queries.iter_mut().zip(&*floats) {
                    query[lane % LANES] = x * scale;
                }
            }
        }

        let is_causal = self.attention.mask == Mask::Causal;
        for first in span.clone().step_by(BLOCK_KEYS) {
            for (own, mut state) in vectors().zip(Softmax::all(states, size)) {
                let end = (first + BLOCK_KEYS).min(if is_causal { own.end } else { span.end });
                if end <= first {
                    continue;
                }
                let (scores, start) = (&mut scores[..end - first], first * self.pitch);
                self.score(s, &keys[start..], state.queries, scores);
                for key in if is_causal { own.start.max(first)..end } else { 0..0 } {
                    scores[key - first][..key - own.start].fill(f32::MIN);
                }
                let kept = state.weigh(s, scores);
                self.gather(s, &values[start..], scores, kept, state.sums);
            }
        }

        for (own, state) in vectors().zip(Softmax::all(states, size)) {
            for (lane, row) in own.enumerate() {
                let factor = state.total[lane].recip();
                // SAFETY: this head of these rows is this task's.
                let result = unsafe { output.part(row, head * size, size) };
                for (x, sum) in result.iter_mut().zip(&*state.sums) {
                    *x = sum[lane % LANES] * factor;
                }
            }
        }
    }

    #[inline(always)]
    fn score<S: Simd>(&self, s: S, keys: &[f32], queries: &[Floats], scores: &mut [Floats]) {
        let pitch = self.pitch;
        tiles!(s: S, scores.len(), self.setting.tile, [12, 8, 6, 4, 3, 2, 1], |key, T| {
            let mut sums = [s.splat(0.0); T];
            add_products(s, &keys[key * pitch..], [pitch, 1], queries, &mut sums);
            for (sum, score) in sums.into_iter().zip(&mut scores[key..key + T]) {
                s.store(sum, score);
            }
        });
    }

    /// `sums = sums * kept + weights · values`
    #[inline(always)]
    fn gather<S: Simd>(
        &self,
        s: S,
        values: &[f32],
        weights: &[Floats],
        kept: S::F,
        sums: &mut [Floats],
    ) {
        let pitch = self.pitch;
        tiles!(s: S, sums.len(), self.setting.tile, [12, 8, 6, 4, 3, 2, 1], |column, T| {
            let mut added = [s.splat(0.0); T];
            add_products(s, &values[column..], [1, pitch], weights, &mut added);
            for (added, sum) in added.into_iter().zip(&mut sums[column..column + T]) {
                s.store(s.mul_add(s.load(sum), kept, added), sum);
            }
        });
    }
}

impl<'a> Softmax<'a> {
    /// In vectors.
    const fn len(head_size: usize) -> usize {
        2 * head_size + 2
    }

    #[inline(always)]
    fn all(states: &'a mut [Floats], head_size: usize) -> impl Iterator<Item = Self> {
        states.chunks_exact_mut(Self::len(head_size)).map(move |state| {
            let [best, total, rest @ ..] = state else { unreachable!("a whole state") };
            let (queries, sums) = rest.split_at_mut(head_size);
            Self { queries, sums, best, total }
        })
    }

    /// Turns scores into weights, and returns the factor for all earlier ones.
    #[inline(always)]
    fn weigh<S: Simd>(&mut self, s: S, scores: &mut [Floats]) -> S::F {
        let (before, mut total) = (s.load(self.best), s.splat(0.0));
        let mut best = before;
        for score in &*scores {
            best = s.max(best, s.load(score));
        }
        for score in scores {
            let weight = exp2(s, s.sub(s.load(score), best));
            total = s.add(total, weight);
            s.store(weight, score);
        }
        let kept = exp2(s, s.sub(before, best));
        s.store(best, self.best);
        s.store(s.mul_add(s.load(self.total), kept, total), self.total);
        kept
    }
}

/// Adds to sum `t` each vector `i` times `scalars[t * across + i * along]`.
#[inline(always)]
fn add_products<S: Simd, const T: usize>(
    s: S,
    scalars: &[f32],
    [across, along]: [usize; 2],
    vectors: &[Floats],
    sums: &mut [S::F; T],
) {
    assert!((T - 1) * across + vectors.len().saturating_sub(1) * along < scalars.len());
    for (index, vector) in vectors.iter().enumerate() {
        let vector = s.load(vector);
        for t in 0..T {
            // SAFETY: the assertion covers the last of them.
            let scalar = unsafe { *scalars.get_unchecked(t * across + index * along) };
            sums[t] = s.mul_add(vector, s.splat(scalar), sums[t]);
        }
    }
}
