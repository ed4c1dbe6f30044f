//! The tile for all quantised types: integer weights times inputs rounded to bytes.
//!
//! A weight is `factor * scale * (code - OFFSET) - min_factor * min`. The factors belong to a block,
//! and the scale and the minimum to a run within it. Most scales are applied as integers, so
//! that a block touches floats only once.
//!
//! A prepared input is the block's bytes, one word for each run, and the bytes' scale. A run's word
//! is the sum of its bytes if the type has minimums, and otherwise cancels the offset.

use std::marker::PhantomData;

use super::block::Block;
use super::format::{Format, Tile};
use crate::simd::math::{pair_sums, quantise};
use crate::simd::{Floats, LINE, Prefetcher, Simd, unrolled};

/// The shape of a quantised type's block.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub columns: usize,
    /// For all sixteen rows of a panel.
    pub bytes: usize,
    pub lone_last: bool,
    /// Short enough that half of its offset codes times 127 add up within 16 bits.
    pub run: usize,
    pub codes: Codes,
    pub float_scales: bool,
    /// Whether reading the codes takes shifts and masks.
    pub packed: bool,
}

#[derive(Clone, Copy)]
pub enum Codes {
    /// Whole signed bytes: in one run, or with float scales.
    Signed,
    Offset(i32),
    /// Offset too, but so large that a run's sums need 32 bits. With float scales.
    Wide(i32),
    WithMinimums,
    /// The minimums must cancel [`Simd::SIGNED_BIAS`].
    SignedWithMinimums,
}

impl Blocks {
    pub const fn runs(self) -> usize {
        self.columns / self.run
    }

    pub const fn quads(self) -> usize {
        self.columns / 4
    }

    const fn is_signed(self) -> bool {
        matches!(self.codes, Codes::Signed | Codes::SignedWithMinimums)
    }

    const fn has_wide_sums(self) -> bool {
        self.is_signed() || matches!(self.codes, Codes::Wide(_))
    }

    pub const fn has_minimums(self) -> bool {
        matches!(self.codes, Codes::WithMinimums | Codes::SignedWithMinimums)
    }
}

/// Reads the parts of one type's block, for the sixteen rows of a panel.
pub trait Unpacker {
    const BLOCKS: Blocks;

    /// Must come before the codes of each sixteen columns are read, and in their order.
    #[inline(always)]
    fn advance<S: Simd>(_: S, _block: &mut Block, _column: usize) {}

    /// The factor and the minimums' factor. Most types open with both, or have one as a lone f16.
    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &[u8]) -> (S::F, S::F) {
        match const { Self::BLOCKS.has_minimums() } {
            true => s.half_pairs(s.line(block, 0)),
            false => (s.load_halves(block.last_chunk().expect("a whole block")), s.splat(0.0)),
        }
    }

    /// Four consecutive codes of a run, a byte each.
    fn codes<S: Simd>(s: S, block: &Block, run: usize, quad: usize) -> S::I;

    /// A run's scale, as a [`Simd::multiplier`] or as the bits of floats.
    #[inline(always)]
    fn scale<S: Simd>(s: S, _block: &[u8], _run: usize) -> S::I {
        s.multiplier(s.splat_int(1))
    }

    #[inline(always)]
    fn minimum<S: Simd>(s: S, _block: &[u8], _run: usize) -> S::F {
        s.splat(0.0)
    }
}

/// Once unpacked, a block is like one of type `Like`, whose tiles then serve both.
pub struct Integer<U, Like = U>(PhantomData<(U, Like)>);

impl<U: Unpacker, Like> Integer<U, Like> {
    /// Adds the runs of 32 columns to the block's totals.
    #[inline(always)]
    fn add_step<S: Simd, const T: usize>(
        s: S,
        block: &mut Block,
        inputs: &[u32],
        step: usize,
        totals: &mut [S::I; T],
    ) {
        let (blocks, words) = (U::BLOCKS, Self::INPUT_WORDS);
        unrolled!(for run in 0..32 / U::BLOCKS.run => {
            let run = step * 32 / blocks.run + run;
            let mut partials = [s.splat_int(0); T];
            if !blocks.has_minimums() {
                for row in 0..T {
                    partials[row] = s.splat_int(inputs[row * words + blocks.quads() + run]);
                }
            }
            unrolled!(for quad in 0..U::BLOCKS.run / 4 => {
                if quad.is_multiple_of(4) {
                    U::advance(s, block, run * blocks.run + 4 * quad);
                }
                let codes = U::codes(s, block, run, quad);
                for row in 0..T {
                    let input = s.splat_int(inputs[row * words + run * blocks.run / 4 + quad]);
                    partials[row] = if const { U::BLOCKS.is_signed() } {
                        s.dot_signed(partials[row], codes, input)
                    } else if const { U::BLOCKS.has_wide_sums() } {
                        s.dot_wide(partials[row], codes, input)
                    } else {
                        s.dot(partials[row], codes, input)
                    };
                }
            });
            if const { U::BLOCKS.float_scales } {
                let (scale, one) = (s.as_floats(U::scale(s, block, run)), s.multiplier(s.splat_int(1)));
                for row in 0..T {
                    let mut sum = partials[row];
                    if !blocks.has_wide_sums() {
                        sum = s.add_scaled(s.splat_int(0), sum, one);
                    }
                    totals[row] = s.bits(s.mul_add(s.to_floats(sum), scale, s.as_floats(totals[row])));
                }
            } else if const { U::BLOCKS.is_signed() } {
                *totals = partials;
            } else {
                let scale = U::scale(s, block, run);
                for row in 0..T {
                    totals[row] = s.add_scaled(totals[row], partials[row], scale);
                }
            }
        });
    }

    /// Applies the block's factors and minimums to its totals, and adds those to the sums.
    #[inline(always)]
    pub fn add_totals<S: Simd, const T: usize>(
        s: S,
        block: &[u8],
        inputs: &[u32],
        totals: [S::I; T],
        sums: &mut [Floats; T],
    ) {
        let (blocks, words) = (U::BLOCKS, Self::INPUT_WORDS);
        let (factor, minimum_factor) = U::factors(s, block);
        let mut minimums = [s.splat(0.0); T];
        for run in 0..if blocks.has_minimums() { blocks.runs() } else { 0 } {
            let minimum = U::minimum(s, block, run);
            for (row, total) in minimums.iter_mut().enumerate() {
                let negated_sum = f32::from_bits(inputs[row * words + blocks.quads() + run]);
                *total = s.mul_add(minimum, s.splat(negated_sum), *total);
            }
        }
        for (row, sum) in sums.iter_mut().enumerate() {
            let total = if blocks.float_scales {
                s.as_floats(totals[row])
            } else {
                s.to_floats(totals[row])
            };
            let mut total = s.mul(total, factor);
            if blocks.has_minimums() {
                total = s.mul_add(minimums[row], minimum_factor, total);
            }
            let input_scale = s.splat(f32::from_bits(inputs[row * words + words - 1]));
            s.store(s.mul_add(total, input_scale, s.load(sum)), sum);
        }
    }
}

impl<U: Unpacker, Like> Tile for Integer<U, Like> {
    const COLUMNS: usize = U::BLOCKS.columns;
    const BYTES: usize = U::BLOCKS.bytes;
    const INPUT_WORDS: usize = U::BLOCKS.quads() + U::BLOCKS.runs() + 1;
    const STEPS: usize = U::BLOCKS.columns / 32;

    #[inline(always)]
    fn accumulate<'a, S: Simd, const T: usize>(
        s: S,
        blocks: impl Iterator<Item = (&'a [u8], &'a [u32])>,
        sums: &mut [Floats; T],
        prefetcher: &mut Prefetcher,
    ) {
        let block = &mut Block::new(&[]);
        for (bytes, inputs) in blocks {
            block.bytes = bytes;
            let mut totals = [s.splat_int(0); T];
            // With one row, unpacking is most of the work, and constant shifts halve it.
            if const { T == 1 && U::BLOCKS.packed && S::MAX_TILE > 1 } {
                unrolled!(for step in 0..Self::STEPS => {
                    prefetcher.step();
                    Self::add_step(s, block, inputs, step, &mut totals);
                });
            } else {
                for step in 0..Self::STEPS {
                    prefetcher.step();
                    Self::add_step(s, block, inputs, step, &mut totals);
                }
            }
            Self::add_totals(s, block, inputs, totals, sums);
        }
    }
}

impl<U: Unpacker, Like: Unpacker> Format for Integer<U, Like> {
    const LONE_LAST: bool = U::BLOCKS.lone_last;
    type Staged = Integer<Unpacked<Like>>;

    #[inline(always)]
    fn prepare<S: Simd>(s: S, floats: &[f32], input: &mut [u32]) {
        let (quads, rest) = input.split_at_mut(U::BLOCKS.quads());
        rest[U::BLOCKS.runs()] = quantise(s, floats, quads).to_bits();
        for (run, word) in quads.chunks_exact(U::BLOCKS.run / 4).zip(rest) {
            let (first, second) = pair_sums(run);
            *word = match U::BLOCKS.codes {
                Codes::Signed => (-S::SIGNED_BIAS * (first + second)) as u32,
                Codes::Offset(offset) => s.partial(-offset * first, -offset * second),
                Codes::Wide(offset) => (-offset * (first + second)) as u32,
                Codes::WithMinimums | Codes::SignedWithMinimums => {
                    (-(first + second) as f32).to_bits()
                }
            };
        }
    }

    #[inline(always)]
    fn stage<S: Simd>(s: S, block: &[u8], staged: &mut [u8]) {
        let block = &mut Block::new(block);
        let (factor, minimum_factor) = U::factors(s, block);
        s.store_line(s.bits(factor), staged, 0);
        s.store_line(s.bits(minimum_factor), staged, 1);
        for run in 0..U::BLOCKS.runs() {
            let first = Unpacked::<U>::run_line(run);
            // No store comes between two quads, so that they can share a grid's point and signs.
            unrolled!(for octet in 0..U::BLOCKS.run / 8 => {
                if octet.is_multiple_of(2) {
                    U::advance(s, block, run * U::BLOCKS.run + 8 * octet);
                }
                let low = U::codes(s, block, run, 2 * octet);
                let high = U::codes(s, block, run, 2 * octet + 1);
                s.store_line(low, staged, first + 2 * octet);
                s.store_line(high, staged, first + 2 * octet + 1);
            });
            s.store_line(U::scale(s, block, run), staged, first + U::BLOCKS.run / 4);
            if U::BLOCKS.has_minimums() {
                let minimum = s.bits(U::minimum(s, block, run));
                s.store_line(minimum, staged, first + U::BLOCKS.run / 4 + 1);
            }
        }
    }
}

/// A block with each part on a line of its own: the factors, then for each run its codes, its
/// scale and its minimum.
pub struct Unpacked<U>(PhantomData<U>);

impl<U: Unpacker> Unpacked<U> {
    pub const fn run_line(run: usize) -> usize {
        2 + run * (U::BLOCKS.run / 4 + 1 + U::BLOCKS.has_minimums() as usize)
    }
}

impl<U: Unpacker> Unpacker for Unpacked<U> {
    const BLOCKS: Blocks =
        Blocks { bytes: Self::run_line(U::BLOCKS.runs()) * LINE, packed: false, ..U::BLOCKS };

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &[u8]) -> (S::F, S::F) {
        (s.as_floats(s.line(block, 0)), s.as_floats(s.line(block, 1)))
    }

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &Block, run: usize, quad: usize) -> S::I {
        s.line(block, Self::run_line(run) + quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, block: &[u8], run: usize) -> S::I {
        if U::BLOCKS.runs() == 1 {
            return U::scale(s, block, run);
        }
        s.line(block, Self::run_line(run) + U::BLOCKS.run / 4)
    }

    #[inline(always)]
    fn minimum<S: Simd>(s: S, block: &[u8], run: usize) -> S::F {
        s.as_floats(s.line(block, Self::run_line(run) + U::BLOCKS.run / 4 + 1))
    }
}
