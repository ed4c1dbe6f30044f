//! The settings of an attention layer.

use std::ops::Range;

use crate::{CacheFormat, CacheShape, Indexer, Norm, Span, Value, Weight};

/// Grouped-query attention: consecutive query heads share a KV head.
#[derive(Clone, Debug)]
pub struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    /// Of a query and a key.
    pub head_size: usize,
    pub value_size: usize,
    /// Multiplies the scores.
    pub scale: f32,
    pub scale_growth: Option<ScaleGrowth>,
    /// What is first added to the queries, the keys and the values.
    pub biases: [Option<Weight>; 3],
    /// What each of their heads then passes, before queries and keys are rotated.
    pub norms: [Option<Norm>; 3],
    pub rope: Rope,
    /// Each query head is followed by a gate for each element of its result: a factor's logit.
    pub gated: bool,
    pub mask: Mask,
    /// A sliding layer sees only this many tokens back, the row's own among them. Its cache is not
    /// in the step's pages, but part of the sequence's state.
    pub window: Option<usize>,
    /// For each query head, a score that takes its share of the softmax and has no value.
    pub sinks: Option<Weight>,
    /// The same in place of those, with scores of each row's own.
    pub row_sinks: Option<Value>,
    /// For each query head, what is added to the scaled scores of the row's last tokens. Its own
    /// token's comes last.
    pub distance_bias: Option<Value>,
    /// Makes it sparse. Either all of an entry's layers without a window have one, or none has.
    pub indexer: Option<Indexer>,
}

/// Sharpens late rows' attention: scores are times `1 + rate · ln(1 + ⌊position / period⌋)`.
#[derive(Clone, Copy, Debug)]
pub struct ScaleGrowth {
    pub rate: f32,
    pub period: usize,
}

/// Which later tokens a row sees. They are always of its own span. Kernels know these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    Causal = 0,
    /// All, or with a window as many as it sees back.
    Bidirectional = 1,
    /// Those in the same range of [`Span::bidirectional`], such as an image.
    BidirectionalInRanges = 2,
}

impl Attention {
    /// Causal attention with nothing added.
    pub fn new([heads, kv_heads, head_size]: [usize; 3], rope: Rope) -> Self {
        Self {
            heads,
            kv_heads,
            head_size,
            value_size: head_size,
            scale: (head_size as f32).sqrt().recip(),
            scale_growth: None,
            biases: [None; 3],
            norms: [None; 3],
            rope,
            gated: false,
            mask: Mask::Causal,
            window: None,
            sinks: None,
            row_sinks: None,
            distance_bias: None,
            indexer: None,
        }
    }

    pub(super) fn vectors(&self) -> Vec<Weight> {
        let norms =
            self.norms.into_iter().flatten().chain(self.indexer.iter().flat_map(|it| it.norms));
        let norms = norms.map(|norm| norm.weight);
        norms.chain(self.biases.into_iter().flatten()).chain(self.sinks).collect()
    }

    /// What multiplies the scores of the row at `position`.
    #[inline(always)]
    pub fn scale_at(&self, position: usize) -> f32 {
        self.scale_growth.map_or(self.scale, |ScaleGrowth { rate, period }| {
            self.scale * (1.0 + rate * ((position / period) as f32).ln_1p())
        })
    }

    /// How many of a row's last tokens have a bias.
    pub fn biased_tokens(&self) -> usize {
        self.distance_bias.map_or(0, |bias| bias.width / self.heads)
    }

    /// The distance between query heads in the `query` value.
    pub fn query_stride(&self) -> usize {
        self.head_size + if self.gated { self.value_size } else { 0 }
    }

    /// That of a key, and that of a value if it differs.
    pub fn sizes(&self) -> impl Iterator<Item = usize> + use<> {
        [self.head_size, self.value_size]
            .into_iter()
            .take(1 + usize::from(self.head_size != self.value_size))
    }

    pub fn cache_shape(&self) -> CacheShape {
        let Self { kv_heads: heads, head_size, value_size, indexer, .. } = *self;
        let index_size = indexer.map_or(0, |it| it.size());
        CacheShape { heads, head_size, value_size, index_size }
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

    /// From the first position that sees this one of the span, to the last that it sees.
    #[inline(always)]
    pub fn reach(&self, span: &Span, position: usize) -> Range<usize> {
        let window = self.window.unwrap_or(span.end());
        match self.mask {
            Mask::Causal => position..position + 1,
            Mask::Bidirectional => self.first_seen(position)..span.end().min(position + window),
            Mask::BidirectionalInRanges => span.range_at(position),
        }
    }
}

/// Rotates the first `2 * frequencies.len()` elements of a head, pair by pair.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Radians per position, for each pair.
    pub frequencies: Vec<f32>,
    /// For each pair, which of a row's three positions turns it: time, row or column in M-RoPE.
    pub axes: Vec<usize>,
    pub pairing: Pairing,
    /// Multiplies the rotated elements, as YaRN does.
    pub gain: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// Elements `2i` and `2i + 1`.
    Adjacent,
    /// Elements `i` and `i + pairs`.
    Halves,
}

impl Rope {
    /// Along the first axis.
    pub fn new(frequencies: Vec<f32>, pairing: Pairing) -> Self {
        Self { axes: vec![0; frequencies.len()], frequencies, pairing, gain: 1.0 }
    }

    /// The sine and cosine of each pair's angle, times the gain. The angle is an f32 product, as in
    /// training.
    pub fn sin_cos(&self, position: [u32; 3]) -> impl Iterator<Item = (f32, f32)> {
        let pairs = self.frequencies.iter().zip(&self.axes);
        let turns = pairs.map(move |(frequency, &axis)| position[axis] as f32 * frequency);
        turns.map(f32::sin_cos).map(|(sin, cos)| (self.gain * sin, self.gain * cos))
    }

    /// Rotates `head` by `sin_cos`.
    #[inline(always)]
    pub fn rotate(&self, head: &mut [f32], sin_cos: &[(f32, f32)]) {
        for (pair, &(sin, cos)) in sin_cos.iter().enumerate() {
            let (a, b) = match self.pairing {
                Pairing::Adjacent => (2 * pair, 2 * pair + 1),
                Pairing::Halves => (pair, pair + self.frequencies.len()),
            };
            (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
        }
    }
}
