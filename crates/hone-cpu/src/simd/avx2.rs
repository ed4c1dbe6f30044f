//! AVX2, with or without the byte dot product of AVX-VNNI.

use std::arch::x86_64::*;

use super::{LANES, Simd, reinterpret};

#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        present.then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
#[inline(never)]
fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// A module of its own lets another thread of the compiler take this level's kernels.
mod vnni {
    #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
    #[inline(never)]
    pub fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }
}

macro_rules! each {
    ($i:ident => $part:expr) => { registers!($i in [0, 1] => $part) };
}

macro_rules! reduce {
    ($a:expr, $wide:ident, $narrow:ident) => {{
        let eight = $wide($a[0], $a[1]);
        let four = $narrow(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
        let two = $narrow(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32($narrow(two, _mm_movehdup_ps(two)))
    }};
}

type F = [__m256; 2];
type I = [__m256i; 2];

// SAFETY: two 32-byte registers.
unsafe impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type F = F;
    type I = I;

    const MAX_TILE: usize = 6;
    const SIGNED_BIAS: i32 = if VNNI { 128 } else { 0 };

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { vnni::with_vnni(kernel) } else { with_avx2(kernel) } }
    }

    intrinsics! {
        fn splat(x: f32) -> F { [_mm256_set1_ps(x); 2] }
        fn add(a: F, b: F) -> F { each!(i => _mm256_add_ps(a[i], b[i])) }
        fn sub(a: F, b: F) -> F { each!(i => _mm256_sub_ps(a[i], b[i])) }
        fn mul(a: F, b: F) -> F { each!(i => _mm256_mul_ps(a[i], b[i])) }
        fn div(a: F, b: F) -> F { each!(i => _mm256_div_ps(a[i], b[i])) }
        fn mul_add(a: F, b: F, c: F) -> F { each!(i => _mm256_fmadd_ps(a[i], b[i], c[i])) }
        fn max(a: F, b: F) -> F { each!(i => _mm256_max_ps(a[i], b[i])) }
        fn sum(a: F) -> f32 { reduce!(a, _mm256_add_ps, _mm_add_ps) }
        fn largest(a: F) -> f32 { reduce!(a, _mm256_max_ps, _mm_max_ps) }

        fn to_floats(a: I) -> F { each!(i => _mm256_cvtepi32_ps(a[i])) }
        fn to_bytes(first: F, second: F) -> [u32; 8] {
            let ints = [
                each!(i => _mm256_cvtps_epi32(first[i])),
                each!(i => _mm256_cvtps_epi32(second[i])),
            ];
            let shorts = each!(i => _mm256_packs_epi32(ints[i][0], ints[i][1]));
            let bytes = _mm256_packs_epi16(shorts[0], shorts[1]);
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            reinterpret(&_mm256_permutevar8x32_epi32(bytes, order))
        }
        fn load_halves(halves: &[u8; 32]) -> F {
            each!(i => _mm256_cvtph_ps(_mm_loadu_si128(halves[16 * i..].as_ptr().cast())))
        }
        fn half_pairs(a: I) -> (F, F) {
            let order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
            let sorted = each!(i => _mm256_shuffle_epi8(a[i], _mm256_set_m128i(order, order)));
            let sorted = each!(i => _mm256_permute4x64_epi64::<0b11_01_10_00>(sorted[i]));
            (
                each!(i => _mm256_cvtph_ps(_mm256_castsi256_si128(sorted[i]))),
                each!(i => _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(sorted[i]))),
            )
        }

        fn splat_int(x: u32) -> I { [_mm256_set1_epi32(x as i32); 2] }
        fn and(a: I, b: I) -> I { each!(i => _mm256_and_si256(a[i], b[i])) }
        fn or(a: I, b: I) -> I { each!(i => _mm256_or_si256(a[i], b[i])) }
        fn xor(a: I, b: I) -> I { each!(i => _mm256_xor_si256(a[i], b[i])) }
        fn look_up(table: &[u8; 16], indices: I) -> I {
            let table = _mm256_broadcastsi128_si256(reinterpret(table));
            each!(i => _mm256_shuffle_epi8(table, indices[i]))
        }
        fn shift_left(a: I, bits: usize) -> I {
            each!(i => _mm256_sllv_epi32(a[i], _mm256_set1_epi32(bits as i32)))
        }
        fn shift_right(a: I, bits: usize) -> I {
            each!(i => _mm256_srlv_epi32(a[i], _mm256_set1_epi32(bits as i32)))
        }
        fn shift_right_signed(a: I, bits: usize) -> I {
            each!(i => _mm256_srav_epi32(a[i], _mm256_set1_epi32(bits as i32)))
        }

        fn dot(partial: I, codes: I, quad: I) -> I {
            if VNNI {
                return each!(i => pinned(_mm256_dpbusd_avx_epi32(partial[i], codes[i], quad[i])));
            }
            each!(i => pinned(_mm256_add_epi16(partial[i], _mm256_maddubs_epi16(codes[i], quad[i]))))
        }
        fn partial(first: i32, second: i32) -> u32 {
            (if VNNI { first + second } else { first & 0xFFFF | second << 16 }) as u32
        }
        fn multiplier(scales: I) -> I {
            if VNNI {
                return scales;
            }
            let twice = _mm_setr_epi8(0, 1, 0, 1, 4, 5, 4, 5, 8, 9, 8, 9, 12, 13, 12, 13);
            each!(i => _mm256_shuffle_epi8(scales[i], _mm256_set_m128i(twice, twice)))
        }
        fn add_scaled(total: I, partial: I, multiplier: I) -> I {
            each!(i => _mm256_add_epi32(total[i], if VNNI {
                _mm256_mullo_epi32(partial[i], multiplier[i])
            } else {
                _mm256_madd_epi16(partial[i], multiplier[i])
            }))
        }
        fn dot_wide(total: I, codes: I, quad: I) -> I {
            if VNNI {
                return each!(i => pinned(_mm256_dpbusd_avx_epi32(total[i], codes[i], quad[i])));
            }
            each!(i => add_pairs(total[i], _mm256_maddubs_epi16(codes[i], quad[i])))
        }
        fn dot_signed(total: I, codes: I, quad: I) -> I {
            if VNNI {
                let raised = each!(i => _mm256_xor_si256(codes[i], _mm256_set1_epi8(i8::MIN)));
                return each!(i => pinned(_mm256_dpbusd_avx_epi32(total[i], raised[i], quad[i])));
            }
            // Moving each code's sign to the other side keeps a pair of products within 16 bits.
            each!(i => {
                let signed = _mm256_sign_epi8(quad[i], codes[i]);
                add_pairs(total[i], _mm256_maddubs_epi16(_mm256_abs_epi8(codes[i]), signed))
            })
        }

        fn transpose(rows: [&[u8; 16]; LANES]) -> [I; 4] {
            macro_rules! row_pairs {
                ($row:expr) => {
                    each!(i => _mm256_loadu2_m128i(
                        rows[8 * i + $row + 4].as_ptr().cast(),
                        rows[8 * i + $row].as_ptr().cast(),
                    ))
                };
            }
            let [a, b, c, d] = [row_pairs!(0), row_pairs!(1), row_pairs!(2), row_pairs!(3)];
            let low_ab = each!(i => _mm256_unpacklo_epi32(a[i], b[i]));
            let low_cd = each!(i => _mm256_unpacklo_epi32(c[i], d[i]));
            let high_ab = each!(i => _mm256_unpackhi_epi32(a[i], b[i]));
            let high_cd = each!(i => _mm256_unpackhi_epi32(c[i], d[i]));
            [
                each!(i => _mm256_unpacklo_epi64(low_ab[i], low_cd[i])),
                each!(i => _mm256_unpackhi_epi64(low_ab[i], low_cd[i])),
                each!(i => _mm256_unpacklo_epi64(high_ab[i], high_cd[i])),
                each!(i => _mm256_unpackhi_epi64(high_ab[i], high_cd[i])),
            ]
        }
    }
}

#[target_feature(enable = "avx2")]
#[inline]
fn add_pairs(total: __m256i, pairs: __m256i) -> __m256i {
    pinned(_mm256_add_epi32(total, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
}

/// Keeps sums in the order written. The compiler would finish one row's before starting the next,
/// and spill the weights that they share.
#[target_feature(enable = "avx2")]
#[inline]
fn pinned(mut sum: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags));
    }
    sum
}
