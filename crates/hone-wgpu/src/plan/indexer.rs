//! Choosing the blocks of sparse attention.

use hone_graph::{Attention, Indexer, Pairing};

use super::planner::Planner;
use crate::launch::{Binding, PoolKind, words};
use crate::page_layout::layer_words;

/// The blocks that a workgroup of `score_blocks.wgsl` takes.
const SCORED_TOGETHER: usize = 128;

impl Planner<'_> {
    /// Stores the keys of the blocks that the step ends. If a span is sparse, returns where each
    /// row's blocks are listed.
    pub fn select_blocks(&mut self, layer: &Attention, cache: usize) -> Option<usize> {
        let indexer @ Indexer { norms, chosen, .. } = layer.indexer?;
        let (rows, pitch, runs) = (self.rows, self.shape.scores, self.sections.sparse_runs);
        // Also for a dense step, which the scratch buffer is sized by.
        let [queries, scores, lists] =
            [rows * indexer.queries.width / 2, Indexer::MAX_SCORES, rows * (chosen + 1)]
                .map(|words| self.temporaries.take(words));
        let (shape, format) = (layer.cache_shape(), self.model.format);
        let (page, keys) = (layer_words(shape, format), shape.index_bytes(format).start / 4);
        let binding = Binding::Pool { pool: PoolKind::Pages, layer: cache };

        self.begin_plain("indexer");
        let [prepare, score] = ["index_heads", "score_blocks"].map(|name| {
            let kernel = self.kernel(name).with("HEADS", indexer.heads());
            let kernel = kernel.with("SIZE", indexer.size()).with("CHOSEN", chosen);
            kernel.with("SHARDS", self.shape.shards[PoolKind::Pages as usize])
        });
        let rope = self.model.rope_number(&layer.rope);
        let turns = [self.sections.turns[rope], self.sections.block_turns[rope]];
        let mut parameters = words![page, self.sections.rows[0], keys];
        for ((input, norm), turns) in
            [indexer.queries, indexer.key].into_iter().zip(norms).zip(turns)
        {
            parameters.extend(words![
                self.at(input),
                self.vector(norm.weight),
                norm.epsilon,
                turns
            ]);
        }
        let is_adjacent = layer.rope.pairing == Pairing::Adjacent;
        parameters.extend(words![layer.rope.frequencies.len(), is_adjacent, queries]);
        let heads = if pitch > 0 { 1 + indexer.heads() } else { 1 };
        self.push(prepare.launch([rows, heads, 1], parameters).binding(binding));

        let batch = Indexer::MAX_SCORES.checked_div(pitch)?;
        for first in (0..rows).step_by(batch) {
            let rows = batch.min(rows - first);
            let parameters = words![page / 4, runs, keys / 4, queries, first, scores, pitch];
            let launch =
                score.clone().launch([pitch.div_ceil(SCORED_TOGETHER), rows, 1], parameters);
            self.push(launch.binding(binding).costing(2 * rows * pitch * indexer.queries.width));
            let choose = self.kernel("choose_blocks").with("CHOSEN", chosen);
            self.push(choose.launch([rows, 1, 1], words![runs, first, scores, pitch, lists]));
        }
        Some(lists)
    }
}
