//! The types with a scale and an offset whose codes are too large for sums in 16 bits.

use hone_weights::TensorType;

use super::{Block, Blocks, Codes, Unpacker, blocks, nibbles, top_field};
use crate::simd::Simd;

pub struct Affine6;
pub struct Affine8;

/// The scale, and the minimum for bytes that are `lowered` from their codes.
#[inline(always)]
fn factors<S: Simd>(s: S, block: &[u8], lowered: i32) -> (S::F, S::F) {
    let (scale, offset) = s.half_pairs(s.line(block, 0));
    (scale, s.sub(s.mul(scale, s.splat((S::SIGNED_BIAS - lowered) as f32)), offset))
}

impl Unpacker for Affine6 {
    const BLOCKS: Blocks = blocks(TensorType::Affine6, 32, Codes::SignedWithMinimums);

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &[u8]) -> (S::F, S::F) {
        factors(s, block, 0)
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, _: usize, quad: usize) -> S::I {
        s.or(nibbles(s, block, 1, quad), top_field(s, s.line(block, 5 + quad % 2), quad / 2 * 2, 2))
    }

    #[inline(always)]
    fn minimum<S: Simd>(s: S, _: &[u8], _: usize) -> S::F {
        s.splat(1.0)
    }
}

impl Unpacker for Affine8 {
    const BLOCKS: Blocks = blocks(TensorType::Affine8, 32, Codes::SignedWithMinimums);

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &[u8]) -> (S::F, S::F) {
        factors(s, block, 128)
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, _: usize, quad: usize) -> S::I {
        s.line(block, 1 + quad)
    }

    #[inline(always)]
    fn minimum<S: Simd>(s: S, _: &[u8], _: usize) -> S::F {
        s.splat(1.0)
    }
}
