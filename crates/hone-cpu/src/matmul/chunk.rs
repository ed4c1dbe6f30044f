//! A piece of a panel that stays in the first-level cache, and the tiles of rows that pass over it.

use super::format::Tile;
use crate::simd::{Floats, Prefetcher, Simd, tiles};

/// Consecutive blocks of a panel, and the inputs for the first of them.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    pub weights: &'a [u8],
    pub inputs: &'a [u32],
    /// The distance to the next block's inputs.
    pub stride: usize,
}

impl<'a> Chunk<'a> {
    /// Apart from its caller, so that it is compiled once for all types that unpack alike.
    #[inline(always)]
    pub fn staged_tiles<S: Simd, F: Tile>(
        self,
        s: S,
        widest: usize,
        sums: &mut [Floats],
        prefetcher: &mut Prefetcher,
    ) {
        tiles!(s: S, sums.len(), widest, [12, 8, 6, 4, 3, 2, 1], |row, T| {
            let sums = sums[row..].first_chunk_mut::<T>().expect("a whole tile");
            let mut in_registers = *prefetcher;
            F::accumulate_staged(s, self.blocks::<F, T>(row), sums, &mut in_registers);
            *prefetcher = in_registers;
        });
    }

    #[inline(always)]
    pub fn tile<S: Simd, F: Tile, const T: usize>(
        self,
        s: S,
        row: usize,
        sums: &mut [Floats],
        prefetcher: &mut Prefetcher,
    ) {
        let sums = sums[row..].first_chunk_mut::<T>().expect("a whole tile");
        let mut in_registers = *prefetcher;
        F::accumulate(s, self.blocks::<F, T>(row), sums, &mut in_registers);
        *prefetcher = in_registers;
    }

    /// Each with the inputs of `T` rows, from `row` on.
    #[inline(always)]
    pub fn blocks<F: Tile, const T: usize>(
        self,
        row: usize,
    ) -> impl Iterator<Item = (&'a [u8], &'a [u32])> {
        self.weights.chunks_exact(F::BYTES).enumerate().map(
            #[inline(always)]
            move |(index, block)| {
                let inputs = &self.inputs[index * self.stride + row * F::INPUT_WORDS..];
                (block, &inputs[..T * F::INPUT_WORDS])
            },
        )
    }
}
