//! The formats of the attention cache, with their plain encoder and decoder.
//!
//! A quantised key or value is first rotated by [`hadamard`], which spreads outliers over the
//! head. One f32 scale then serves the whole head, so kernels can take integer dot products along
//! it and fold the values' scales into the probabilities.
//!
//! Devices order a page's bytes to suit their kernels, and exchange pages in the portable layout:
//! for each cache, KV head and token, the key's record and then the value's. A record is its
//! codes, followed by its scale unless it is f16. A cache with an indexer ends with the f16 key of
//! each block, on devices too. Everything is little-endian.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use half::f16;

use crate::Indexer;

pub const PAGE_TOKENS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CacheShape {
    pub heads: usize,
    /// Of a key.
    pub head_size: usize,
    pub value_size: usize,
    /// Of an indexer's key, or zero.
    pub index_size: usize,
}

impl CacheShape {
    pub fn page_bytes(self, format: CacheFormat) -> usize {
        self.index_bytes(format).end
    }

    /// Where the indexer's keys lie in the cache's part of a page.
    pub fn index_bytes(self, format: CacheFormat) -> Range<usize> {
        let start = self.heads * format.head_page_bytes(self);
        start..start + Indexer::PAGE_BLOCKS * Encoding::F16.code_bytes(self.index_size)
    }

    /// Caches that share a page, each with the offset at which it starts there.
    pub fn offsets(
        caches: impl Iterator<Item = Self>,
        format: CacheFormat,
    ) -> impl Iterator<Item = (usize, Self)> {
        caches.scan(0, move |next, cache| {
            Some((std::mem::replace(next, *next + cache.page_bytes(format)), cache))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CacheFormat {
    K8V4,
    K8V8,
    F16,
}

/// How one key or value is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Clamped to the finite range.
    F16,
    /// `code * scale`, with signed codes from -127 to 127.
    Int8,
    /// `(code - 7.5) * scale`. Element `2i` is the low nibble of byte `i`.
    Int4,
}

impl CacheFormat {
    pub const ALL: [Self; 3] = [Self::K8V4, Self::K8V8, Self::F16];

    #[inline]
    pub fn keys(self) -> Encoding {
        if self == Self::F16 { Encoding::F16 } else { Encoding::Int8 }
    }

    #[inline]
    pub fn values(self) -> Encoding {
        if self == Self::K8V4 { Encoding::Int4 } else { self.keys() }
    }

    /// Whether queries, keys and values pass through [`hadamard`], and results back through it.
    #[inline]
    pub fn is_rotated(self) -> bool {
        self != Self::F16
    }

    /// The size of one token's key and value in one head.
    #[inline]
    pub fn token_bytes(self, shape: CacheShape) -> usize {
        self.keys().record_bytes(shape.head_size) + self.values().record_bytes(shape.value_size)
    }

    #[inline]
    pub fn head_page_bytes(self, shape: CacheShape) -> usize {
        PAGE_TOKENS * self.token_bytes(shape)
    }
}

impl fmt::Display for CacheFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::K8V4 => "k8v4",
            Self::K8V8 => "k8v8",
            Self::F16 => "f16",
        })
    }
}

impl FromStr for CacheFormat {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("{name:?} is not a cache format: use k8v4, k8v8 or f16"))
    }
}

impl Encoding {
    #[inline]
    pub fn code_bytes(self, len: usize) -> usize {
        match self {
            Self::F16 => 2 * len,
            Self::Int8 => len,
            Self::Int4 => len / 2,
        }
    }

    #[inline]
    pub fn record_bytes(self, len: usize) -> usize {
        self.code_bytes(len) + if self == Self::F16 { 0 } else { size_of::<f32>() }
    }

    /// Inlined, so that a caller's vector instructions apply.
    #[inline(always)]
    pub fn encode(self, head: &[f32], record: &mut [u8]) {
        // Adding this rounds to a whole number, which the sum's lowest bits then hold.
        const ROUNDER: f32 = (3 << 22) as f32;
        let (codes, scale_bytes) = record.split_at_mut(self.code_bytes(head.len()));
        let largest = largest_magnitude(head);
        match self {
            Self::F16 => {
                let limit = f16::MAX.to_f32();
                for (code, x) in codes.as_chunks_mut().0.iter_mut().zip(head) {
                    *code = f16::from_f32(x.clamp(-limit, limit)).to_le_bytes();
                }
            }
            Self::Int8 => {
                let scale = largest / 127.0;
                for (code, x) in codes.iter_mut().zip(head) {
                    *code = (x / scale + ROUNDER).to_bits() as u8;
                }
                scale_bytes.copy_from_slice(&scale.to_le_bytes());
            }
            Self::Int4 => {
                let step = largest / 8.0;
                let (mut exact, mut rounded) = (0.0, 0.0);
                let mut nibble = |x: f32| {
                    let steps = x / step;
                    let code = ((steps + 7.5).clamp(0.0, 15.0) + ROUNDER).to_bits() & 15;
                    exact += steps * steps;
                    rounded += steps * (code as f32 - 7.5);
                    code
                };
                for (code, &[low, high]) in codes.iter_mut().zip(head.as_chunks().0) {
                    *code = (nibble(low) | nibble(high) << 4) as u8;
                }
                // A rotated outlier has every element near the largest, so all round inwards.
                // This scale keeps the head's length along its own direction.
                let scale = step * (exact / rounded.max(f32::MIN_POSITIVE));
                scale_bytes.copy_from_slice(&scale.to_le_bytes());
            }
        }
    }

    pub fn decode(self, record: &[u8], head: &mut [f32]) {
        let (codes, scale_bytes) = record.split_at(self.code_bytes(head.len()));
        let scale = scale_bytes.first_chunk().map_or(1.0, |&bytes| f32::from_le_bytes(bytes));
        for (index, x) in head.iter_mut().enumerate() {
            let code = match self {
                Self::F16 => f16::from_le_bytes([codes[2 * index], codes[2 * index + 1]]).to_f32(),
                Self::Int8 => f32::from(codes[index] as i8),
                Self::Int4 => f32::from(codes[index / 2] >> (index % 2 * 4) & 15) - 7.5,
            };
            *x = code * scale;
        }
    }
}

/// Large enough to divide by, and NaN if any element is: bit patterns order as magnitudes do.
#[inline(always)]
pub fn largest_magnitude(floats: &[f32]) -> f32 {
    f32::from_bits(floats.iter().fold(1e-30_f32.to_bits(), |most, x| most.max(x.abs().to_bits())))
}

/// The orthonormal Walsh-Hadamard transform, which is its own inverse.
pub fn hadamard(head: &mut [f32]) {
    for level in 0..head.len().ilog2() {
        for run in head.chunks_exact_mut(2 << level) {
            let (low, high) = run.split_at_mut(1 << level);
            for (a, b) in low.iter_mut().zip(high) {
                (*a, *b) = (*a + *b, *a - *b);
            }
        }
    }
    let scale = (head.len() as f32).sqrt().recip();
    head.iter_mut().for_each(|x| *x *= scale);
}
