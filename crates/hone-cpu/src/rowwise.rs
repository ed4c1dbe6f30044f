//! The light ops that take each row alone: norms, gates and the logits' cap.

#![allow(unsafe_code)]

use hone_graph::{Activation, Norm};

use crate::memory::Rows;
use crate::simd::math::{activate, rms_norm, sum_of_squares, vectors, vectors_mut};
use crate::simd::{LANES, Simd, at_level};
use crate::weights::Weights;
use crate::workers::Workers;

fn for_each_row(workers: &mut Workers, rows: &mut Rows, task: &(dyn Fn(usize, &mut [f32]) + Sync)) {
    let (count, width) = (rows.count(), rows.width());
    let rows = rows.share();
    // SAFETY: the row is this task's.
    workers.for_each_row(count, width, &|row, _| task(row, unsafe { rows.part(row, 0, width) }));
}

pub fn clear(rows: &mut Rows) {
    (0..rows.count()).for_each(|row| rows.row_mut(row).fill(0.0));
}

/// Sets `output` to the inputs after their norms, end to end.
pub fn normalise(
    workers: &mut Workers,
    weights: &Weights,
    inputs: &[(&Rows, Norm)],
    output: &mut Rows,
) {
    let (level, width) = (workers.setting.level, inputs.iter().map(|it| it.0.width()).sum());
    for_each_row(workers, output.resize(inputs[0].0.count(), width), &|row, mut rest| {
        for (input, norm) in inputs {
            let part = rest.split_off_mut(..input.width()).expect("room for each input");
            part.copy_from_slice(input.row(row));
            at_level!(level, |s| rms_norm(s, part, weights.vector(norm.weight), norm.epsilon));
        }
    });
}

pub fn add_normed(
    workers: &mut Workers,
    weights: &Weights,
    (input, norm): (&Rows, Norm),
    scale: f32,
    residual: &mut Rows,
) {
    let (level, gains) = (workers.setting.level, weights.vector(norm.weight));
    for_each_row(workers, residual, &|row, residual| {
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
    workers: &mut Workers,
    (input, first): (&Rows, usize),
    gates: &Rows,
    activation: Activation,
    output: &mut Rows,
) {
    let (level, run) = (workers.setting.level, output.width() / gates.width());
    for_each_row(workers, output, &|row, output| {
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

/// `cap * tanh(x / cap)`, which is a stretched sigmoid.
pub fn cap(workers: &mut Workers, cap: f32, logits: &mut Rows) {
    let (level, count) = (workers.setting.level, logits.count());
    let padded = logits.width().next_multiple_of(LANES);
    let logits = logits.share();
    workers.for_each_row(count, padded, &|row, _| {
        // SAFETY: the row and its padding are this task's.
        let row = vectors_mut(unsafe { logits.part(row, 0, padded) });
        at_level!(level, |s| {
            for x in row {
                let share = activate(s, Activation::Sigmoid, s.mul(s.load(x), s.splat(2.0 / cap)));
                s.store(s.mul_add(share, s.splat(2.0 * cap), s.splat(-cap)), x);
            }
        });
    });
}
