//! NEON with the dot product extension.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::{LANES, Simd, reinterpret};

#[derive(Clone, Copy)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

#[target_feature(enable = "dotprod")]
#[inline(never)]
fn with_dot_product<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

macro_rules! each {
    ($i:ident => $part:expr) => { registers!($i in [0, 1, 2, 3] => $part) };
}

type F = [float32x4_t; 4];
type I = [int32x4_t; 4];

// SAFETY: four 16-byte registers.
unsafe impl Simd for Neon {
    type F = F;
    type I = I;

    const MAX_TILE: usize = 6;
    const SIGNED_BIAS: i32 = 0;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found this feature.
        unsafe { with_dot_product(kernel) }
    }

    intrinsics! {
        fn splat(x: f32) -> F { [vdupq_n_f32(x); 4] }
        fn add(a: F, b: F) -> F { each!(i => vaddq_f32(a[i], b[i])) }
        fn sub(a: F, b: F) -> F { each!(i => vsubq_f32(a[i], b[i])) }
        fn mul(a: F, b: F) -> F { each!(i => vmulq_f32(a[i], b[i])) }
        fn div(a: F, b: F) -> F { each!(i => vdivq_f32(a[i], b[i])) }
        fn mul_add(a: F, b: F, c: F) -> F { each!(i => vfmaq_f32(c[i], a[i], b[i])) }
        fn max(a: F, b: F) -> F { each!(i => vmaxq_f32(a[i], b[i])) }
        fn sum(a: F) -> f32 { vaddvq_f32(vaddq_f32(vaddq_f32(a[0], a[1]), vaddq_f32(a[2], a[3]))) }
        fn largest(a: F) -> f32 {
            vmaxvq_f32(vmaxq_f32(vmaxq_f32(a[0], a[1]), vmaxq_f32(a[2], a[3])))
        }

        fn to_floats(a: I) -> F { each!(i => vcvtq_f32_s32(a[i])) }
        fn to_bytes(first: F, second: F) -> [u32; 8] {
            let floats: [[float32x4_t; 2]; 4] = reinterpret(&[first, second]);
            reinterpret(&each!(i => {
                let low = vmovn_s32(vcvtnq_s32_f32(floats[i][0]));
                vmovn_s16(vmovn_high_s32(low, vcvtnq_s32_f32(floats[i][1])))
            }))
        }
        fn load_halves(halves: &[u8; 32]) -> F {
            let halves: [int16x4_t; 4] = reinterpret(halves);
            each!(i => widen(halves[i]))
        }
        fn half_pairs(a: I) -> (F, F) {
            (each!(i => widen(vmovn_s32(a[i]))), each!(i => widen(vshrn_n_s32::<16>(a[i]))))
        }

        fn splat_int(x: u32) -> I { [vdupq_n_s32(x as i32); 4] }
        fn and(a: I, b: I) -> I { each!(i => vandq_s32(a[i], b[i])) }
        fn or(a: I, b: I) -> I { each!(i => vorrq_s32(a[i], b[i])) }
        fn xor(a: I, b: I) -> I { each!(i => veorq_s32(a[i], b[i])) }
        fn look_up(table: &[u8; 16], indices: I) -> I {
            let table = reinterpret(table);
            each!(i => vreinterpretq_s32_u8(vqtbl1q_u8(table, vreinterpretq_u8_s32(indices[i]))))
        }
        fn shift_left(a: I, bits: usize) -> I { each!(i => vshlq_s32(a[i], vdupq_n_s32(bits as i32))) }
        fn shift_right(a: I, bits: usize) -> I {
            let by = vdupq_n_s32(-(bits as i32));
            each!(i => vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(a[i]), by)))
        }
        fn shift_right_signed(a: I, bits: usize) -> I {
            each!(i => vshlq_s32(a[i], vdupq_n_s32(-(bits as i32))))
        }

        fn dot(partial: I, codes: I, quad: I) -> I { each!(i => sdot(partial[i], codes[i], quad[i])) }
        fn add_scaled(total: I, partial: I, multiplier: I) -> I {
            each!(i => vmlaq_s32(total[i], partial[i], multiplier[i]))
        }
        fn dot_signed(total: I, codes: I, quad: I) -> I { each!(i => sdot(total[i], codes[i], quad[i])) }

        fn transpose(rows: [&[u8; 16]; LANES]) -> [I; 4] {
            let words = each!(i => {
                let four: I = each!(row => reinterpret(rows[4 * i + row]));
                let (ac, bd) = (vzipq_s32(four[0], four[2]), vzipq_s32(four[1], four[3]));
                let (low, high) = (vzipq_s32(ac.0, bd.0), vzipq_s32(ac.1, bd.1));
                [low.0, low.1, high.0, high.1]
            });
            each!(word => each!(i => words[i][word]))
        }
    }
}

/// Its intrinsic is not stable yet. It is not marked pure, which keeps sums in the order written.
#[target_feature(enable = "dotprod")]
#[inline]
fn sdot(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(nomem, nostack, preserves_flags),
        );
    }
    sum
}

#[target_feature(enable = "neon")]
#[inline]
fn widen(halves: int16x4_t) -> float32x4_t {
    vcvt_f32_f16(reinterpret(&halves))
}
