//! Matmuls on a CPU's matrix instructions: Intel's AMX, or ARM's i8mm. Only quantised weights use
//! them, and only where the tuner finds that faster.

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "aarch64")]
mod i8mm;

#[cfg(target_arch = "x86_64")]
pub use self::amx::{NAME, PANELS_AT_ONCE, is_present};
#[cfg(target_arch = "aarch64")]
pub use self::i8mm::{NAME, PANELS_AT_ONCE, is_present};
use super::chunk::Chunk;
use super::format::{Float, FloatType, Format};
use crate::memory::Buffer;
use crate::simd::{Floats, Prefetcher, Simd};

/// A tile of inputs may be read whole although it has only one row.
pub const SPARE_INPUT_ROWS: usize = 15;

/// How a tensor type meets the matrix unit.
#[derive(Clone, Copy)]
pub struct UnitLayout {
    /// Of a block, once it is unpacked.
    pub block_bytes: usize,
    /// For one row and block.
    pub input_words: usize,
}

/// The methods are called only if there is a layout, and the CPU has the unit.
pub trait UnitFormat: Format {
    const ON_UNIT: Option<UnitLayout> = None;

    #[inline(always)]
    fn prepare_for_unit<S: Simd>(s: S, floats: &[f32], input: &mut [u32]) {
        Self::prepare(s, floats, input);
    }

    /// Unpacks a chunk of each of up to [`PANELS_AT_ONCE`] panels into the buffer, and adds it times
    /// each row's inputs to that panel's sums. The chunks have the same inputs.
    fn accumulate_on_unit<S: Simd>(
        _: S,
        _: &[Chunk],
        _: &mut Buffer,
        _: &mut [Floats],
        _: &mut [Prefetcher],
    ) {
        unreachable!("the type has no layout for the matrix unit");
    }
}

impl<X: FloatType> UnitFormat for Float<X> {}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub use self::absent::{NAME, PANELS_AT_ONCE, is_present};
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod absent {
    use crate::matmul::integer::{Integer, Unpacker};

    pub const NAME: &str = "matrix unit";
    pub const PANELS_AT_ONCE: usize = 1;

    pub fn is_present(_: crate::Level) -> bool {
        false
    }

    impl<U: Unpacker, Like: Unpacker> super::UnitFormat for Integer<U, Like> {}
}
