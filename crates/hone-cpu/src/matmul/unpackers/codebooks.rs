//! The types whose codes name entries of a table.

use hone_weights::TensorType;
use hone_weights::codebooks::{FP4, IQ4};

use super::{Block, Blocks, Codes, Unpacker, blocks, field, nibbles, number};
use crate::simd::Simd;

pub struct Iq4Nl;
pub struct Iq4Xs;
pub struct Mxfp4;
pub struct Nvfp4;

const FP4_OFFSET: i32 = 12;

pub(super) const fn raised(codebook: [i8; 16], offset: i32) -> [u8; 16] {
    let (mut bytes, mut index) = ([0; 16], 0);
    while index < 16 {
        bytes[index] = (codebook[index] as i32 + offset) as u8;
        index += 1;
    }
    bytes
}

impl Unpacker for Iq4Nl {
    const BLOCKS: Blocks = blocks(TensorType::Iq4Nl, 32, Codes::Signed);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, _: usize, quad: usize) -> S::I {
        s.look_up(&const { raised(IQ4, 0) }, nibbles(s, block, 0, quad))
    }
}

impl Unpacker for Iq4Xs {
    const BLOCKS: Blocks =
        Blocks { float_scales: true, ..blocks(TensorType::Iq4Xs, 32, Codes::Signed) };

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &[u8]) -> (S::F, S::F) {
        (s.half_pairs(s.line(block, 0)).0, s.splat(0.0))
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, run: usize, quad: usize) -> S::I {
        s.look_up(&const { raised(IQ4, 0) }, nibbles(s, block, 2 + 4 * run, quad))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        let top = s.shift_left(number(s, s.line(block, 0), 16 + 2 * run, 2), 4);
        let scale = s.or(number(s, s.line(block, 1), 4 * run, 4), top);
        s.bits(s.sub(s.to_floats(scale), s.splat(32.0)))
    }
}

impl Unpacker for Mxfp4 {
    const BLOCKS: Blocks = blocks(TensorType::Mxfp4, 32, Codes::Offset(FP4_OFFSET));

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &[u8]) -> (S::F, S::F) {
        let exponents = s.widen_bytes(block.last_chunk().expect("a whole block"));
        (s.mul(s.as_floats(s.shift_left(exponents, 23)), s.splat(0.5)), s.splat(0.0))
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, _: usize, quad: usize) -> S::I {
        s.look_up(&const { raised(FP4, FP4_OFFSET) }, nibbles(s, block, 0, quad))
    }
}

/// Moved up by seven bits, an E4M3 scale is an f16 that is 256 times too small.
impl Unpacker for Nvfp4 {
    const BLOCKS: Blocks =
        Blocks { float_scales: true, ..blocks(TensorType::Nvfp4, 16, Codes::Offset(FP4_OFFSET)) };

    #[inline(always)]
    fn factors<S: Simd>(s: S, _: &[u8]) -> (S::F, S::F) {
        (s.splat(256.0 / 2.0), s.splat(0.0))
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, run: usize, quad: usize) -> S::I {
        let indices = field(s, s.line(block, 1 + 2 * run + quad % 2), quad / 2 * 4, 4);
        s.look_up(&const { raised(FP4, FP4_OFFSET) }, indices)
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        s.bits(s.half_pairs(s.shift_left(number(s, s.line(block, 0), 8 * run, 7), 7)).0)
    }
}
