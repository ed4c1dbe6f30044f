//! The tiles of the types whose codes name points of a grid. They keep the file's bits, sorted by
//! runs, and the kernels look the points up at the start of their shard.
//!
//! A run is its points' low bytes, its signs, the points' high bits, and its scales. A tile holds
//! the whole words of each run, then planes of 16 and of 8 bits for the tails that fill no word,
//! then the factors. Within each of these the 8 rows adjoin.

use std::sync::LazyLock;

use hone_weights::{Field, Grid, TensorType};
use minijinja::{Value, context};

use crate::tile_size::{RUN, TILE_ROWS};

const RUNS_IN_BLOCK: usize = 8;

/// Every grid's points: four values as bytes, or eight digits as [`Grid::points`] has them.
pub static POINTS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut words = Vec::new();
    for grid in distinct_grids() {
        let word = |point| if grid.width == 4 { grid.quad(point, 0) } else { grid.points[point] };
        words.extend((0..grid.points.len()).map(word));
    }
    words
});

fn distinct_grids() -> Vec<&'static Grid> {
    let mut grids = Vec::from_iter(TensorType::ALL.into_iter().filter_map(TensorType::grid));
    grids.dedup_by_key(|grid| grid.points);
    grids
}

/// Some numbers of one field, at their place in a run.
#[derive(Clone, Copy)]
struct Part {
    field: Field,
    first: usize,
    bits: usize,
    count: usize,
    /// The field's numbers for each run, which may repeat one.
    in_run: usize,
}

pub struct GridTiles {
    grid: &'static Grid,
    parts: [Part; 4],
    words: usize,
    tails: &'static [usize],
}

impl GridTiles {
    pub fn of(grid: &'static Grid) -> Self {
        let mut end = 0;
        let mut part = |field: Field, in_run: usize, bits: usize| {
            let count = if field.step == 0 { 1 } else { in_run };
            end += count * bits;
            Part { field, first: end - count * bits, bits, count, in_run }
        };
        let (points, scales) = (RUN / grid.width, RUN / grid.scaled);
        // Two scales are a nibble each, so that neither crosses from one tail into the next.
        let parts = [
            part(grid.low, points, 8),
            part(grid.signs, RUN / 8, grid.signs.bits),
            part(grid.high, points, grid.high.bits),
            part(grid.scales, scales, if scales == 2 { 4 } else { grid.scales.bits }),
        ];
        let tails = [&[][..], &[8], &[16], &[16, 8]][(end % 32).div_ceil(8)];
        Self { grid, parts, words: end / 32, tails }
    }

    pub fn for_template(&self) -> Value {
        let [_, signs, high, scales] = self.parts.map(|Part { field, first, bits, count, .. }| {
            context! { first, step => if count > 1 { bits } else { 0 }, mask => (1 << field.bits) - 1 }
        });
        let before = distinct_grids().into_iter().take_while(|it| it.points != self.grid.points);
        context! {
            signs, high, scales,
            words => self.words,
            tails => self.tails.to_vec(),
            points => before.map(|it| it.points.len()).sum::<usize>(),
            width => self.grid.width,
            divisor => self.grid.divisor,
            centre => self.grid.centre(),
        }
    }

    pub fn tile_words(&self, runs: usize) -> usize {
        let bits = 32 * self.words + self.tails.iter().sum::<usize>();
        (runs * bits + runs / RUNS_IN_BLOCK * 16) * TILE_ROWS / 32
    }

    /// Adds block `number` of a row to a tile of `runs` runs.
    pub fn put(&self, tile: &mut [u32], runs: usize, [row, number]: [usize; 2], block: &[u8]) {
        let (words, rest) = tile.split_at_mut(runs * TILE_ROWS * self.words);
        let (tails, factors) = rest.split_at_mut(runs * self.tails.iter().sum::<usize>() / 4);
        let put_bits = |plane: &mut [u32], index: usize, bits: usize, value: u32| {
            let at = (index * TILE_ROWS + row) * bits;
            plane[at / 32] |= (value & u32::MAX >> (32 - bits)) << (at % 32);
        };
        for in_block in 0..RUNS_IN_BLOCK {
            let (run, mut all) = (number * RUNS_IN_BLOCK + in_block, [0; 4]);
            for part in &self.parts {
                for index in 0..part.count {
                    let at = part.first + index * part.bits;
                    all[at / 32] |=
                        part.field.read(block, in_block * part.in_run + index) << (at % 32);
                }
            }
            (0..self.words).for_each(|at| put_bits(words, run * self.words + at, 32, all[at]));
            for (tail, &bits) in self.tails.iter().enumerate() {
                put_bits(&mut tails[4 * runs * tail..], run, bits, all[self.words] >> (16 * tail));
            }
        }
        put_bits(factors, number, 16, self.grid.factor_of(block).into());
    }
}
