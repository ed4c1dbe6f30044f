//! Sparse attention: choosing each row's blocks, and gathering those into pages.

#![allow(unsafe_code)]

use hone_graph::cache::Encoding;
use hone_graph::reference::best_blocks;
use hone_graph::{Indexer, Span, Step};

use super::tile::{self, Accumulator};
use super::{Layer, Split};
use crate::memory::{Buffer, Rows, Shared};
use crate::op_context::OpContext;
use crate::simd::math::{rms_norm, vectors};
use crate::simd::{LANES, Prefetcher, Simd, at_level, tiles};

const BLOCK: usize = Indexer::BLOCK_TOKENS;
const PAGE_BLOCKS: usize = Indexer::PAGE_BLOCKS;

impl Layer<'_> {
    /// Stores the keys of the blocks that the step ends. Returns each row's blocks in increasing
    /// order, its unfinished one last, or none if its span is dense.
    pub(super) fn select(
        &self,
        cx: &mut OpContext,
        (indexer, step): (Indexer, &Step),
        [queries, keys]: [&Rows; 2],
    ) -> Vec<Vec<usize>> {
        let rows = step.spans.iter().flat_map(|it| (0..it.tokens.len()).map(move |row| (it, row)));
        let (rows, level) = (Vec::from_iter(rows), self.setting.level);
        cx.for_each_row(rows.len(), indexer.size(), &|row, [floats, ..]| {
            let (span, within) = rows[row];
            if (span.position + within + 1).is_multiple_of(BLOCK) {
                let key = floats.take(indexer.size());
                key.copy_from_slice(keys.row(row));
                at_level!(level, |s| self.store_key(s, indexer, (span, within), key));
            }
        });
        let mut selected = vec![Vec::new(); rows.len()];
        let results = Shared::new(&mut selected);
        let is_sparse = step.spans.iter().any(|span| indexer.is_sparse(span));
        cx.for_each(if is_sparse { rows.len() } else { 0 }, &|row, [floats, scores, ..]| {
            let (span, within) = rows[row];
            if !indexer.is_sparse(span) {
                return;
            }
            let position = span.position + within;
            let scores = scores.take(Indexer::blocks_at(position));
            at_level!(level, |s| {
                let heads = self.index_queries(s, indexer, (queries, row), floats);
                self.score(s, span, heads, indexer.size(), scores);
            });
            let mut blocks = best_blocks(scores, indexer.chosen);
            blocks.extend((scores.len() * BLOCK <= position).then_some(scores.len()));
            // SAFETY: the row is this task's.
            unsafe { results.part(row..row + 1)[0] = blocks };
        });
        selected
    }

    #[inline(always)]
    fn store_key<S: Simd>(
        &self,
        s: S,
        Indexer { norms: [_, norm], .. }: Indexer,
        (span, row): (&Span, usize),
        key: &mut [f32],
    ) {
        let (rope, block) = (&self.attention.rope, (span.position + row) / BLOCK);
        rms_norm(s, key, self.weights.vector(norm.weight), norm.epsilon);
        rope.rotate(key, &Vec::from_iter(rope.sin_cos(span.block_rope_position(row))));
        let mut record = self.cache.index_key(span.pages[block / PAGE_BLOCKS], block % PAGE_BLOCKS);
        // SAFETY: a block has one last row, and no two spans write one page.
        Encoding::F16.encode(key, unsafe { record.as_mut() });
    }

    #[inline(always)]
    fn index_queries<'a, S: Simd>(
        &self,
        s: S,
        indexer @ Indexer { norms: [norm, _], .. }: Indexer,
        (queries, row): (&Rows, usize),
        floats: &'a mut Buffer,
    ) -> &'a [f32] {
        let (rope, heads) = (&self.attention.rope, floats.take(queries.width()));
        heads.copy_from_slice(queries.row(row));
        for head in heads.chunks_mut(indexer.size()) {
            rms_norm(s, head, self.weights.vector(norm.weight), norm.epsilon);
            let pairs = rope.frequencies.len();
            rope.rotate(head, &self.sin_cos[row * pairs..][..pairs]);
        }
        let mut halves = vec![0; Encoding::F16.code_bytes(heads.len())];
        Encoding::F16.encode(heads, &mut halves);
        Encoding::F16.decode(&halves, heads);
        heads
    }

    #[inline(always)]
    fn score<S: Simd>(&self, s: S, span: &Span, heads: &[f32], size: usize, scores: &mut [f32]) {
        for (block, score) in scores.iter_mut().enumerate() {
            let key = self.cache.index_key(span.pages[block / PAGE_BLOCKS], block % PAGE_BLOCKS);
            // SAFETY: nothing writes the cache during this job.
            let (key, _) = unsafe { key.as_ref() }.as_chunks::<{ 2 * LANES }>();
            *score = 0.0;
            for head in heads.chunks_exact(size) {
                let mut sum = s.splat(0.0);
                for (query, key) in vectors(head).iter().zip(key) {
                    sum = s.mul_add(s.load(query), s.load_halves(key), sum);
                }
                *score += s.sum(sum).max(0.0);
            }
        }
    }

    /// Takes one row's prepared queries past its blocks, a page's worth at a time.
    #[inline(always)]
    pub(super) fn scan_blocks<S: Simd>(
        &self,
        s: S,
        part: &Split,
        (queries, partials): (&[u32], &mut [f32]),
        gathered: &mut Buffer,
    ) {
        let (layout, position) =
            (self.cache.layout, part.span.position + part.queries.start / self.group());
        let (words, stride) = (layout.query_words(), Accumulator::len(self.attention.value_size));
        let gathered = gathered.take(layout.bytes());
        for blocks in part.blocks.chunks(PAGE_BLOCKS).take(part.pages.end).skip(part.pages.start) {
            for (place, block) in blocks.iter().enumerate() {
                let page = self.cache.head(part.span.pages[block / PAGE_BLOCKS], part.head);
                // SAFETY: nothing writes the cache during this job.
                layout.copy_block((unsafe { page.as_ref() }, block % PAGE_BLOCKS), gathered, place);
            }
            let unseen = ((blocks[blocks.len() - 1] + 1) * BLOCK).saturating_sub(position + 1);
            let (planes, end) = (layout.planes(gathered), blocks.len() * BLOCK - unseen);
            let prefetcher = &mut Prefetcher::new(gathered.as_ptr(), 0, 1);
            tiles!(s: S, part.queries.len(), self.setting.tile, [8, 4, 3, 2, 1], |index, T| {
                let (queries, partials) = (&queries[index * words..], &mut partials[index * stride..]);
                tile::attend(s, layout, planes, (queries, None), [[0, end]; T], partials, prefetcher)
            });
        }
    }
}
