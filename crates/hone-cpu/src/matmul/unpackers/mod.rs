//! One unpacker for each quantised type. `hone_weights` describes the blocks; here, word `w` of a
//! block is line `w`.

mod affine;
mod codebooks;
mod grids;
mod k_quants;
mod legacy_quants;

use hone_weights::TensorType;

pub use self::affine::*;
pub use self::codebooks::*;
pub use self::grids::*;
pub use self::k_quants::*;
pub use self::legacy_quants::*;
use super::block::Block;
use super::integer::{Blocks, Codes, Unpacker};
use crate::simd::{LANES, Simd};

/// Runs `$code` with `$F` standing for the tensor type's [`Format`].
macro_rules! with_format {
    ($kind:expr, |$F:ident| $code:expr) => {{
        use hone_weights::TensorType;
        use $crate::matmul::format::{Bf16, F16, F32, Float};
        use $crate::matmul::integer::Integer;
        use $crate::matmul::unpackers::*;
        macro_rules! using {
            ($format:ty) => {{
                type $F = $format;
                $code
            }};
        }
        match $kind {
            TensorType::F32 => using!(Float<F32>),
            TensorType::F16 => using!(Float<F16>),
            TensorType::Bf16 => using!(Float<Bf16>),
            TensorType::Q8_0 => using!(Integer<Q8_0>),
            TensorType::Q4_0 => using!(Integer<Q4_0>),
            TensorType::Q5_0 => using!(Integer<Q5_0, Q4_0>),
            TensorType::Q4K => using!(Integer<Q4K>),
            TensorType::Q5K => using!(Integer<Q5K>),
            TensorType::Q6K => using!(Integer<Q6K>),
            TensorType::Q4_1 => using!(Integer<Q4_1>),
            TensorType::Q5_1 => using!(Integer<Q5_1>),
            TensorType::Q3K => using!(Integer<Q3K, Q6K>),
            TensorType::Iq4Nl => using!(Integer<Iq4Nl, Q8_0>),
            TensorType::Iq4Xs => using!(Integer<Iq4Xs>),
            TensorType::Iq3S => using!(Integer<Iq3S>),
            TensorType::Mxfp4 => using!(Integer<Mxfp4, Q4_0>),
            TensorType::Nvfp4 => using!(Integer<Nvfp4>),
            TensorType::Q2K => using!(Integer<Q2K, Q5K>),
            TensorType::Iq3Xxs => using!(Integer<Iq3Xxs, Iq2Xxs>),
            TensorType::Iq2S => using!(Integer<Iq2S>),
            TensorType::Iq2Xs => using!(Integer<Iq2Xs, Iq2S>),
            TensorType::Iq2Xxs => using!(Integer<Iq2Xxs>),
            TensorType::Iq1M => using!(Integer<Iq1M, Q6K>),
            TensorType::Iq1S => using!(Integer<Iq1S, Iq3S>),
            TensorType::Affine6 => using!(Integer<Affine6, Affine8>),
            TensorType::Affine8 => using!(Integer<Affine8>),
        }
    }};
}
pub(crate) use with_format;

const fn blocks(kind: TensorType, run: usize, codes: Codes) -> Blocks {
    let (columns, bytes) = (kind.block_len(), kind.block_bytes() * LANES);
    Blocks { columns, bytes, lone_last: false, run, codes, float_scales: false, packed: true }
}

/// The `width` bits from bit `at` of each byte of a line.
#[inline(always)]
fn field<S: Simd>(s: S, line: S::I, at: usize, width: usize) -> S::I {
    s.and(s.shift_right(line, at), s.splat_int(0x0101_0101 * ((1 << width) - 1)))
}

/// The same bits, moved to just above a nibble.
#[inline(always)]
fn top_field<S: Simd>(s: S, line: S::I, at: usize, width: usize) -> S::I {
    s.shift_left(field(s, line, at, width), 4)
}

/// The `width` bits from bit `at` of each lane.
#[inline(always)]
fn number<S: Simd>(s: S, line: S::I, at: usize, width: usize) -> S::I {
    s.and(s.shift_right(line, at), s.splat_int((1 << width) - 1))
}

/// A quad of the 32 nibbles that start at line `first`, with the low nibbles first.
#[inline(always)]
fn nibbles<S: Simd>(s: S, block: &[u8], first: usize, quad: usize) -> S::I {
    field(s, s.line(block, first + quad % 4), quad / 4 * 4, 4)
}

/// Four of a line's 32 bits, each at the start of a byte.
#[inline(always)]
fn spread_bits<S: Simd>(s: S, line: S::I, quad: usize) -> S::I {
    // Copies that lie seven bits apart put one in each place.
    let bits = number(s, line, 4 * quad, 4);
    let bits = s.or(bits, s.shift_left(bits, 7));
    field(s, s.or(bits, s.shift_left(bits, 14)), 0, 1)
}
