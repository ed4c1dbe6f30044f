//! Choosing the blocks of sparse attention.

use hone_gpu::Fields;
use hone_graph::{Attention, Indexer, Pairing};

use super::planner::Planner;
use crate::launch::Variant;
use crate::model::Model;

/// As in `indexer.cu`.
const ROWS_TOGETHER: usize = 8;
const SCORING_WARPS: usize = 4;
const CHOOSERS: usize = 512;
/// The scoring blocks that keep a multiprocessor busy.
const RESIDENT: usize = 8;

impl Planner<'_> {
    /// Stores the keys of the blocks that the step ends. If a span is sparse, lists each row's blocks.
    pub fn select_blocks(&mut self, layer: &Attention, indexer: Indexer, cache: usize) {
        let Model { weights, tables, chip, .. } = self.model;
        let (scratch, pitch) = (&self.model.scratch.indexer, self.shape.scores);
        let (heads, size, norms) = (indexer.heads(), indexer.size(), indexer.norms);
        let keys = self.cache_offset(layer, cache)
            + layer.cache_shape().index_bytes(self.model.format).start;
        let kernel = Variant::of("indexer.cu").with("HEADS", heads).with("SIZE", size);
        let kernel = kernel.with("CHOSEN", indexer.chosen);

        self.begin_plain("prepare index", self.rows * (heads + 1) * size * 3 / 2);
        let grid = [self.rows, if pitch > 0 { 1 + heads } else { 1 }, 1];
        let launch = kernel
            .launch("prepare_index", grid, size)
            .wide([*tables, self.at(indexer.queries), self.at(indexer.key)])
            .wide(norms.map(|norm| weights.vector(norm.weight)))
            .wide([weights.frequencies(&layer.rope), scratch.queries, keys])
            .floats([norms[0].epsilon, norms[1].epsilon, layer.rope.gain]);
        let is_adjacent = layer.rope.pairing == Pairing::Adjacent;
        self.push(launch.ints([layer.rope.frequencies.len(), is_adjacent.into()]));

        let Some(batch) = Indexer::MAX_SCORES.checked_div(pitch) else { return };
        self.begin_plain("choose blocks", pitch * (self.shape.spans * size / 2 + 2 * self.rows));
        for first in (0..self.rows).step_by(batch) {
            let rows = batch.min(self.rows - first);
            let working = rows.div_ceil(ROWS_TOGETHER).max(self.shape.spans);
            let most = pitch.div_ceil(SCORING_WARPS * Indexer::PAGE_BLOCKS);
            let shares = (RESIDENT * chip.multiprocessors).div_ceil(working).min(most);
            let launch = kernel.launch("score_blocks", [rows, shares, 1], 32 * SCORING_WARPS);
            let launch = launch.wide([*tables, scratch.queries, scratch.scores, keys]);
            self.push(launch.ints([first, pitch]));
            let launch = kernel.launch("choose_blocks", [rows, 1, 1], CHOOSERS);
            self.push(launch.wide([*tables, scratch.scores, scratch.lists]).ints([first, pitch]));
        }
    }
}
