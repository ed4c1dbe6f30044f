//! Mamba-2. A part is one group, with its heads.

#![allow(unsafe_code)]

use std::ops::Range;

use hone_graph::Mamba;
use hone_graph::reference::math::softplus;

use super::convolution::{HISTORY, history_offsets};
use super::pass::{Pass, matrix_offsets};
use crate::memory::Buffer;
use crate::simd::math::{gated, rms_norm, vectors, vectors_mut};
use crate::simd::{Floats, LANES, LINE, Prefetcher, Simd};

/// Independent sums, to cover the latency of an addition.
const CHAINS: usize = 4;

/// The channels of a group's heads, of its B and of its C.
fn own_channels(mamba: &Mamba, group: usize) -> [Range<usize>; 3] {
    let (width, size) = (mamba.width() / mamba.groups, mamba.state_size);
    let vector = |index: usize| mamba.width() + index * size..mamba.width() + (index + 1) * size;
    [group * width..(group + 1) * width, vector(group), vector(mamba.groups + group)]
}

fn own_heads(mamba: &Mamba, group: usize) -> Range<usize> {
    let count = mamba.heads / mamba.groups;
    group * count..(group + 1) * count
}

/// The history of each run of own channels, and then each matrix.
pub fn snapshot_offsets(mamba: &Mamba, group: usize) -> Vec<usize> {
    let (rows, columns) = (mamba.state_size, mamba.head_size);
    let runs = own_channels(mamba, group).into_iter();
    let history = runs.flat_map(|own| history_offsets(HISTORY, mamba.channels(), own));
    let matrices = own_heads(mamba, group).flat_map(|head| {
        matrix_offsets(mamba.history_len() + head * rows * columns, rows, columns)
    });
    history.chain(matrices).collect()
}

impl Pass<'_> {
    #[inline(always)]
    pub(super) fn mamba<S: Simd>(
        self,
        s: S,
        mamba: &Mamba,
        mut state: &mut [f32],
        working: &mut Buffer,
    ) {
        let (rows, size, channels) =
            (self.inputs.len(), mamba.state_size, own_channels(mamba, self.part));
        let (first, width) = (channels[0].start, channels[0].len());
        let (x, rest) = working.take(rows * (width + 2 * size)).split_at_mut(rows * width);
        let (b, c) = rest.split_at_mut(rows * size);
        let filters = [mamba.convolution, mamba.convolution_bias].map(|it| self.weights.vector(it));
        for (own, mixed) in channels.into_iter().zip([&mut *x, b, c]) {
            let history = state.split_off_mut(..HISTORY * own.len()).expect("a whole state");
            self.convolve(s, filters, (1, own), history, mixed);
        }

        let [decays, biases, skips] =
            [mamba.decay, mamba.step_bias, mamba.skip].map(|it| self.weights.vector(it));
        let mut blocks = vectors_mut(state).chunks_mut(size).enumerate();
        for head in own_heads(mamba, self.part) {
            let steps = self.inputs.iter().map(|input| softplus(input[2][head] + biases[head]));
            let steps: Vec<_> = steps.map(|step| (step, (decays[head] * step).exp())).collect();
            for (column, block) in blocks.by_ref().take(mamba.head_size / LANES) {
                let next = block.as_ptr_range().end.cast();
                let prefetcher = &mut Prefetcher::new(next, size * LINE, rows * size / CHAINS);
                for (row, &(step, decay)) in steps.iter().enumerate() {
                    let x = &mut vectors_mut(x)[row * width / LANES + column];
                    let (input, vectors) =
                        (s.mul(s.load(x), s.splat(step)), [&b[row * size..], &c[row * size..]]);
                    let read = recur(s, block, decay, input, vectors, prefetcher);
                    s.store(s.mul_add(s.load(x), s.splat(skips[head]), read), x);
                }
            }
        }

        for (row, result) in x.chunks(width).enumerate() {
            // SAFETY: these heads are this part's.
            let Some(output) = (unsafe { self.output(row, first, width) }) else { break };
            let gates = vectors(&self.inputs[row][0][first..]);
            for ((output, x), gate) in
                vectors_mut(output).iter_mut().zip(vectors(result)).zip(gates)
            {
                s.store(gated(s, s.mul(s.load(x), s.load(gate)), s.load(gate)), output);
            }
            rms_norm(
                s,
                output,
                &self.weights.vector(mamba.norm.weight)[first..],
                mamba.norm.epsilon,
            );
        }
    }
}

/// Decays sixteen columns of a matrix, adds `input` along `b`, and reads them along `c`.
#[inline(always)]
fn recur<S: Simd>(
    s: S,
    block: &mut [Floats],
    decay: f32,
    input: S::F,
    [b, c]: [&[f32]; 2],
    prefetcher: &mut Prefetcher,
) -> S::F {
    let (mut sums, decay) = ([s.splat(0.0); CHAINS], s.splat(decay));
    let vectors = b.as_chunks::<CHAINS>().0.iter().zip(c.as_chunks::<CHAINS>().0);
    for (lines, (b, c)) in block.as_chunks_mut::<CHAINS>().0.iter_mut().zip(vectors) {
        prefetcher.step();
        for chain in 0..CHAINS {
            let kept = s.mul_add(s.splat(b[chain]), input, s.mul(s.load(&lines[chain]), decay));
            s.store(kept, &mut lines[chain]);
            sums[chain] = s.mul_add(kept, s.splat(c[chain]), sums[chain]);
        }
    }
    s.add(s.add(sums[0], sums[1]), s.add(sums[2], sums[3]))
}
