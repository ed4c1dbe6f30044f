//! AMX multiplies 16 rows of 32 bf16 by 16 such columns in one instruction.
//!
//! It has integer matmuls too, but their sums would have to leave its registers for each scale. In
//! bf16 they stay there for a whole chunk, and one routine serves every type.

#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::cell::Cell;

use super::{UnitFormat, UnitLayout};
use crate::Level;
use crate::matmul::block::Block;
use crate::matmul::chunk::Chunk;
use crate::matmul::integer::{Codes, Integer, Unpacker};
use crate::memory::Buffer;
use crate::simd::math::vectors;
use crate::simd::{Floats, LANES, LINE, Prefetcher, Simd, unrolled};

pub const NAME: &str = "amx";
/// With as many tiles of inputs, each tile that is loaded is multiplied twice.
pub const PANELS_AT_ONCE: usize = 2;

const TILE_ROWS: usize = 16;
/// Line `n` of a tile pairs columns `n` and `n + 16`, so that no vector needs shuffling.
const TILE_COLUMNS: usize = 2 * LANES;
const TILE_BYTES: usize = TILE_ROWS * LINE;
/// Floats are cut short, not rounded. Growing them first, by half a step of an average bf16, makes
/// that as accurate within a tenth, and is free wherever they are scaled anyway.
const ROUNDING: f32 = 1.0 + 0.7 / 256.0;

/// Whether kernels of this level may use it.
pub fn is_present(level: Level) -> bool {
    const BF16_AND_TILES: u32 = 1 << 22 | 1 << 24;
    level == Level::Avx512
        && __cpuid_count(7, 0).edx & BF16_AND_TILES == BF16_AND_TILES
        && system_saves_tiles()
}

/// Linux does so for a process that asks.
#[cfg(target_os = "linux")]
fn system_saves_tiles() -> bool {
    const REQUEST_PERMISSION: libc::c_long = 0x1023;
    const TILE_DATA: libc::c_long = 18;
    // SAFETY: it takes two numbers, and touches no memory.
    unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn system_saves_tiles() -> bool {
    const CONFIGURATION_AND_DATA: u64 = 3 << 17;
    // SAFETY: a CPU on which AVX-512 is enabled has this instruction.
    unsafe { std::arch::x86_64::_xgetbv(0) & CONFIGURATION_AND_DATA == CONFIGURATION_AND_DATA }
}

impl<U: Unpacker, Like: Unpacker> UnitFormat for Integer<U, Like> {
    const ON_UNIT: Option<UnitLayout> = Some(UnitLayout {
        block_bytes: U::BLOCKS.columns / TILE_COLUMNS * TILE_BYTES,
        input_words: U::BLOCKS.columns / 2,
    });

    #[inline(always)]
    fn prepare_for_unit<S: Simd>(s: S, floats: &[f32], input: &mut [u32]) {
        let rounding = s.splat(ROUNDING);
        for (line, [low, high]) in vectors(floats).as_chunks().0.iter().enumerate() {
            let pairs = pair(s, s.mul(s.load(low), rounding), s.mul(s.load(high), rounding));
            s.store_line(pairs, bytemuck::cast_slice_mut(input), line);
        }
    }

    #[inline(always)]
    fn accumulate_on_unit<S: Simd>(
        s: S,
        chunks: &[Chunk],
        buffer: &mut Buffer,
        sums: &mut [Floats],
        prefetchers: &mut [Prefetcher],
    ) {
        let steps = U::BLOCKS.columns / TILE_COLUMNS;
        let panel_bytes = chunks[0].weights.len() / U::BLOCKS.bytes * steps * TILE_BYTES;
        let tiles = buffer.take::<u8>(chunks.len() * panel_bytes);
        s.enter(
            #[inline(always)]
            || {
                let panels = chunks.iter().zip(tiles.chunks_exact_mut(panel_bytes));
                for ((chunk, tiles), prefetcher) in panels.zip(prefetchers) {
                    let blocks = chunk.weights.chunks_exact(U::BLOCKS.bytes);
                    for (block, tiles) in blocks.zip(tiles.chunks_exact_mut(steps * TILE_BYTES)) {
                        unpack::<S, U>(s, block, tiles, prefetcher);
                    }
                }
            },
        );
        multiply(s, Chunk { weights: tiles, ..chunks[0] }, (chunks.len(), steps), sums);
    }
}

/// Two bf16 in each lane.
#[inline(always)]
fn pair<S: Simd>(s: S, low: S::F, high: S::F) -> S::I {
    s.or(s.shift_right(s.bits(low), 16), s.and(s.bits(high), s.splat_int(0xFFFF_0000)))
}

/// Turns a block into a tile for each 32 of its columns.
#[inline(always)]
fn unpack<S: Simd, U: Unpacker>(s: S, block: &[u8], tiles: &mut [u8], prefetcher: &mut Prefetcher) {
    // Signed codes are read with their top bit flipped, which adds 128.
    let (flip, offset) = match U::BLOCKS.codes {
        Codes::Signed => (0x8080_8080, 128),
        Codes::SignedWithMinimums => (0x8080_8080, 128 - S::SIGNED_BIAS),
        Codes::Offset(offset) | Codes::Wide(offset) => (0, offset),
        Codes::WithMinimums => (0, 0),
    };
    let block = &mut Block::new(block);
    let (factor, minimum_factor) = U::factors(s, block);
    let factor = s.mul(factor, s.splat(ROUNDING));
    let minimum_factor = s.mul(minimum_factor, s.splat(-ROUNDING));
    for (step, tile) in tiles.chunks_exact_mut(TILE_BYTES).enumerate() {
        prefetcher.step();
        let mut quads = [[s.splat_int(0); 4]; 2];
        let (mut slopes, mut intercepts) = ([s.splat(0.0); 2], [s.splat(0.0); 2]);
        unrolled!(for half in 0..2 => {
            let run = step * (TILE_COLUMNS / U::BLOCKS.run) + half * LANES / U::BLOCKS.run;
            let scale = U::scale(s, block, run);
            let scale = match U::BLOCKS.float_scales {
                true => s.as_floats(scale),
                false => s.to_floats(s.shift_right_signed(s.shift_left(scale, 16), 16)),
            };
            slopes[half] = s.mul(factor, scale);
            intercepts[half] = match U::BLOCKS.has_minimums() {
                true => s.mul(minimum_factor, U::minimum(s, block, run)),
                false => s.splat(0.0),
            };
            if offset != 0 {
                intercepts[half] = s.mul_add(slopes[half], s.splat(-offset as f32), intercepts[half]);
            }
            U::advance(s, block, step * TILE_COLUMNS + half * LANES);
            unrolled!(for quad in 0..4 => {
                let codes = U::codes(s, block, run, half * LANES % U::BLOCKS.run / 4 + quad);
                quads[half][quad] = s.xor(codes, s.splat_int(flip));
            });
        });
        unrolled!(for byte in 0..4 => {
            unrolled!(for quad in 0..4 => {
                let low = weights(s, quads[0][quad], byte, slopes[0], intercepts[0]);
                let high = weights(s, quads[1][quad], byte, slopes[1], intercepts[1]);
                s.store_line(pair(s, low, high), tile, 4 * quad + byte);
            });
        });
    }
}

/// One column of a quad. A lower byte stays where it is, and the slope makes up for that.
#[inline(always)]
fn weights<S: Simd>(s: S, quad: S::I, byte: usize, slope: S::F, intercept: S::F) -> S::F {
    let (codes, unit) = match byte {
        3 => (s.shift_right(quad, 24), 1),
        _ => (s.and(quad, s.splat_int(0xFF << (8 * byte))), 1 << (8 * byte)),
    };
    s.mul_add(s.to_floats(codes), s.mul(slope, s.splat(1.0 / unit as f32)), intercept)
}

/// Adds each panel's tiles of weights, `steps` for each block, times each row's inputs to its sums.
#[inline(always)]
fn multiply<S: Simd>(s: S, chunk: Chunk, (panels, steps): (usize, usize), sums: &mut [Floats]) {
    s.enter(
        #[inline(always)]
        || {
            configure();
            let rows = sums.len() / panels;
            for first in (0..rows).step_by(2 * TILE_ROWS) {
                let chunk = Chunk { inputs: &chunk.inputs[first * steps * LANES..], ..chunk };
                match (rows - first > TILE_ROWS, panels) {
                    (true, 2) => add_pass::<S, 2, 2>(s, chunk, steps, first, sums),
                    (true, _) => add_pass::<S, 2, 1>(s, chunk, steps, first, sums),
                    (false, 2) => add_pass::<S, 1, 2>(s, chunk, steps, first, sums),
                    (false, _) => add_pass::<S, 1, 1>(s, chunk, steps, first, sums),
                }
            }
        },
    );
}

/// For `INPUTS` tiles of rows from the `first` on. What the last has beyond the rows is multiplied
/// and dropped. Registers 0 to 3 hold the sums, 4 and 5 the inputs, and 6 and 7 the weights.
#[inline(always)]
fn add_pass<S: Simd, const INPUTS: usize, const PANELS: usize>(
    s: S,
    chunk: Chunk,
    steps: usize,
    first: usize,
    sums: &mut [Floats],
) {
    let (row_words, panel_bytes) = (steps * LANES, chunk.weights.len() / PANELS);
    // SAFETY: the tiles are configured, and it touches nothing else.
    unsafe {
        asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nostack));
    }
    for block in 0..panel_bytes / (steps * TILE_BYTES) {
        let inputs = &chunk.inputs[block * chunk.stride..][..INPUTS * TILE_ROWS * row_words];
        for step in 0..steps {
            let weights = |panel: usize| {
                let at = panel * panel_bytes + (block * steps + step) * TILE_BYTES;
                chunk.weights[at..][..TILE_BYTES].as_ptr()
            };
            macro_rules! add {
                ($(($input:literal, $panel:literal))*) => {$(if $input < INPUTS && $panel < PANELS {
                    // SAFETY: the weights are a whole tile, and `inputs` has whole tiles of rows.
                    unsafe {
                        if $input == 0 {
                            asm!(
                                "tileloadd tmm{}, [{} + {}]",
                                const 6 + $panel, in(reg) weights($panel), in(reg) LINE,
                                options(nostack, readonly),
                            );
                        }
                        // The hint keeps the inputs, which pass only once, from evicting the weights.
                        if $panel == 0 {
                            let start = inputs[$input * TILE_ROWS * row_words + step * LANES..].as_ptr();
                            asm!(
                                "tileloaddt1 tmm{}, [{} + {}]",
                                const 4 + $input, in(reg) start, in(reg) 4 * row_words,
                                options(nostack, readonly),
                            );
                        }
                        asm!(
                            "tdpbf16ps tmm{}, tmm{}, tmm{}",
                            const 2 * $input + $panel, const 4 + $input, const 6 + $panel,
                            options(nostack, nomem),
                        );
                    }
                })*};
            }
            add!((0, 0)(0, 1)(1, 0)(1, 1));
        }
    }
    let (rows, mut totals) = (sums.len() / PANELS, [Results([[0.0; LANES]; TILE_ROWS]); 4]);
    macro_rules! store {
        ($($tile:literal)*) => {$(if $tile / 2 < INPUTS && $tile % 2 < PANELS {
            // SAFETY: it writes sixteen lines, which each of the totals has.
            unsafe {
                asm!("tilestored [{} + {}], tmm{}", in(reg) &mut totals[$tile].0, in(reg) LINE, const $tile, options(nostack));
            }
        })*};
    }
    store!(0 1 2 3);
    for (panel, sums) in sums.chunks_exact_mut(rows).enumerate() {
        for (input, sums) in sums[first..].chunks_mut(TILE_ROWS).take(INPUTS).enumerate() {
            for (sum, total) in sums.iter_mut().zip(&totals[2 * input + panel].0) {
                s.store(s.add(s.load(sum), s.load(total)), sum);
            }
        }
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Results([Floats; TILE_ROWS]);

/// Gives every register 16 rows of 64 bytes, once for each thread.
fn configure() {
    #[repr(C, align(64))]
    struct Configuration {
        palette: u8,
        reserved: [u8; 15],
        row_bytes: [u16; 16],
        rows: [u8; 16],
    }
    thread_local!(static IS_CONFIGURED: Cell<bool> = const { Cell::new(false) });
    if !IS_CONFIGURED.replace(true) {
        let configuration = Configuration {
            palette: 1,
            reserved: [0; 15],
            row_bytes: std::array::from_fn(|tile| if tile < 8 { LINE as u16 } else { 0 }),
            rows: std::array::from_fn(|tile| if tile < 8 { TILE_ROWS as u8 } else { 0 }),
        };
        // SAFETY: it reads those 64 bytes, and nothing else in the process uses the tiles.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &configuration, options(nostack, readonly)) };
    }
}
