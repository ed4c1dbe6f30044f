//! Choosing the blocks of sparse attention.

use half::f16;

use super::math::{dot, rms_norm};
use super::{Reference, Rows};
use crate::cache::Encoding;
use crate::{Attention, Indexer, Norm, Span, Step};

const BLOCK: usize = Indexer::BLOCK_TOKENS;

impl Reference {
    /// Stores the keys of the blocks that the step ends, and returns the positions that each row sees.
    pub(super) fn select(
        &mut self,
        step: &Step,
        [queries, keys]: [&Rows; 2],
        (attention, indexer): (&Attention, Indexer),
        cache: usize,
    ) -> Vec<Vec<usize>> {
        let mut seen = Vec::new();
        for (span, rows) in step.spans_with_rows() {
            for (within, (row, position)) in rows.zip(span.position..).enumerate() {
                let blocks = Indexer::blocks_at(position);
                if blocks * BLOCK == position + 1 {
                    let rotary = span.block_rope_position(within);
                    let key = self.index_head(attention, indexer.norms[1], &keys[row], rotary);
                    Encoding::F16.encode(&key, self.index_key(span, cache, blocks - 1));
                }
                let rotary = span.rope_position(within);
                let prepare = |head| self.index_head(attention, indexer.norms[0], head, rotary);
                let heads = Vec::from_iter(queries[row].chunks(indexer.size()).map(prepare));
                let mut key = vec![0.0; indexer.size()];
                let scores = Vec::from_iter((0..blocks).map(|block| {
                    Encoding::F16.decode(self.index_key(span, cache, block), &mut key);
                    heads.iter().map(|head| dot(head, &key).max(0.0)).sum::<f32>()
                }));
                let chosen = best_blocks(&scores, indexer.chosen).into_iter();
                let tokens = chosen.flat_map(|block| block * BLOCK..(block + 1) * BLOCK);
                seen.push(tokens.chain(blocks * BLOCK..=position).collect());
            }
        }
        seen
    }

    fn index_head(&self, layer: &Attention, norm: Norm, head: &[f32], at: [u32; 3]) -> Vec<f32> {
        let mut head = rms_norm(&self.graph, norm, head);
        layer.rope.rotate(&mut head, &layer.rope.sin_cos(at).collect::<Vec<_>>());
        head.into_iter().map(|x| f16::from_f32(x).to_f32()).collect()
    }

    fn index_key(&mut self, span: &Span, cache: usize, block: usize) -> &mut [u8] {
        let (format, blocks) = (self.format, Indexer::PAGE_BLOCKS);
        let (start, shape) = self.graph.cache_offsets(format).nth(cache).expect("a known cache");
        let keys = &mut self.page(span.pages[block / blocks])[start..][shape.index_bytes(format)];
        keys.chunks_mut(keys.len() / blocks).nth(block % blocks).expect("a key for each block")
    }
}

/// The `count` with the highest scores, in increasing order. The earlier one wins a tie.
pub fn best_blocks(scores: &[f32], count: usize) -> Vec<usize> {
    let mut blocks = Vec::from_iter(0..scores.len());
    if count < blocks.len() {
        let rank = |block: usize| scores[block].abs().to_bits();
        blocks.select_nth_unstable_by_key(count, |&block| (std::cmp::Reverse(rank(block)), block));
        blocks.truncate(count);
        blocks.sort_unstable();
    }
    blocks
}
