//! What the shared tiles need from a tensor type, and the types that are plain floats.
//!
//! Weights are read in panels of sixteen matrix rows, one in each lane. A panel's block is the
//! file's block with its 4-byte words transposed: line `w` holds word `w` of all sixteen rows. A
//! lone f16 or byte that would misalign the words follows them as part of a line. So a panel is
//! exactly as large as its rows, and one routine packs every type.

use std::marker::PhantomData;

use crate::simd::{Floats, LANES, LINE, Prefetcher, Simd};

/// A kind of block that tiles can multiply.
pub trait Tile {
    /// The matrix columns in a block.
    const COLUMNS: usize;
    /// The size of a block, for all sixteen rows.
    const BYTES: usize;
    /// The words of prepared input for one row and block.
    const INPUT_WORDS: usize;
    /// How often `accumulate` steps its prefetcher in a block.
    const STEPS: usize;

    /// Adds each block times each of its `T` prepared inputs to their sums.
    fn accumulate<'a, S: Simd, const T: usize>(
        s: S,
        blocks: impl Iterator<Item = (&'a [u8], &'a [u32])>,
        sums: &mut [Floats; T],
        prefetcher: &mut Prefetcher,
    );

    /// The same, when many rows use them.
    #[inline(always)]
    fn accumulate_staged<'a, S: Simd, const T: usize>(
        s: S,
        blocks: impl Iterator<Item = (&'a [u8], &'a [u32])>,
        sums: &mut [Floats; T],
        prefetcher: &mut Prefetcher,
    ) {
        Self::accumulate(s, blocks, sums, prefetcher);
    }
}

/// A tensor type.
pub trait Format: Tile {
    /// Whether the bytes that fill no word, if there are any, end the file's block or open it.
    const LONE_LAST: bool;
    /// How many they are.
    const LONE_BYTES: usize = Self::BYTES % LINE / LANES;
    /// The unpacked form, which pays when many rows use a block.
    type Staged: Tile;

    fn prepare<S: Simd>(s: S, floats: &[f32], input: &mut [u32]);

    fn stage<S: Simd>(s: S, block: &[u8], staged: &mut [u8]);
}

pub trait FloatType {
    const BYTES: usize;

    /// Columns `2 * pair` and `2 * pair + 1`.
    fn columns<S: Simd>(s: S, block: &[u8], pair: usize) -> (S::F, S::F);
}

pub struct F32;
pub struct F16;
pub struct Bf16;

impl FloatType for F32 {
    const BYTES: usize = 4;

    #[inline(always)]
    fn columns<S: Simd>(s: S, block: &[u8], pair: usize) -> (S::F, S::F) {
        (s.as_floats(s.line(block, 2 * pair)), s.as_floats(s.line(block, 2 * pair + 1)))
    }
}

impl FloatType for F16 {
    const BYTES: usize = 2;

    #[inline(always)]
    fn columns<S: Simd>(s: S, block: &[u8], pair: usize) -> (S::F, S::F) {
        s.half_pairs(s.line(block, pair))
    }
}

impl FloatType for Bf16 {
    const BYTES: usize = 2;

    #[inline(always)]
    fn columns<S: Simd>(s: S, block: &[u8], pair: usize) -> (S::F, S::F) {
        let line = s.line(block, pair);
        (s.as_floats(s.shift_left(line, 16)), s.as_floats(s.and(line, s.splat_int(0xFFFF_0000))))
    }
}

/// Float weights times f32 inputs.
pub struct Float<X>(PhantomData<X>);

impl<X: FloatType> Tile for Float<X> {
    const COLUMNS: usize = 32;
    const BYTES: usize = Self::COLUMNS * X::BYTES * LANES;
    const INPUT_WORDS: usize = Self::COLUMNS;
    const STEPS: usize = 2;

    #[inline(always)]
    fn accumulate<'a, S: Simd, const T: usize>(
        s: S,
        blocks: impl Iterator<Item = (&'a [u8], &'a [u32])>,
        sums: &mut [Floats; T],
        prefetcher: &mut Prefetcher,
    ) {
        // Starting from zero makes blocks independent, so that their latencies overlap.
        for block in blocks {
            Self::accumulate_staged(s, std::iter::once(block), sums, prefetcher);
        }
    }

    /// Many rows hide the latency by themselves, so the totals stay in registers throughout.
    #[inline(always)]
    fn accumulate_staged<'a, S: Simd, const T: usize>(
        s: S,
        blocks: impl Iterator<Item = (&'a [u8], &'a [u32])>,
        sums: &mut [Floats; T],
        prefetcher: &mut Prefetcher,
    ) {
        let mut totals = [s.splat(0.0); T];
        let pairs_per_step = Self::COLUMNS / 2 / Self::STEPS;
        for (block, inputs) in blocks {
            for step in 0..Self::STEPS {
                prefetcher.step();
                for pair in step * pairs_per_step..(step + 1) * pairs_per_step {
                    let (even, odd) = X::columns(s, block, pair);
                    for (weights, column) in [(even, 2 * pair), (odd, 2 * pair + 1)] {
                        for (row, total) in totals.iter_mut().enumerate() {
                            let x = f32::from_bits(inputs[row * Self::INPUT_WORDS + column]);
                            *total = s.mul_add(weights, s.splat(x), *total);
                        }
                    }
                }
            }
        }
        for (sum, total) in sums.iter_mut().zip(totals) {
            s.store(s.add(s.load(sum), total), sum);
        }
    }
}

impl<X: FloatType> Format for Float<X> {
    const LONE_LAST: bool = false;
    type Staged = Float<F32>;

    #[inline(always)]
    fn prepare<S: Simd>(_: S, floats: &[f32], input: &mut [u32]) {
        input.copy_from_slice(bytemuck::cast_slice(floats));
    }

    #[inline(always)]
    fn stage<S: Simd>(s: S, block: &[u8], staged: &mut [u8]) {
        for (pair, staged) in staged.chunks_exact_mut(2 * LINE).enumerate() {
            let (even, odd) = X::columns(s, block, pair);
            s.store_line(s.bits(even), staged, 0);
            s.store_line(s.bits(odd), staged, 1);
        }
    }
}
