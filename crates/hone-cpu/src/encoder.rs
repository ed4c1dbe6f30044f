//! The light ops that only encoders have.

use hone_graph::{LayerNorm, Pooling, Step};

use crate::memory::Rows;
use crate::op_context::OpContext;
use crate::rowwise::for_each_row;
use crate::simd::math::{rms_norm, vectors};
use crate::simd::{Simd, at_level};

pub fn add_positions(cx: &mut OpContext, table: &[f32], positions: &[u32], residual: &mut Rows) {
    for_each_row(cx, residual, &|row, residual| {
        let added = &table[positions[row] as usize * residual.len()..];
        residual.iter_mut().zip(added).for_each(|(x, added)| *x += added);
    });
}

pub fn layer_norm(cx: &mut OpContext, input: &Rows, norm: LayerNorm, output: &mut Rows) {
    let (level, weights) = (cx.setting.level, cx.weights.vector(norm.weight));
    let bias = norm.bias.map_or(&[][..], |bias| cx.weights.vector(bias));
    for_each_row(cx, output.resize(input.count(), input.width()), &|row, output| {
        let input = input.row(row);
        at_level!(level, |s| {
            let mut sum = s.splat(0.0);
            for x in vectors(input) {
                sum = s.add(sum, s.load(x));
            }
            let mean = s.sum(sum) / input.len() as f32;
            for (centred, x) in output.iter_mut().zip(input) {
                *centred = x - mean;
            }
            rms_norm(s, output, weights, norm.epsilon);
            for (x, bias) in output.iter_mut().zip(bias) {
                *x += bias;
            }
        });
    });
}

pub fn clamp(cx: &mut OpContext, input: &Rows, [least, most]: [f32; 2], output: &mut Rows) {
    for_each_row(cx, output.resize(input.count(), input.width()), &|row, output| {
        output.iter_mut().zip(input.row(row)).for_each(|(kept, x)| *kept = x.clamp(least, most));
    });
}

/// `output` has its size.
pub fn slice(cx: &mut OpContext, input: &Rows, [groups, first]: [usize; 2], output: &mut Rows) {
    for_each_row(cx, output, &|row, output| {
        let sources = input.row(row).chunks(input.width() / groups);
        for (target, source) in output.chunks_mut(output.len() / groups).zip(sources) {
            let len = target.len().min(source.len() - first);
            target[..len].copy_from_slice(&source[first..][..len]);
            target[len..].fill(0.0);
        }
    });
}

/// Appends the rows that the step returns to `values`.
pub fn pool(step: &Step, input: &Rows, pooling: Pooling, values: &mut Vec<f32>) {
    for rows in step.pooled_rows(pooling) {
        let (start, count) = (values.len(), rows.len() as f32);
        values.extend_from_slice(input.row(rows.start));
        for row in rows.skip(1) {
            values[start..].iter_mut().zip(input.row(row)).for_each(|(sum, x)| *sum += x);
        }
        values[start..].iter_mut().for_each(|sum| *sum /= count);
    }
}
