//! The caches and states that a graph keeps for a sequence, and their sizes.

use crate::{
    CacheFormat, CacheShape, Graph, MAX_ENCODER_SPANS, NGRAM_STATE_LEN, Op, PAGE_TOKENS, Recurrent,
};

impl Graph {
    /// The attention caches that lie in a step's pages, by number.
    pub fn caches(&self) -> impl Iterator<Item = CacheShape> {
        self.written_caches(false)
    }

    /// The sliding layers' caches, by number.
    pub fn sliding_caches(&self) -> impl Iterator<Item = CacheShape> {
        self.written_caches(true)
    }

    fn written_caches(&self, sliding: bool) -> impl Iterator<Item = CacheShape> {
        let (ops, mut count) = (if self.is_encoder() { self.all_ops() } else { self.ops() }, 0);
        ops.iter().filter_map(move |op| match op {
            Op::StoreKv { attention, cache, .. }
            | Op::Attend { kv: Some(_), attention, cache, .. }
                if attention.window.is_some() == sliding && *cache == count =>
            {
                count += 1;
                Some(attention.cache_shape())
            }
            _ => None,
        })
    }

    /// The recurrent layers, by state number.
    pub fn states(&self) -> impl Iterator<Item = &Recurrent> {
        self.all_ops().iter().filter_map(|op| match op {
            Op::Recurrent { layer, .. } => Some(layer),
            // Room for the last tokens, which lie on the host between snapshots.
            Op::EmbedNgrams { .. } => Some(&Recurrent::Delay { width: NGRAM_STATE_LEN }),
            _ => None,
        })
    }

    /// The caches again, each with the offset at which it starts in a page.
    pub fn cache_offsets(&self, format: CacheFormat) -> impl Iterator<Item = (usize, CacheShape)> {
        CacheShape::offsets(self.caches(), format)
    }

    /// The size of one page, over all caches.
    pub fn page_bytes(&self, format: CacheFormat) -> usize {
        self.caches().map(|cache| cache.page_bytes(format)).sum()
    }

    /// The most that an encoder's steps take of a GPU's pages. Zero for a decoder.
    pub fn scratch_page_bytes(&self) -> usize {
        let pages = |rows: usize| rows.min(rows / PAGE_TOKENS + MAX_ENCODER_SPANS);
        self.encoder_rows().map_or(0, pages) * self.page_bytes(CacheFormat::F16)
    }

    /// How many earlier tokens the sliding layers see. Zero if there are none.
    pub fn window_tokens(&self) -> usize {
        self.all_ops().iter().find_map(|op| op.attention()?.window).map_or(0, |window| window - 1)
    }

    /// What the sliding layers hold for each of those tokens, and for each row of a running step.
    pub fn sliding_token_bytes(&self) -> usize {
        self.sliding_caches().map(|it| it.page_bytes(CacheFormat::F16) / PAGE_TOKENS).sum()
    }

    /// What each row of a step takes of a CPU's memory, with the copies that its kernels make.
    pub fn host_row_bytes(&self) -> usize {
        4 * self.buffer_widths().iter().sum::<usize>() * size_of::<f32>()
            + self.sliding_token_bytes()
    }

    /// The floats that the recurrent layers have of a snapshot.
    pub fn recurrent_len(&self) -> usize {
        self.states().map(Recurrent::state_len).sum()
    }

    /// The floats in one sequence's state, which is also a snapshot's length.
    pub fn state_len(&self) -> usize {
        self.recurrent_len() + self.window_tokens() * self.sliding_token_bytes() / 4
    }
}
