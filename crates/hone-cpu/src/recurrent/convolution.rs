//! Causal filters along the rows: the one before DeltaNet and Mamba, and the short convolution.

#![allow(unsafe_code)]

use std::ops::Range;

use hone_graph::{ShortConv, TAPS};

use super::pass::Pass;
use crate::simd::math::{gated, vectors, vectors_mut};
use crate::simd::{LANES, Simd};

pub const HISTORY: usize = TAPS - 1;
const MAX_PART_WIDTH: usize = 512;

/// The history of some of `all` channels, in the order in which a part keeps it.
pub fn history_offsets(ages: usize, all: usize, own: Range<usize>) -> impl Iterator<Item = usize> {
    (0..ages)
        .flat_map(move |age| own.clone().step_by(LANES).map(move |channel| age * all + channel))
}

pub fn part_width(conv: &ShortConv) -> usize {
    MAX_PART_WIDTH.min(1 << conv.width.trailing_zeros())
}

pub fn snapshot_offsets(conv: &ShortConv, part: usize) -> Vec<usize> {
    let width = part_width(conv);
    history_offsets(conv.taps - 1, conv.width, part * width..(part + 1) * width).collect()
}

/// One tap of sixteen channels' filters.
#[inline(always)]
fn tap<S: Simd>(s: S, filters: &[f32], taps: usize, channel: usize, index: usize) -> S::F {
    let (filters, mut lanes) = (&filters[channel * taps..][..LANES * taps], [0.0; LANES]);
    for lane in 0..LANES {
        lanes[lane] = filters[lane * taps + index];
    }
    s.load(&lanes)
}

impl Pass<'_> {
    /// Sets each row of `mixed` to the SiLU of some channels of input number `source`, filtered.
    /// `bias` may be empty.
    #[inline(always)]
    pub(super) fn convolve<S: Simd>(
        self,
        s: S,
        [filters, bias]: [&[f32]; 2],
        (source, channels): (usize, Range<usize>),
        history: &mut [f32],
        mixed: &mut [f32],
    ) {
        let (count, history, mixed) =
            (channels.len() / LANES, vectors_mut(history), vectors_mut(mixed));
        for (vector, channel) in channels.step_by(LANES).enumerate() {
            let (mut taps, mut window) = ([s.splat(0.0); TAPS], [s.splat(0.0); TAPS]);
            for index in 0..TAPS {
                taps[index] = tap(s, filters, TAPS, channel, index);
            }
            for age in 0..HISTORY {
                window[age + 1] = s.load(&history[age * count + vector]);
            }
            let bias = s.load(vectors(bias).get(channel / LANES).unwrap_or(&[0.0; LANES]));
            for (row, input) in self.inputs.iter().enumerate() {
                let newest = s.load(&vectors(input[source])[channel / LANES]);
                window = [window[1], window[2], window[3], newest];
                let mut sum = bias;
                for (tap, x) in taps.into_iter().zip(window) {
                    sum = s.mul_add(tap, x, sum);
                }
                s.store(gated(s, sum, sum), &mut mixed[row * count + vector]);
            }
            for age in 0..HISTORY {
                s.store(window[age + 1], &mut history[age * count + vector]);
            }
        }
    }

    #[inline(always)]
    pub(super) fn short_conv<S: Simd>(self, s: S, conv: &ShortConv, history: &mut [f32]) {
        let (count, newest) = (part_width(conv) / LANES, conv.taps - 1);
        let (filters, history) = (self.weights.vector(conv.convolution), vectors_mut(history));
        for (vector, at) in (self.part * count..).take(count).enumerate() {
            let mut taps = [s.splat(0.0); ShortConv::MAX_TAPS];
            for index in 0..conv.taps {
                taps[index] = tap(s, filters, conv.taps, at * LANES, index);
            }
            let first_change = at * LANES * conv.varying_groups / conv.width * conv.taps;
            let fixed = taps;
            for (row, [b, c, x, _]) in self.inputs.iter().enumerate() {
                for age in 0..if conv.varying_groups > 0 { conv.taps } else { 0 } {
                    taps[newest - age] = s.add(fixed[newest - age], s.splat(c[first_change + age]));
                }
                let mut later = s.load(&vectors(b)[at]);
                if conv.gated {
                    later = s.mul(later, s.load(&vectors(x)[at]));
                }
                let mut sum = s.mul(later, taps[newest]);
                for age in (0..newest).rev() {
                    let kept = s.load(&history[age * count + vector]);
                    s.store(later, &mut history[age * count + vector]);
                    (sum, later) = (s.mul_add(kept, taps[age], sum), kept);
                }
                // SAFETY: these channels are this part's.
                if let Some(output) = unsafe { self.output(row, at * LANES, LANES) } {
                    let gate = if conv.gated { s.load(&vectors(c)[at]) } else { s.splat(1.0) };
                    s.store(s.mul(sum, gate), &mut vectors_mut(output)[0]);
                }
            }
        }
    }
}
