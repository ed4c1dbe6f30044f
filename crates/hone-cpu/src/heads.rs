//! The ops that prepare attention's inputs, head by head.

use hone_graph::{Clip, Step};

use crate::memory::Rows;
use crate::op_context::OpContext;
use crate::rowwise::for_each_row;
use crate::simd::math::{scale, sum_of_squares, vectors, vectors_mut};
use crate::simd::{LANES, Simd, at_level};

pub fn clip(cx: &mut OpContext, clip: &Clip, step: &Step, input: &Rows, output: &mut Rows) {
    let (level, positions) = (cx.setting.level, Vec::from_iter(step.positions()));
    let scales = clip.scales.map_or(&[][..], |it| cx.weights.vector(it));
    for_each_row(cx, output, &|row, output| {
        output.copy_from_slice(input.row(row));
        at_level!(level, |s| {
            output.iter_mut().zip(scales).for_each(|(x, scale)| *x *= scale);
            for head in output.chunks_mut(clip.size) {
                scale(head, clip.factor(sum_of_squares(s, head), positions[row]));
            }
        });
    });
}

/// `profiles` has `count` of them.
pub fn mix_profiles(
    cx: &mut OpContext,
    (profiles, count): (&[f32], usize),
    input: &Rows,
    output: &mut Rows,
) {
    let (level, len) = (cx.setting.level, profiles.len() / count);
    for_each_row(cx, output, &|row, output| {
        at_level!(level, |s| {
            for (output, head) in output.chunks_mut(len).zip(input.row(row).chunks(count)) {
                for (at, output) in vectors_mut(output).iter_mut().enumerate() {
                    let mut sum = s.splat(0.0);
                    for (profile, &x) in head.iter().enumerate() {
                        let own = s.load(&vectors(profiles)[profile * (len / LANES) + at]);
                        sum = s.mul_add(own, s.splat(x), sum);
                    }
                    s.store(sum, output);
                }
            }
        });
    });
}
