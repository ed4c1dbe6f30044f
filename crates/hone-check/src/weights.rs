//! The largest weight of a model, which no short text is sure to meet.

use std::collections::HashSet;

use hone_graph::cache::largest_magnitude;
use hone_graph::{Graph, Weight};
use hone_weights::Tensor;

/// The weights that a thread takes at a time.
const PIECE: usize = 1 << 22;

/// Reads every matrix and table. Gives the largest magnitude, with a tensor's own factor or without
/// it, and that tensor's name. What is not finite counts as the largest number.
pub fn largest_weight(graph: &Graph, threads: usize) -> (f32, String) {
    let stacks = graph.all_ops().iter().flat_map(|op| graph.stacks(op));
    let matrices: HashSet<Weight> = stacks.map(|(weight, _)| weight).collect();
    let mut pieces = Vec::new();
    for tensor in matrices.into_iter().map(|weight| &graph[weight]) {
        let (run, most) = (tensor.adjoining_rows(), PIECE.div_ceil(tensor.columns()));
        for first in (0..tensor.rows()).step_by(run) {
            let starts = (first..first + run).step_by(most);
            pieces.extend(starts.map(|start| (tensor, start..(start + most).min(first + run))));
        }
    }
    let found = crate::side_by_side(&pieces, threads, |(tensor, rows)| {
        let (mut values, mut largest) = (vec![0.0; tensor.columns()], 0.0_f32);
        for row in rows.clone() {
            tensor.kind().decode(tensor.bytes(row..row + 1), &mut values);
            let factor = tensor.factor(row).map_or(1.0, |it| it.abs().max(1.0));
            largest = largest.max((factor * largest_magnitude(&values)).min(f32::MAX));
        }
        tensor.evict(rows.clone());
        (largest, tensor.name())
    });
    let (largest, name) = found.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
    (largest, name.into())
}

/// A device has its own copy of most weights, beside which the file's must not stay resident.
pub fn evict(tensor: &Tensor) {
    let run = tensor.adjoining_rows().max(1);
    (0..tensor.rows()).step_by(run).for_each(|first| tensor.evict(first..first + run));
}
