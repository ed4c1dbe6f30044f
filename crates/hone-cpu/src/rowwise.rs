//! The light ops that take each row alone: norms, gates and the logits' cap.

#![allow(unsafe_code)]

use hone_graph::{Activation, Norm};

use crate::memory::Rows;
use crate::op_context::OpContext;
use crate::simd::math::{activate, rms_norm, soft_cap, sum_of_squares, vectors, vectors_mut};
use crate::simd::{LANES, Simd, at_level};

pub fn for_each_row(
    cx: &mut OpContext,
    rows: &mut Rows,
    task: &(dyn Fn(usize, &mut [f32]) + Sync),
) {
    let (count, width) = (rows.count(), rows.width());
    let rows = rows.share();
    // SAFETY: the row is this task's.
    cx.for_each_row(count, width, &|row, _| task(row, unsafe { rows.part(row, 0, width) }));
}

pub fn clear(rows: &mut Rows) {
    (0..rows.count()).for_each(|row| rows.row_mut(row).fill(0.0));
}

pub fn copy(cx: &mut OpContext, input: &Rows, output: &mut Rows) {
    let output = output.resize(input.count(), input.width());
    for_each_row(cx, output, &|row, output| output.copy_from_slice(input.row(row)));
}

pub fn normalise_or_copy(cx: &mut OpContext, input: &Rows, norm: Option<Norm>, output: &mut Rows) {
    match norm {
        Some(norm) => normalise(cx, &[(input, norm)], output),
        None => copy(cx, input, output),
    }
}

/// Sets `output` to the inputs after their norms, end to end.
pub fn normalise(cx: &mut OpContext, inputs: &[(&Rows, Norm)], output: &mut Rows) {
    let (level, weights) = (cx.setting.level, cx.weights);
    let width = inputs.iter().map(|it| it.0.width()).sum();
    for_each_row(cx, output.resize(inputs[0].0.count(), width), &|row, mut rest| {
        for (input, norm) in inputs {
            let part = rest.split_off_mut(..input.width()).expect("room for each input");
            part.copy_from_slice(input.row(row));
            at_level!(level, |s| rms_norm(s, part, weights.vector(norm.weight), norm.epsilon));
        }
    });
}

pub fn add_normed(
    cx: &mut OpContext,
    (input, norm): (&Rows, Norm),
    scale: f32,
    residual: &mut Rows,
) {
    let (level, gains) = (cx.setting.level, cx.weights.vector(norm.weight));
    for_each_row(cx, residual, &|row, residual| {
        let groups = residual.chunks_mut(gains.len()).zip(input.row(row).chunks(gains.len()));
        at_level!(level, |s| {
            for (sums, group) in groups {
                let mean = sum_of_squares(s, group) / group.len() as f32;
                let factor = (mean + norm.epsilon).sqrt().recip();
                for ((sum, x), gain) in sums.iter_mut().zip(group).zip(gains) {
                    *sum = (*sum + x * factor * gain) * scale;
                }
            }
        });
    });
}

/// Gates as much of `input`, from column `first` on, as fills `output`.
pub fn gate(
    cx: &mut OpContext,
    (input, first): (&Rows, usize),
    gates: &Rows,
    activation: Activation,
    output: &mut Rows,
) {
    let (level, run) = (cx.setting.level, output.width() / gates.width());
    for_each_row(cx, output, &|row, output| {
        let (input, gates) = (vectors(&input.row(row)[first..]), gates.row(row));
        at_level!(level, |s| {
            for (index, (output, x)) in vectors_mut(output).iter_mut().zip(input).enumerate() {
                let gate = match run {
                    1 => s.load(&vectors(gates)[index]),
                    _ => s.splat(gates[index * LANES / run]),
                };
                s.store(s.mul(s.load(x), activate(s, activation, gate)), output);
            }
        });
    });
}

pub fn cap(cx: &mut OpContext, cap: f32, logits: &mut Rows) {
    let (level, count) = (cx.setting.level, logits.count());
    let padded = logits.width().next_multiple_of(LANES);
    let logits = logits.share();
    cx.for_each_row(count, padded, &|row, _| {
        // SAFETY: the row and its padding are this task's.
        let row = vectors_mut(unsafe { logits.part(row, 0, padded) });
        at_level!(level, |s| {
            for x in row {
                s.store(soft_cap(s, cap, s.load(x)), x);
            }
        });
    });
}
