//! The ops on a residual of several streams, for one row.

use super::math::{dot, scale_to_unit, sigmoid};
use crate::{Graph, Norm, StreamUpdate};

/// `logits` is empty unless the update has shares.
pub fn add(update: &StreamUpdate, streams: &mut [f32], input: &[f32], logits: &[f32]) {
    for (at, sum) in streams.iter_mut().enumerate() {
        let share = update.shares.map_or(1.0, |it| it.most * sigmoid(logits[at / update.width()]));
        *sum += share * input[at % input.len()];
    }
}

pub fn normalise(graph: &Graph, norm: Norm, streams: &[f32], width: usize) -> Vec<f32> {
    let weights = graph[norm.weight].to_f32();
    let each = streams.chunks(width).zip(weights.chunks(width));
    each.flat_map(|(x, weights)| scale_to_unit(x, weights, norm.epsilon)).collect()
}

pub fn mix(input: &[f32], gates: &[f32], width: usize) -> Vec<f32> {
    let sum = |column: usize| -> f32 {
        (column..input.len()).step_by(width).map(|at| input[at] * sigmoid(gates[at])).sum()
    };
    (0..width).map(|column| sum(column) / (input.len() / width) as f32).collect()
}

pub fn compare(first: &[f32], second: &[f32], count: usize) -> Vec<f32> {
    let width = first.len() / count;
    let scores = first.chunks(width).zip(second.chunks(width));
    let scores = scores.map(|(a, b)| dot(a, b) / (width as f32).sqrt());
    scores.map(|score| score.abs().sqrt().copysign(score)).collect()
}
