//! The ops that prepare attention's inputs, for one row.

use super::math::dot;
use crate::Clip;

/// `scales` is empty unless the clip has them.
pub fn clip(clip: &Clip, scales: &[f32], row: &[f32], position: usize) -> Vec<f32> {
    let mut row = row.to_vec();
    row.iter_mut().zip(scales).for_each(|(x, scale)| *x *= scale);
    for head in row.chunks_mut(clip.size) {
        let factor = clip.factor(dot(head, head), position);
        head.iter_mut().for_each(|x| *x *= factor);
    }
    row
}

pub fn mix_profiles(profiles: &[&[f32]], row: &[f32]) -> Vec<f32> {
    let mut mixed = Vec::new();
    for head in row.chunks(profiles.len()) {
        let element = |at: usize| head.iter().zip(profiles).map(|(x, it)| x * it[at]).sum::<f32>();
        mixed.extend((0..profiles[0].len()).map(element));
    }
    mixed
}
