//! The types whose codes name points of a grid, all read as their [`Grid`] describes them.

use hone_weights::{Field, Grid, TensorType};

use super::codebooks::raised;
use super::{Block, Blocks, Codes, Unpacker, blocks, field, number};
use crate::simd::{Simd, unrolled};

/// The type with this number.
pub struct OnGrid<const KIND: usize>;

pub type Iq1S = OnGrid<{ TensorType::Iq1S as usize }>;
pub type Iq1M = OnGrid<{ TensorType::Iq1M as usize }>;
pub type Iq2Xxs = OnGrid<{ TensorType::Iq2Xxs as usize }>;
pub type Iq2Xs = OnGrid<{ TensorType::Iq2Xs as usize }>;
pub type Iq2S = OnGrid<{ TensorType::Iq2S as usize }>;
pub type Iq3Xxs = OnGrid<{ TensorType::Iq3Xxs as usize }>;
pub type Iq3S = OnGrid<{ TensorType::Iq3S as usize }>;

/// How far ahead of the codes their points are looked up.
const COLUMNS_AHEAD: usize = 48;

/// The lowest bit of each nibble.
const NIBBLE_ONES: u32 = 0x1111_1111;

impl<const KIND: usize> OnGrid<KIND> {
    const GRID: Grid = *TensorType::ALL[KIND].grid().expect("a type with a grid");
    const OFFSET: i32 = Self::GRID.largest() as i32;
    /// Whether its values would overflow a run's 16-bit sums.
    const IS_WIDE: bool = Self::OFFSET >= 16;
    /// Those of a factor that opens the block, and has been moved behind the lines.
    const LONE_BITS: usize = TensorType::ALL[KIND].block_bytes() % 4 * 8;

    #[inline(always)]
    fn read<S: Simd>(s: S, block: &[u8], field: Field, index: usize) -> S::I {
        let at = field.position(index) - Self::LONE_BITS;
        number(s, s.line(block, at / 32), at % 32, field.bits)
    }

    #[inline(always)]
    fn index<S: Simd>(s: S, block: &[u8], point: usize) -> S::I {
        let low = Self::read(s, block, Self::GRID.low, point);
        if const { Self::GRID.high.bits == 0 } {
            return low;
        }
        s.or(low, s.shift_left(Self::read(s, block, Self::GRID.high, point), 8))
    }

    /// An octet's signs, each at the start of its digit's nibble.
    #[inline(always)]
    fn signs<S: Simd>(s: S, block: &[u8], octet: usize) -> S::I {
        let mut signs = Self::read(s, block, Self::GRID.signs, octet);
        if const { Self::GRID.signs.bits == 1 } {
            let all = s.shift_right_signed(s.shift_left(signs, 31), 31);
            return s.and(all, s.splat_int(NIBBLE_ONES));
        }
        if const { Self::GRID.signs.bits == 7 } {
            const PARITY: [u8; 16] =
                [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
            let folded = s.and(s.xor(signs, s.shift_right(signs, 4)), s.splat_int(15));
            signs = s.or(signs, s.look_up(&PARITY, folded));
        }
        // Copies that lie seven bits apart put one in each place.
        let signs = s.or(signs, s.shift_left(signs, 7));
        s.and(s.or(signs, s.shift_left(signs, 14)), s.splat_int(NIBBLE_ONES))
    }
}

impl<const KIND: usize> Unpacker for OnGrid<KIND> {
    const BLOCKS: Blocks = Blocks {
        float_scales: Self::IS_WIDE,
        // Looking points up is most of the work, and written out it would be long.
        packed: false,
        ..blocks(
            TensorType::ALL[KIND],
            Self::GRID.scaled,
            if Self::IS_WIDE { Codes::Wide(Self::OFFSET) } else { Codes::Offset(Self::OFFSET) },
        )
    };

    #[inline(always)]
    fn advance<S: Simd>(s: S, block: &mut Block, column: usize) {
        let (table, pair_columns) = (Self::GRID.points, 2 * Self::GRID.width);
        if column == 0 {
            unrolled!(for step in 0..8 => {
                unrolled!(for own in 0..16 / Self::GRID.width => {
                    let pair = 32 * step / pair_columns + own;
                    let first = Self::index(s, block, 2 * pair);
                    block.set_indices(s, pair, [first, Self::index(s, block, 2 * pair + 1)]);
                });
            });
            for pair in 0..COLUMNS_AHEAD / pair_columns {
                block.look_up(table, pair);
            }
        }
        if column + COLUMNS_AHEAD < Self::BLOCKS.columns {
            for own in 0..16 / pair_columns {
                block.look_up(table, (column + COLUMNS_AHEAD) / pair_columns + own);
            }
        }
    }

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &[u8]) -> (S::F, S::F) {
        let factor = if const { Self::LONE_BITS > 0 } {
            s.load_halves(block.last_chunk().expect("a whole block"))
        } else {
            let mut half = s.splat_int(0);
            for nibble in 0..4 {
                let bits = Self::read(s, block, Self::GRID.factor, nibble);
                half = s.or(half, s.shift_left(bits, 4 * nibble));
            }
            s.half_pairs(half).0
        };
        (s.mul(factor, s.splat(1.0 / Self::GRID.divisor as f32)), s.splat(0.0))
    }

    /// The compiler shares the work between the two quads of an octet.
    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, run: usize, quad: usize) -> S::I {
        let octet = run * (Self::GRID.scaled / 8) + quad / 2;
        let signs = Self::signs(s, block, octet);
        let indices = if const { Self::GRID.width == 8 } {
            field(s, s.or(block.point(s, octet), signs), quad % 2 * 4, 4)
        } else {
            s.or(block.point(s, 2 * octet + quad % 2), field(s, signs, quad % 2 * 4, 4))
        };
        s.look_up(&const { raised(Self::GRID.values, Self::OFFSET) }, indices)
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        let doubled = s.shift_left(Self::read(s, block, Self::GRID.scales, run), 1);
        let scale = s.or(doubled, s.splat_int(1));
        if const { Self::IS_WIDE } { s.bits(s.to_floats(scale)) } else { s.multiplier(scale) }
    }
}
