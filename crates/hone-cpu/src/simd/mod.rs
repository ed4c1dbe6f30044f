//! Sixteen-lane vectors on every instruction set, so that each kernel is written once.
//!
//! A vector is one AVX-512 register, two of AVX2 or four of NEON. Data is therefore laid out alike
//! at every level, and the tuner can choose a level for each kernel.
//!
//! Code gets a level's instructions only by being inlined into [`Simd::enter`]. Whatever takes a
//! `Simd` is thus `#[inline(always)]`, and uses loops in place of closures.

#![allow(unsafe_code)]

/// Defines inlined methods whose bodies call a level's intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` exists only if the processor has the level's features, and every
            // pointer comes from a reference to an array of the size that is accessed.
            unsafe { $body }
        }
    )*};
}

/// An array with `$part` for each of these registers of a vector.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! registers {
    ($i:ident in [$($number:literal),*] => $part:expr) => { [$({ let $i = $number; $part }),*] };
}

/// A loop of up to eight rounds, written out, so that shifts and offsets become constants.
macro_rules! unrolled {
    (for $index:ident in 0..$count:expr => $body:block) => {
        const { assert!($count <= 8) };
        $crate::simd::unrolled!($index, $count, $body, 0 1 2 3 4 5 6 7);
    };
    ($index:ident, $count:expr, $body:block, $($round:literal)*) => {$(
        if const { $round < $count } {
            // Not a literal, or the compiler would check the rounds that never run.
            let $index = std::convert::identity::<usize>($round);
            $body
        }
    )*};
}
pub(crate) use unrolled;

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
mod level;
pub mod math;
#[cfg(target_arch = "aarch64")]
pub mod neon;
mod prefetch;
pub mod scalar;

pub use level::Level;
pub(crate) use level::{at_level, tiles};
pub use prefetch::Prefetcher;

pub const LANES: usize = 16;
pub const LINE: usize = 64;

pub type Floats = [f32; LANES];
/// Four bytes for each lane.
pub type Line = [u8; LINE];

/// Proof that the processor has a level's features.
///
/// # Safety
/// `F` and `I` are 64 bytes that may hold any bits, with the lanes in memory order.
pub unsafe trait Simd: Copy {
    /// Sixteen floats.
    type F: Copy;
    /// Sixteen 32-bit integers, or four bytes in each lane.
    type I: Copy;

    /// The most rows whose sums fit in the registers.
    const MAX_TILE: usize;
    /// [`Simd::dot_signed`] reads each code as this much larger than it is.
    const SIGNED_BIAS: i32;

    /// Runs `kernel` as a function of its own, compiled for this level.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, x: f32) -> Self::F;
    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a * b + c`
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// NaN if `b` is.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    fn sum(self, a: Self::F) -> f32;
    fn largest(self, a: Self::F) -> f32;

    fn to_floats(self, a: Self::I) -> Self::F;
    /// Rounds 32 floats, which must lie within a signed byte's range.
    fn to_bytes(self, first: Self::F, second: Self::F) -> [u32; 8];
    fn load_halves(self, halves: &[u8; 32]) -> Self::F;
    /// The f16 in the low half of each lane, and the one in the high half.
    fn half_pairs(self, a: Self::I) -> (Self::F, Self::F);

    fn splat_int(self, x: u32) -> Self::I;
    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn or(self, a: Self::I, b: Self::I) -> Self::I;
    fn xor(self, a: Self::I, b: Self::I) -> Self::I;
    fn shift_left(self, a: Self::I, bits: usize) -> Self::I;
    fn shift_right(self, a: Self::I, bits: usize) -> Self::I;
    fn shift_right_signed(self, a: Self::I, bits: usize) -> Self::I;
    /// The table's entry for each byte, which is under 16.
    fn look_up(self, table: &[u8; 16], indices: Self::I) -> Self::I;

    /// Adds each lane's four `codes`, which are under 128, times the four signed bytes of `quad`.
    ///
    /// A partial sum may be two wrapping 16-bit halves, one for each pair of bytes. Both must be
    /// back within range when it reaches [`Simd::add_scaled`].
    fn dot(self, partial: Self::I, codes: Self::I, quad: Self::I) -> Self::I;
    /// One lane of a partial sum, from the sums for the first and the second pair of bytes.
    #[inline(always)]
    fn partial(self, first: i32, second: i32) -> u32 {
        (first + second) as u32
    }
    /// Turns 16-bit integers into what [`Simd::add_scaled`] multiplies by.
    #[inline(always)]
    fn multiplier(self, scales: Self::I) -> Self::I {
        scales
    }
    /// `total + partial * multiplier`, in 32 bits.
    fn add_scaled(self, total: Self::I, partial: Self::I, multiplier: Self::I) -> Self::I;
    /// Like [`Simd::dot`], into 32 bits.
    #[inline(always)]
    fn dot_wide(self, total: Self::I, codes: Self::I, quad: Self::I) -> Self::I {
        self.dot(total, codes, quad)
    }
    /// Like [`Simd::dot`] for signed codes, into 32 bits. No byte of `quad` is -128.
    fn dot_signed(self, total: Self::I, codes: Self::I, quad: Self::I) -> Self::I;

    /// Word `w` of each of sixteen rows, for four consecutive words.
    fn transpose(self, rows: [&[u8; 16]; LANES]) -> [Self::I; 4];

    #[inline(always)]
    fn load(self, floats: &Floats) -> Self::F {
        reinterpret(floats)
    }
    #[inline(always)]
    fn store(self, a: Self::F, floats: &mut Floats) {
        *floats = reinterpret(&a);
    }
    /// A byte for each lane.
    #[inline(always)]
    fn widen_bytes(self, bytes: &[u8; LANES]) -> Self::I {
        let mut lanes = [0; LANES];
        for lane in 0..LANES {
            lanes[lane] = u32::from(bytes[lane]);
        }
        reinterpret(&lanes)
    }
    /// Line number `index` of `bytes`.
    #[inline(always)]
    fn line(self, bytes: &[u8], index: usize) -> Self::I {
        reinterpret::<Line, _>(&bytes.as_chunks().0[index])
    }
    #[inline(always)]
    fn store_line(self, a: Self::I, bytes: &mut [u8], index: usize) {
        bytes.as_chunks_mut().0[index] = reinterpret::<_, Line>(&a);
    }
    #[inline(always)]
    fn bits(self, a: Self::F) -> Self::I {
        reinterpret(&a)
    }
    #[inline(always)]
    fn as_floats(self, a: Self::I) -> Self::F {
        reinterpret(&a)
    }
}

#[inline(always)]
fn reinterpret<A: Copy, B: Copy>(value: &A) -> B {
    const { assert!(size_of::<A>() == size_of::<B>()) };
    // SAFETY: this module passes only vectors and arrays of numbers, which may hold any bits.
    unsafe { std::mem::transmute_copy(value) }
}
