//! The largest weight of a model, which no short text is sure to meet.

use std::collections::HashSet;

use hone_graph::cache::largest_magnitude;
use hone_graph::{Graph, Weight};
use hone_weights::{Tensor, TensorType};

/// Weights from this size on can overflow a GPU's sums in f16.
pub const LARGE_WEIGHT: f32 = 256.0;
/// The bits of 1/16 in f16. No code is over 4,096, so a smaller scale cannot make a large weight.
const LARGE_SCALE: u16 = 0x2c00;
/// The weights that a thread takes at a time.
const PIECE: usize = 1 << 22;

/// Reads every matrix and table. Gives the largest magnitude, with a tensor's own factor or without
/// it, and that tensor's name. What is not finite counts as the largest number. Under
/// [`LARGE_WEIGHT`] the result is not exact.
pub fn largest_weight(
    graph: &Graph,
    is_skipped: fn(&Tensor) -> bool,
    threads: usize,
) -> (f32, String) {
    let stacks = graph.all_ops().iter().flat_map(|op| graph.stacks(op));
    let matrices: HashSet<Weight> = stacks.map(|(weight, _)| weight).collect();
    let mut pieces = Vec::new();
    for tensor in matrices.into_iter().map(|weight| &graph[weight]).filter(|it| !is_skipped(it)) {
        let (run, most) = (tensor.adjoining_rows(), PIECE.div_ceil(tensor.columns()));
        for first in (0..tensor.rows()).step_by(run) {
            let starts = (first..first + run).step_by(most);
            pieces.extend(starts.map(|start| (tensor, start..(start + most).min(first + run))));
        }
    }
    let found = hone_graph::parallel::map(&pieces, threads, |(tensor, rows)| {
        let (mut values, mut largest) = (vec![0.0; tensor.columns()], 0.0_f32);
        for row in rows.clone() {
            let (kind, blocks) = (tensor.kind(), tensor.bytes(row..row + 1));
            let factor = tensor.factor(row).map_or(1.0, |it| it.abs().max(1.0));
            if factor == 1.0 && has_small_scales(kind, blocks) {
                continue;
            }
            kind.decode(blocks, &mut values);
            largest = largest.max((factor * largest_magnitude(&values)).min(f32::MAX));
        }
        tensor.evict(rows.clone());
        (largest, tensor.name())
    });
    let (largest, name) = found.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
    (largest, name.into())
}

/// Decoding every row would take a minute of processor time for a large model.
fn has_small_scales(kind: TensorType, blocks: &[u8]) -> bool {
    let scales = kind.f16_scales();
    let is_small = |half: u16| half & 0x7fff < LARGE_SCALE;
    let half_at = |block: &[u8], at: usize| u16::from_le_bytes([block[at], block[at + 1]]);
    blocks.chunks(kind.block_bytes()).all(|block| match kind.grid() {
        Some(grid) => is_small(grid.factor_of(block)),
        None => !scales.is_empty() && scales.iter().all(|&at| is_small(half_at(block, at))),
    })
}

/// A device has its own copy of most weights, beside which the file's must not stay resident.
pub fn evict(tensor: &Tensor) {
    let run = tensor.adjoining_rows().max(1);
    (0..tensor.rows()).step_by(run).for_each(|first| tensor.evict(first..first + run));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_block_that_is_skipped_has_a_large_weight() {
        let (mut random, mut skipping) = (fastrand::Rng::with_seed(1), 0);
        for kind in TensorType::ALL {
            let (mut block, mut values) =
                (vec![0; kind.block_bytes()], vec![0.0; kind.block_len()]);
            let mut skipped = 0;
            for _ in 0..3000 {
                random.fill(&mut block);
                if has_small_scales(kind, &block) {
                    kind.decode(&block, &mut values);
                    assert!(largest_magnitude(&values) < LARGE_WEIGHT, "{kind}");
                    skipped += 1;
                }
            }
            skipping += usize::from(skipped > 100);
        }
        assert_eq!(skipping, 21);
    }
}
