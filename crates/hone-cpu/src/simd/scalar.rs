//! Plain arrays, for any processor.

use std::array::from_fn;

use half::f16;

use super::{LANES, Simd, reinterpret};

#[derive(Clone, Copy)]
pub struct Scalar;

type F = [f32; LANES];
type I = [u32; LANES];

// SAFETY: sixteen 4-byte numbers.
unsafe impl Simd for Scalar {
    type F = F;
    type I = I;

    const MAX_TILE: usize = 1;
    const SIGNED_BIAS: i32 = 0;

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    intrinsics! {
        fn splat(x: f32) -> F { [x; LANES] }
        fn add(a: F, b: F) -> F { from_fn(|i| a[i] + b[i]) }
        fn sub(a: F, b: F) -> F { from_fn(|i| a[i] - b[i]) }
        fn mul(a: F, b: F) -> F { from_fn(|i| a[i] * b[i]) }
        fn div(a: F, b: F) -> F { from_fn(|i| a[i] / b[i]) }
        fn mul_add(a: F, b: F, c: F) -> F { from_fn(|i| a[i] * b[i] + c[i]) }
        fn max(a: F, b: F) -> F { from_fn(|i| if a[i] > b[i] { a[i] } else { b[i] }) }
        fn sum(a: F) -> f32 { a.iter().sum() }
        fn largest(a: F) -> f32 { a.into_iter().fold(f32::NEG_INFINITY, f32::max) }

        fn to_floats(a: I) -> F { a.map(|x| x as i32 as f32) }
        fn to_bytes(first: F, second: F) -> [u32; 8] {
            reinterpret(&[first, second].map(|floats| floats.map(|x| x.round_ties_even() as i8)))
        }
        fn load_halves(halves: &[u8; 32]) -> F { widen(reinterpret(halves)) }
        fn half_pairs(a: I) -> (F, F) {
            (widen(a.map(|x| x as u16)), widen(a.map(|x| (x >> 16) as u16)))
        }

        fn splat_int(x: u32) -> I { [x; LANES] }
        fn and(a: I, b: I) -> I { from_fn(|i| a[i] & b[i]) }
        fn or(a: I, b: I) -> I { from_fn(|i| a[i] | b[i]) }
        fn xor(a: I, b: I) -> I { from_fn(|i| a[i] ^ b[i]) }
        fn look_up(table: &[u8; 16], indices: I) -> I { entries(table, &indices) }
        fn shift_left(a: I, bits: usize) -> I { a.map(|x| x << bits) }
        fn shift_right(a: I, bits: usize) -> I { a.map(|x| x >> bits) }
        fn shift_right_signed(a: I, bits: usize) -> I { a.map(|x| (x as i32 >> bits) as u32) }

        fn dot(partial: I, codes: I, quad: I) -> I { byte_dots(&partial, &codes, &quad) }
        fn add_scaled(total: I, partial: I, multiplier: I) -> I {
            from_fn(|i| total[i].wrapping_add(partial[i].wrapping_mul(multiplier[i])))
        }
        fn dot_signed(total: I, codes: I, quad: I) -> I { byte_dots(&total, &codes, &quad) }

        fn transpose(rows: [&[u8; 16]; LANES]) -> [I; 4] {
            from_fn(|word| rows.map(|row| u32::from_le_bytes(row.as_chunks().0[word])))
        }
    }
}

#[inline(never)]
fn widen(halves: [u16; LANES]) -> F {
    halves.map(|bits| f16::from_bits(bits).to_f32())
}

#[inline(never)]
fn entries(table: &[u8; 16], indices: &I) -> I {
    indices.map(|lane| u32::from_le_bytes(lane.to_le_bytes().map(|it| table[usize::from(it & 15)])))
}

/// Not inlined, which keeps the build of this level short.
#[inline(never)]
fn byte_dots(sums: &I, a: &I, b: &I) -> I {
    let byte = |word: u32, index: u32| (word << (8 * index)) as i32 >> 24;
    from_fn(|i| sums[i].wrapping_add_signed((0..4).map(|j| byte(a[i], j) * byte(b[i], j)).sum()))
}
