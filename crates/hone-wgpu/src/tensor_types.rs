//! One layout for all matrices, and each tensor type's way into it. No value changes.
//!
//! A matrix is a header and then tiles of 8 rows, which are cut into runs of 32 columns. A tile
//! holds each plane of the codes' bits, then the runs' scales, then a factor for every 8 runs.
//! Within each of these the 8 rows adjoin, so that 8 threads read one stretch of memory.
//! The types with a grid fill their tiles as `grid_tiles.rs` says.

use std::ops::Range;

use hone_weights::codebooks::{FP4, IQ4};
use hone_weights::{Tensor, TensorType};
use minijinja::{Value, context};

use crate::grid_tiles::GridTiles;
use crate::tile_size::{RUN, TILE_ROWS};

pub const HEADER_WORDS: usize = 32;
/// The lowest bit of each byte of a word.
const ONES: u32 = 0x0101_0101;

/// How a run's scales are stored. `weight_tiles.wgsl` knows these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scales {
    /// The codes are floats, or the type has a grid.
    Absent,
    Half,
    HalfAndOffset,
    /// Two bytes, each under a factor.
    ByteAndMinimum,
    /// Two nibbles for each half of the run, each under a factor.
    NibblesAndMinimums,
    /// A signed byte for each half of the run, under a factor.
    Bytes,
    Bfloat16,
    /// One for each half of the run.
    Fp8,
}

pub struct Format {
    /// The widths into which a code is split, from its lowest bits.
    planes: &'static [usize],
    scales: Scales,
    /// Twice the code that stands for zero.
    twice_centre: usize,
    codebook: Option<&'static [i8; 16]>,
    grid: Option<GridTiles>,
}

/// 32 columns of one row.
struct Run {
    /// A byte for each.
    codes: [u32; 8],
    scale: u32,
    factor: u32,
}

impl Format {
    pub fn of(kind: TensorType) -> Self {
        let (planes, scales, twice_centre, codebook): (&[usize], _, _, _) = match kind {
            TensorType::F32 => (&[32], Scales::Absent, 0, None),
            TensorType::F16 | TensorType::Bf16 => (&[16], Scales::Absent, 0, None),
            TensorType::Q8_0 => (&[8], Scales::Half, 0, None),
            TensorType::Q4_0 => (&[4], Scales::Half, 16, None),
            TensorType::Q5_0 => (&[4, 1], Scales::Half, 32, None),
            TensorType::Q4_1 => (&[4], Scales::HalfAndOffset, 0, None),
            TensorType::Q5_1 => (&[4, 1], Scales::HalfAndOffset, 0, None),
            TensorType::Q4K => (&[4], Scales::ByteAndMinimum, 0, None),
            TensorType::Q5K => (&[4, 1], Scales::ByteAndMinimum, 0, None),
            TensorType::Q6K => (&[4, 2], Scales::Bytes, 64, None),
            TensorType::Q3K => (&[2, 1], Scales::Bytes, 8, None),
            TensorType::Q2K => (&[2], Scales::NibblesAndMinimums, 0, None),
            TensorType::Affine6 => (&[4, 2], Scales::HalfAndOffset, 0, None),
            TensorType::Affine8 => (&[8], Scales::HalfAndOffset, 0, None),
            TensorType::Iq4Nl => (&[4], Scales::Half, 0, Some(&IQ4)),
            TensorType::Iq4Xs => (&[4], Scales::Bytes, 0, Some(&IQ4)),
            TensorType::Mxfp4 => (&[4], Scales::Bfloat16, 0, Some(&FP4)),
            TensorType::Nvfp4 => (&[4], Scales::Fp8, 0, Some(&FP4)),
            _ => (&[], Scales::Absent, 0, None),
        };
        Self { planes, scales, twice_centre, codebook, grid: kind.grid().map(GridTiles::of) }
    }

    pub fn for_template(&self, kind: TensorType) -> Value {
        let entries = self.codebook.map_or(&[][..], |book| bytemuck::cast_slice(book));
        let codebook = entries.as_chunks().0.iter().map(|&four| u32::from_le_bytes(four));
        context! {
            name => kind.to_string(),
            is_quantised => self.is_quantised(),
            grid => self.grid.as_ref().map(GridTiles::for_template),
            bits => self.bits(),
            planes => self.planes.to_vec(),
            scales => format!("{:?}", self.scales),
            scale_quads => self.scale_quads(),
            has_factors => self.has_factors(),
            twice_centre => self.twice_centre,
            codebook => Vec::from_iter(codebook),
        }
    }

    pub fn is_quantised(&self) -> bool {
        self.scales != Scales::Absent || self.grid.is_some()
    }

    fn bits(&self) -> usize {
        self.planes.iter().sum()
    }

    /// For one run of a tile.
    fn scale_quads(&self) -> usize {
        usize::from(self.is_quantised()) + usize::from(self.scales == Scales::HalfAndOffset)
    }

    fn has_factors(&self) -> bool {
        matches!(self.scales, Scales::ByteAndMinimum | Scales::NibblesAndMinimums | Scales::Bytes)
    }

    pub fn tile_words(&self, columns: usize) -> usize {
        let runs = columns / RUN;
        if let Some(grid) = &self.grid {
            return grid.tile_words(runs).next_multiple_of(32);
        }
        let factors = if self.has_factors() { runs } else { 0 };
        (runs * (8 * self.bits() + 4 * self.scale_quads()) + factors).next_multiple_of(32)
    }

    pub fn matrix_words(&self, columns: usize, rows: usize) -> usize {
        HEADER_WORDS + rows.div_ceil(TILE_ROWS) * self.tile_words(columns)
    }

    /// Fills tiles of zeros with these rows.
    pub fn repack(&self, tensor: &Tensor, rows: Range<usize>, tiles: &mut [u32]) {
        let (kind, runs) = (tensor.kind(), tensor.columns() / RUN);
        let (tile_words, runs_in_block) =
            (self.tile_words(tensor.columns()), kind.block_len() / RUN);
        for (index, bytes) in tensor.bytes(rows).chunks(tensor.row_bytes()).enumerate() {
            let (tile, row) = (&mut tiles[index / TILE_ROWS * tile_words..], index % TILE_ROWS);
            if !self.is_quantised() {
                for (quad, bytes) in bytes.as_chunks::<16>().0.iter().enumerate() {
                    let words = &mut tile[4 * (TILE_ROWS * quad + row)..][..4];
                    bytemuck::cast_slice_mut(words).copy_from_slice(bytes);
                }
                continue;
            }
            for (number, block) in bytes.chunks(kind.block_bytes()).enumerate() {
                if let Some(grid) = &self.grid {
                    grid.put(tile, runs, [row, number], block);
                    continue;
                }
                for run in 0..runs_in_block {
                    let at = [row, number * runs_in_block + run];
                    self.put(tile, runs, at, &unpack(kind, block, run));
                }
            }
        }
    }

    fn put(&self, tile: &mut [u32], runs: usize, [row, run]: [usize; 2], contents: &Run) {
        let mut before = 0;
        for &bits in self.planes {
            let (start, mask) = (8 * (runs * before + run * bits), ((1 << bits) - 1) * ONES);
            for (index, codes) in contents.codes.iter().enumerate() {
                let word = index * bits / 8;
                let at =
                    if bits >= 4 { word / 4 * 32 + 4 * row + word % 4 } else { 8 * word + row };
                tile[start + at] |= (codes >> before & mask) << (index * bits % 8);
            }
            before += bits;
        }
        let scales = &mut tile[8 * runs * before..];
        match self.scales {
            Scales::HalfAndOffset => scales[8 * run + row] = contents.scale,
            _ => scales[4 * run + row / 2] |= contents.scale << (row % 2 * 16),
        }
        if self.has_factors() {
            scales[4 * runs + run / 8 * 8 + row] = contents.factor;
        }
    }
}

/// Run number `run` of a block. The decoders of `hone-weights` say what the blocks hold.
fn unpack(kind: TensorType, block: &[u8], run: usize) -> Run {
    let byte = |at: usize| u32::from(block[at]);
    let half = |at: usize| byte(at) | byte(at + 1) << 8;
    let word = |at: usize| u32::from_le_bytes(*block[at..].first_chunk().expect("a whole block"));
    let field = |at: usize, shift: usize, bits: u32| word(at) >> shift & (((1 << bits) - 1) * ONES);
    // Of 16 bytes whose low nibbles come first, and of 32 single bits: the four for word `i`.
    let nibbles = |at: usize, i: usize| field(at + i % 4 * 4, i / 4 * 4, 4);
    let bits = |at: usize, i: usize| ((word(at) >> (4 * i) & 15) * 0x0020_4081) & ONES;
    let centred = |scale: u32| scale.wrapping_sub(32) & 255;
    macro_rules! run {
        ($i:ident => $codes:expr, $scale:expr, $factor:expr) => {
            Run { codes: std::array::from_fn(|$i| $codes), scale: $scale, factor: $factor }
        };
    }
    match kind {
        TensorType::Q8_0 => run!(i => word(2 + 4 * i), half(0), 0),
        TensorType::Q4_0 | TensorType::Iq4Nl => run!(i => nibbles(2, i), half(0), 0),
        TensorType::Q5_0 => run!(i => nibbles(6, i) | bits(2, i) << 4, half(0), 0),
        TensorType::Q4_1 => run!(i => nibbles(4, i), word(0), 0),
        TensorType::Q5_1 => run!(i => nibbles(8, i) | bits(4, i) << 4, word(0), 0),
        TensorType::Q4K | TensorType::Q5K => {
            let six_bits = |part: usize| match run {
                ..4 => byte(4 + 4 * part + run) & 63,
                _ => byte(8 + run) >> (4 * part) & 15 | byte(4 * part + run) >> 6 << 4,
            };
            let (start, scale) = (block.len() - 128 + run / 2 * 32, six_bits(0) | six_bits(1) << 8);
            // Q4_K has no plane for the fifth bits, so it ignores what stands in their place.
            run!(i => field(start + 4 * i, run % 2 * 4, 4) | field(16 + 4 * i, run, 1) << 4, scale, word(0))
        }
        TensorType::Q6K => {
            let low = |i: usize| field(run / 4 * 64 + run % 2 * 32 + 4 * i, run / 2 % 2 * 4, 4);
            let top = |i: usize| field(128 + run / 4 * 32 + 4 * i, run % 4 * 2, 2);
            run!(i => low(i) | top(i) << 4, half(192 + 2 * run), half(208))
        }
        TensorType::Q3K => {
            let scale = |at: usize| {
                let top = byte(104 + at % 4) >> (at / 4 * 2) & 3;
                centred(byte(96 + at % 8) >> (at / 8 * 4) & 15 | top << 4)
            };
            let low = |i: usize| field(32 + run / 4 * 32 + 4 * i, run % 4 * 2, 2);
            let scales = scale(2 * run) | scale(2 * run + 1) << 8;
            run!(i => low(i) | field(4 * i, run, 1) << 2, scales, half(108))
        }
        TensorType::Iq4Xs => {
            let scale = word(4) >> (4 * run) & 15 | (half(2) >> (2 * run) & 3) << 4;
            run!(i => nibbles(8 + 16 * run, i), centred(scale) * 0x101, half(0))
        }
        TensorType::Q2K => {
            run!(i => field(16 + run / 4 * 32 + 4 * i, run % 4 * 2, 2), half(2 * run), word(80))
        }
        TensorType::Affine6 => {
            run!(i => nibbles(4, i) | field(20 + i % 2 * 4, i / 2 * 2, 2) << 4, word(0), 0)
        }
        TensorType::Affine8 => run!(i => word(4 + 4 * i), word(0), 0),
        TensorType::Mxfp4 => {
            let brain = if block[0] < 2 { 0x20 << block[0] } else { (byte(0) - 1) << 7 };
            run!(i => nibbles(1, i), brain, 0)
        }
        TensorType::Nvfp4 => {
            run!(i => field(4 + 16 * run + i / 4 * 8 + i % 2 * 4, i / 2 % 2 * 4, 4), half(2 * run), 0)
        }
        _ => unreachable!("{kind} is not in planes"),
    }
}
