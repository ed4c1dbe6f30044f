//! The types with a factor for a block of 256, and small scales within it.

use hone_weights::TensorType;

use super::{Block, Blocks, Codes, Unpacker, blocks, field, number, top_field};
use crate::simd::Simd;

pub struct Q2K;
pub struct Q3K;
pub struct Q4K;
pub struct Q5K;
pub struct Q6K;

impl Unpacker for Q2K {
    const BLOCKS: Blocks = blocks(TensorType::Q2K, 16, Codes::WithMinimums);

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &[u8]) -> (S::F, S::F) {
        s.half_pairs(s.line(block, 20))
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, run: usize, quad: usize) -> S::I {
        field(s, s.line(block, 4 + run / 8 * 8 + run % 2 * 4 + quad), run / 2 % 4 * 2, 2)
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        s.multiplier(number(s, s.line(block, run / 4), run % 4 * 8, 4))
    }

    #[inline(always)]
    fn minimum<S: Simd>(s: S, block: &[u8], run: usize) -> S::F {
        s.to_floats(number(s, s.line(block, run / 4), run % 4 * 8 + 4, 4))
    }
}

impl Unpacker for Q3K {
    const BLOCKS: Blocks =
        Blocks { lone_last: true, ..blocks(TensorType::Q3K, 16, Codes::Offset(4)) };

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, run: usize, quad: usize) -> S::I {
        let (group, quad) = (run / 2, run % 2 * 4 + quad);
        let low = field(s, s.line(block, 8 + group / 4 * 8 + quad), group % 4 * 2, 2);
        s.or(low, s.shift_left(field(s, s.line(block, quad), group, 1), 2))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        let low = field(s, s.line(block, 24 + run / 4 % 2), run / 8 * 4, 4);
        let four = s.or(low, top_field(s, s.line(block, 26), run / 4 * 2, 2));
        // Flipping the top bit turns an offset of 32 into a sign.
        let at_top = s.shift_left(s.xor(four, s.splat_int(0x2020_2020)), 26 - run % 4 * 8);
        s.multiplier(s.shift_right_signed(at_top, 26))
    }
}

/// One of the eight 6-bit scales (`which` is 0) or minimums (1) of Q4_K and Q5_K.
#[inline(always)]
fn six_bits<S: Simd>(s: S, block: &[u8], which: usize, group: usize) -> S::I {
    let first_four = s.line(block, 1 + which);
    let four = if group < 4 {
        first_four
    } else {
        s.or(field(s, s.line(block, 3), 4 * which, 4), top_field(s, first_four, 6, 2))
    };
    number(s, four, group % 4 * 8, 6)
}

impl Unpacker for Q4K {
    const BLOCKS: Blocks = blocks(TensorType::Q4K, 32, Codes::WithMinimums);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, run: usize, quad: usize) -> S::I {
        field(s, s.line(block, 4 + run / 2 * 8 + quad), run % 2 * 4, 4)
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        s.multiplier(six_bits(s, block, 0, run))
    }

    #[inline(always)]
    fn minimum<S: Simd>(s: S, block: &[u8], run: usize) -> S::F {
        s.to_floats(six_bits(s, block, 1, run))
    }
}

/// Five bits overflow a run of 32, so each group is two runs.
impl Unpacker for Q5K {
    const BLOCKS: Blocks = blocks(TensorType::Q5K, 16, Codes::WithMinimums);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, run: usize, quad: usize) -> S::I {
        let (group, quad) = (run / 2, run % 2 * 4 + quad);
        let nibbles = field(s, s.line(block, 12 + group / 2 * 8 + quad), group % 2 * 4, 4);
        s.or(nibbles, top_field(s, s.line(block, 4 + quad), group, 1))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        Q4K::scale(s, block, run / 2)
    }

    #[inline(always)]
    fn minimum<S: Simd>(s: S, block: &[u8], run: usize) -> S::F {
        Q4K::minimum(s, block, run / 2)
    }
}

impl Unpacker for Q6K {
    const BLOCKS: Blocks =
        Blocks { lone_last: true, ..blocks(TensorType::Q6K, 16, Codes::Offset(32)) };

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, run: usize, quad: usize) -> S::I {
        let (half, run) = (run / 8, run % 8);
        let nibbles = field(s, s.line(block, half * 16 + run % 4 * 4 + quad), run / 4 * 4, 4);
        let tops = s.line(block, 32 + half * 8 + run % 2 * 4 + quad);
        s.or(nibbles, top_field(s, tops, run / 2 * 2, 2))
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        let at_top = s.shift_left(s.line(block, 48 + run / 4), 24 - run % 4 * 8);
        s.multiplier(s.shift_right_signed(at_top, 24))
    }
}
