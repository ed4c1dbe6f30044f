//! The ops on a residual of several streams.

#![allow(unsafe_code)]

use hone_graph::StreamUpdate;
use hone_graph::reference::math::sigmoid;

use crate::memory::Rows;
use crate::op_context::OpContext;
use crate::rowwise::for_each_row;
use crate::simd::math::{gated, rms_norm, vectors, vectors_mut};
use crate::simd::{LANES, Simd, at_level};

/// `logits` and `normed` are there if the update has them.
pub fn add(
    cx: &mut OpContext,
    update: &StreamUpdate,
    (input, logits): (&Rows, Option<&Rows>),
    (streams, normed): (&mut Rows, Option<&mut Rows>),
) {
    let (level, width, all) = (cx.setting.level, update.width(), streams.width());
    let normed = normed.map(|it| it.resize(streams.count(), all).share()).zip(update.normed);
    let weights = cx.weights;
    for_each_row(cx, streams, &|row, sums| {
        // SAFETY: the row is this task's.
        let mut normed =
            normed.as_ref().map(|(it, (norm, _))| (unsafe { it.part(row, 0, all) }, norm));
        at_level!(level, |s| {
            for (stream, sums) in sums.chunks_mut(width).enumerate() {
                let shares = update.shares.zip(logits);
                let share = shares.map_or(1.0, |(it, all)| it.most * sigmoid(all.row(row)[stream]));
                let input = vectors(&input.row(row)[stream * width % input.width()..]);
                for (sum, x) in vectors_mut(sums).iter_mut().zip(input) {
                    s.store(s.mul_add(s.load(x), s.splat(share), s.load(sum)), sum);
                }
                if let Some((normed, norm)) = &mut normed {
                    let output = &mut normed[stream * width..][..width];
                    output.copy_from_slice(sums);
                    let gains = &weights.vector(norm.weight)[stream * width..][..width];
                    rms_norm(s, output, gains, norm.epsilon);
                }
            }
        });
    });
}

pub fn mix(cx: &mut OpContext, input: &Rows, gates: &Rows, output: &mut Rows) {
    let (level, count) = (cx.setting.level, input.width() / output.width());
    for_each_row(cx, output, &|row, output| {
        let (input, gates) = (vectors(input.row(row)), vectors(gates.row(row)));
        let stride = output.len() / LANES;
        at_level!(level, |s| {
            for (first, output) in vectors_mut(output).iter_mut().enumerate() {
                let mut sum = s.splat(0.0);
                for at in (first..input.len()).step_by(stride) {
                    sum = s.add(sum, gated(s, s.load(&input[at]), s.load(&gates[at])));
                }
                s.store(s.mul(sum, s.splat(1.0 / count as f32)), output);
            }
        });
    });
}

pub fn compare(cx: &mut OpContext, [first, second]: [&Rows; 2], output: &mut Rows) {
    let (level, width) = (cx.setting.level, first.width() / output.width());
    for_each_row(cx, output, &|row, output| {
        let streams = first.row(row).chunks(width).zip(second.row(row).chunks(width));
        at_level!(level, |s| {
            for (output, (first, second)) in output.iter_mut().zip(streams) {
                let mut sum = s.splat(0.0);
                for (a, b) in vectors(first).iter().zip(vectors(second)) {
                    sum = s.mul_add(s.load(a), s.load(b), sum);
                }
                let score = s.sum(sum) / (width as f32).sqrt();
                *output = score.abs().sqrt().copysign(score);
            }
        });
    });
}
