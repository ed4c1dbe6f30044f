//! ARM's `smmla` multiplies two rows of eight bytes by two such columns: twice the work of `sdot`.
//!
//! The sums are the same integers as those of the usual tiles, so the results are the same too.

#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::{UnitFormat, UnitLayout};
use crate::Level;
use crate::matmul::chunk::Chunk;
use crate::matmul::format::{Format, Tile};
use crate::matmul::integer::{Integer, Unpacked, Unpacker};
use crate::memory::Buffer;
use crate::simd::neon::Neon;
use crate::simd::{Floats, LANES, LINE, Prefetcher, Simd};

pub const NAME: &str = "i8mm";

pub const PANELS_AT_ONCE: usize = 1;

/// Their sums fill half of the registers.
const ROWS: usize = 4;

/// Whether kernels of this level may use it.
pub fn is_present(level: Level) -> bool {
    level == Level::Neon && is_aarch64_feature_detected!("i8mm")
}

type Staged<U> = Integer<Unpacked<U>>;

impl<U: Unpacker, Like: Unpacker> UnitFormat for Integer<U, Like> {
    const ON_UNIT: Option<UnitLayout> =
        Some(UnitLayout { block_bytes: Staged::<Like>::BYTES, input_words: Self::INPUT_WORDS });

    #[inline(always)]
    fn accumulate_on_unit<S: Simd>(
        s: S,
        chunks: &[Chunk],
        buffer: &mut Buffer,
        sums: &mut [Floats],
        prefetchers: &mut [Prefetcher],
    ) {
        let (chunk, prefetcher) = (chunks[0], &mut prefetchers[0]);
        let blocks = chunk.weights.chunks_exact(Self::BYTES);
        let staged = buffer.take::<u8>(blocks.len() * Staged::<Like>::BYTES);
        for (block, staged) in blocks.zip(staged.chunks_exact_mut(Staged::<Like>::BYTES)) {
            Self::stage(s, block, staged);
            interleave::<Like>(staged);
            prefetcher.steps(Self::STEPS);
        }
        let s = Neon::detect().expect("i8mm is used only with NEON");
        // SAFETY: this method is called only if the CPU has i8mm.
        unsafe { multiply::<Like>(s, Chunk { weights: staged, ..chunk }, sums) };
    }
}

/// Puts each lane's two consecutive quads side by side.
#[inline(always)]
fn interleave<U: Unpacker>(staged: &mut [u8]) {
    for run in 0..U::BLOCKS.runs() {
        let codes = &mut staged[Unpacked::<U>::run_line(run) * LINE..][..U::BLOCKS.run * LANES];
        for octet in bytemuck::cast_slice_mut::<u8, [u32; 2 * LANES]>(codes) {
            let quads = *octet;
            *octet = std::array::from_fn(|at| quads[at % 2 * LANES + at / 2]);
        }
    }
}

#[target_feature(enable = "dotprod,i8mm")]
#[inline(never)]
fn multiply<U: Unpacker>(s: Neon, chunk: Chunk, sums: &mut [Floats]) {
    let (tiles, rest) = sums.as_chunks_mut::<ROWS>();
    let whole = ROWS * tiles.len();
    for (index, sums) in tiles.iter_mut().enumerate() {
        add_tile::<U, ROWS>(s, chunk, ROWS * index, sums);
    }
    for (index, sums) in rest.iter_mut().enumerate() {
        add_tile::<U, 1>(s, chunk, whole + index, std::array::from_mut(sums));
    }
}

/// A register holds the sums of two rows for two lanes. A lone row is paired with itself.
#[target_feature(enable = "dotprod,i8mm")]
#[inline]
fn add_tile<U: Unpacker, const T: usize>(
    s: Neon,
    chunk: Chunk,
    first_row: usize,
    sums: &mut [Floats; T],
) {
    let (blocks, words, pairs) = (U::BLOCKS, Staged::<U>::INPUT_WORDS, T.div_ceil(2));
    for (block, inputs) in chunk.blocks::<Staged<U>, T>(first_row) {
        let mut totals = [[vdupq_n_s32(0); LANES / 2]; ROWS / 2];
        for run in 0..blocks.runs() {
            let (mut starts, mut octets) = ([vdupq_n_s32(0); 2], [[vdupq_n_s32(0); 4]; 2]);
            for pair in 0..pairs {
                let first = &inputs[2 * pair * words..][..words];
                let second = &inputs[(2 * pair + 1).min(T - 1) * words..][..words];
                if !blocks.has_minimums() {
                    let (first, second) =
                        (first[blocks.quads() + run], second[blocks.quads() + run]);
                    starts[pair] = register([first, first, second, second]);
                }
                for octet in 0..blocks.run / 8 {
                    let at = run * blocks.run / 4 + 2 * octet;
                    octets[pair][octet] =
                        register([first[at], first[at + 1], second[at], second[at + 1]]);
                }
            }
            let codes = &block[Unpacked::<U>::run_line(run) * LINE..][..blocks.run * LANES];
            let codes = codes.as_chunks::<16>().0;
            let scales = Unpacked::<U>::scale(s, block, run);
            for lanes in 0..LANES / 2 {
                let scales = vreinterpretq_s64_s32(scales[lanes / 2]);
                let scales = vreinterpretq_s32_s64(match lanes % 2 {
                    0 => vzip1q_s64(scales, scales),
                    _ => vzip2q_s64(scales, scales),
                });
                for pair in 0..pairs {
                    let mut partial = starts[pair];
                    for octet in 0..blocks.run / 8 {
                        let codes = register(bytemuck::cast(codes[octet * LANES / 2 + lanes]));
                        partial = smmla(partial, octets[pair][octet], codes);
                    }
                    let total = &mut totals[pair][lanes];
                    *total = match blocks.float_scales {
                        true => vreinterpretq_s32_f32(vfmaq_f32(
                            vreinterpretq_f32_s32(*total),
                            vcvtq_f32_s32(partial),
                            vreinterpretq_f32_s32(scales),
                        )),
                        false => vmlaq_s32(*total, partial, scales),
                    };
                }
            }
        }
        let mut rows = [s.splat_int(0); T];
        for row in 0..T {
            for part in 0..4 {
                let first = vreinterpretq_s64_s32(totals[row / 2][2 * part]);
                let second = vreinterpretq_s64_s32(totals[row / 2][2 * part + 1]);
                rows[row][part] = vreinterpretq_s32_s64(match row % 2 {
                    0 => vzip1q_s64(first, second),
                    _ => vzip2q_s64(first, second),
                });
            }
        }
        Staged::<U>::add_totals(s, block, inputs, rows, sums);
    }
}

#[inline(always)]
fn register(words: [u32; 4]) -> int32x4_t {
    // SAFETY: both are sixteen bytes that may hold any bits.
    unsafe { std::mem::transmute(words) }
}

/// Its intrinsic is not stable yet.
#[target_feature(enable = "i8mm")]
#[inline]
fn smmla(mut sums: int32x4_t, rows: int32x4_t, columns: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) rows, in(vreg) columns,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
