//! The settings of an attention layer.

use crate::{CacheFormat, CacheShape, Norm, Weight};

/// Grouped-query attention: consecutive query heads share a KV head.
#[derive(Clone, Debug)]
pub struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    /// Multiplies the scores.
    pub scale: f32,
    /// What is first added to the queries, the keys and the values.
    pub biases: [Option<Weight>; 3],
    /// What each of their heads then passes, before queries and keys are rotated.
    pub norms: [Option<Norm>; 3],
    pub rope: Rope,
    /// Each query head is followed by as many gate values, whose sigmoid scales its result.
    pub gated: bool,
    /// A sliding layer sees only this many tokens, the row's own among them. Its cache is not in
    /// the step's pages, but part of the sequence's state.
    pub window: Option<usize>,
}

impl Attention {
    /// Causal attention with nothing added.
    pub fn new([heads, kv_heads, head_size]: [usize; 3], rope: Rope) -> Self {
        let (scale, biases, norms) = ((head_size as f32).sqrt().recip(), [None; 3], [None; 3]);
        Self { heads, kv_heads, head_size, scale, biases, norms, rope, gated: false, window: None }
    }

    /// The distance between query heads in the `query` value.
    pub fn query_stride(&self) -> usize {
        self.head_size * if self.gated { 2 } else { 1 }
    }

    pub fn cache_shape(&self) -> CacheShape {
        CacheShape { heads: self.kv_heads, head_size: self.head_size }
    }

    /// A window does not grow, so it keeps 16 bits whatever the format of the pages.
    pub fn cache_format(&self, pages: CacheFormat) -> CacheFormat {
        if self.window.is_some() { CacheFormat::F16 } else { pages }
    }

    /// The first position that the row at `position` sees.
    #[inline(always)]
    pub fn first_seen(&self, position: usize) -> usize {
        (position + 1).saturating_sub(self.window.unwrap_or(usize::MAX))
    }
}

/// Rotates the first `2 * frequencies.len()` elements of a head, pair by pair.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Radians per position, for each pair.
    pub frequencies: Vec<f32>,
    pub pairing: Pairing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// Elements `2i` and `2i + 1`.
    Adjacent,
    /// Elements `i` and `i + pairs`.
    Halves,
}

impl Rope {
    /// The two elements of pair number `pair`.
    #[inline(always)]
    pub fn elements(&self, pair: usize) -> (usize, usize) {
        match self.pairing {
            Pairing::Adjacent => (2 * pair, 2 * pair + 1),
            Pairing::Halves => (pair, pair + self.frequencies.len()),
        }
    }

    /// The sine and cosine of each pair's angle. The angle is an f32 product, as in training.
    pub fn sin_cos(&self, position: usize) -> impl Iterator<Item = (f32, f32)> {
        self.frequencies.iter().map(move |frequency| (position as f32 * frequency).sin_cos())
    }

    /// Rotates `head` by `sin_cos`.
    #[inline(always)]
    pub fn rotate(&self, head: &mut [f32], sin_cos: &[(f32, f32)]) {
        for (pair, &(sin, cos)) in sin_cos.iter().enumerate() {
            let (a, b) = self.elements(pair);
            (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
        }
    }
}
