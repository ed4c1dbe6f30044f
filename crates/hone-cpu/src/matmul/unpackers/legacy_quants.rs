//! The types with one scale for a block of 32.

use hone_weights::TensorType;

use super::{Block, Blocks, Codes, Unpacker, blocks, nibbles, spread_bits};
use crate::simd::Simd;

pub struct Q8_0;
pub struct Q4_0;
pub struct Q5_0;
pub struct Q4_1;
pub struct Q5_1;

/// A line of fifth bits, and the nibbles after it.
#[inline(always)]
fn five_bits<S: Simd>(s: S, block: &[u8], first: usize, quad: usize) -> S::I {
    let fifths = s.shift_left(spread_bits(s, s.line(block, first), quad), 4);
    s.or(nibbles(s, block, first + 1, quad), fifths)
}

impl Unpacker for Q8_0 {
    const BLOCKS: Blocks = blocks(TensorType::Q8_0, 32, Codes::Signed);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, _: usize, quad: usize) -> S::I {
        s.line(block, quad)
    }
}

impl Unpacker for Q4_0 {
    const BLOCKS: Blocks = blocks(TensorType::Q4_0, 32, Codes::Offset(8));

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, _: usize, quad: usize) -> S::I {
        nibbles(s, block, 0, quad)
    }
}

impl Unpacker for Q5_0 {
    const BLOCKS: Blocks = blocks(TensorType::Q5_0, 32, Codes::Offset(16));

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, _: usize, quad: usize) -> S::I {
        five_bits(s, block, 0, quad)
    }
}

impl Unpacker for Q4_1 {
    const BLOCKS: Blocks = blocks(TensorType::Q4_1, 32, Codes::WithMinimums);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, _: usize, quad: usize) -> S::I {
        nibbles(s, block, 1, quad)
    }

    /// Its offset is added.
    #[inline(always)]
    fn minimum<S: Simd>(s: S, _: &[u8], _: usize) -> S::F {
        s.splat(-1.0)
    }
}

/// Five bits overflow a run of 32, so a block is two runs.
impl Unpacker for Q5_1 {
    const BLOCKS: Blocks = blocks(TensorType::Q5_1, 16, Codes::WithMinimums);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, run: usize, quad: usize) -> S::I {
        five_bits(s, block, 1, 4 * run + quad)
    }

    #[inline(always)]
    fn minimum<S: Simd>(s: S, block: &[u8], run: usize) -> S::F {
        Q4_1::minimum(s, block, run)
    }
}
