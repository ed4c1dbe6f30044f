//! The ops that join results from several depths, for one row.

use super::math::{dot, scale_to_unit, softmax};

pub fn mix(sources: &[&[f32]], query: &[f32], epsilon: f32) -> Vec<f32> {
    let (width, ones) = (query.len(), vec![1.0; query.len()]);
    let normed = Vec::from_iter(sources.iter().map(|it| scale_to_unit(it, &ones, epsilon)));
    let mut shares = Vec::from_iter(normed.iter().map(|it| dot(it, query) / (width as f32).sqrt()));
    softmax(&mut shares);
    (0..width).map(|at| normed.iter().zip(&shares).map(|(x, share)| share * x[at]).sum()).collect()
}

pub fn blend([own, other]: [&[f32]; 2], [forget, take]: [&[f32]; 2]) -> Vec<f32> {
    let element = |at: usize| (1.0 - forget[at].tanh()) * own[at] + take[at].tanh() * other[at];
    (0..own.len()).map(element).collect()
}
