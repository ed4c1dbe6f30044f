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
use crate::matmul::chunk::Chunk;
use crate::matmul::integer::{Codes, Integer, Unpacker};
use crate::memory::Buffer;
use crate::simd::math::vectors;
use crate::simd::{Floats, LANES, LINE, Prefetcher, Simd, unrolled};

pub const NAME: &str = "amx";

const TILE_ROWS: usize = 16;
/// Line `n` of a tile pairs columns `n` and `n + 16`, so that no vector needs shuffling.
const TILE_COLUMNS: usize = 2 * LANES;
const TILE_BYTES: usize = TILE_ROWS * LINE;
/// Registers 0 to 3 hold sums. Inputs take 4 and 5 in turn, and weights 6 and 7.
const SUM_TILES: usize = 4;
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
        rows: SUM_TILES * TILE_ROWS,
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
        chunk: Chunk,
        buffer: &mut Buffer,
        sums: &mut [Floats],
        prefetcher: &mut Prefetcher,
    ) {
        let (blocks, steps) =
            (chunk.weights.chunks_exact(U::BLOCKS.bytes), U::BLOCKS.columns / TILE_COLUMNS);
        let tiles = buffer.take::<u8>(blocks.len() * steps * TILE_BYTES);
        s.enter(
            #[inline(always)]
            || {
                for (block, tiles) in blocks.zip(tiles.chunks_exact_mut(steps * TILE_BYTES)) {
                    unpack::<S, U>(s, block, tiles, prefetcher);
                }
            },
        );
        multiply(s, Chunk { weights: tiles, ..chunk }, steps, sums, prefetcher);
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
        Codes::Offset(offset) => (0, offset),
        Codes::WithMinimums => (0, 0),
    };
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

/// Adds tiles of weights, `steps` for each block, times each row's inputs to their sums.
#[inline(always)]
fn multiply<S: Simd>(
    s: S,
    chunk: Chunk,
    steps: usize,
    sums: &mut [Floats],
    prefetcher: &mut Prefetcher,
) {
    s.enter(
        #[inline(always)]
        || {
            configure();
            for (pass, sums) in sums.chunks_mut(SUM_TILES * TILE_ROWS).enumerate() {
                let first = pass * SUM_TILES * TILE_ROWS * steps * LANES;
                let chunk = Chunk { inputs: &chunk.inputs[first..], ..chunk };
                // Unpacking took the first pass's share.
                let prefetcher = Some(&mut *prefetcher).filter(|_| pass > 0);
                match sums.len().div_ceil(TILE_ROWS) {
                    1 => add_pass::<S, 1>(s, chunk, steps, sums, prefetcher),
                    2 => add_pass::<S, 2>(s, chunk, steps, sums, prefetcher),
                    3 => add_pass::<S, 3>(s, chunk, steps, sums, prefetcher),
                    _ => add_pass::<S, SUM_TILES>(s, chunk, steps, sums, prefetcher),
                }
            }
        },
    );
}

/// For rows that fill `N` tiles. What the last of those has beyond them is multiplied and dropped.
#[inline(always)]
fn add_pass<S: Simd, const N: usize>(
    s: S,
    chunk: Chunk,
    steps: usize,
    sums: &mut [Floats],
    mut prefetcher: Option<&mut Prefetcher>,
) {
    let row_words = steps * LANES;
    // SAFETY: the tiles are configured, and it touches nothing else.
    unsafe {
        asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nostack));
    }
    let mut is_odd = false;
    for (block, tiles) in chunk.weights.chunks_exact(steps * TILE_BYTES).enumerate() {
        let inputs = &chunk.inputs[block * chunk.stride..][..N * TILE_ROWS * row_words];
        for (step, tile) in tiles.as_chunks().0.iter().enumerate() {
            prefetcher.iter_mut().for_each(|it| it.step());
            let inputs = inputs[step * LANES..].as_ptr();
            // SAFETY: `inputs` has whole tiles of rows, and `step` a line within each.
            unsafe {
                match is_odd {
                    false => add_tile::<N, 6>(tile, inputs, row_words),
                    true => add_tile::<N, 7>(tile, inputs, row_words),
                }
            }
            is_odd = !is_odd;
        }
    }
    let mut totals = [Results([[0.0; LANES]; TILE_ROWS]); N];
    macro_rules! store {
        ($($tile:literal)*) => {$(if let Some(Results(rows)) = totals.get_mut($tile) {
            // SAFETY: it writes sixteen lines, which `rows` has.
            unsafe {
                asm!("tilestored [{} + {}], tmm{}", in(reg) rows, in(reg) LINE, const $tile, options(nostack));
            }
        })*};
    }
    store!(0 1 2 3);
    for (sum, total) in sums.iter_mut().zip(totals.iter().flat_map(|it| &it.0)) {
        s.store(s.add(s.load(sum), s.load(total)), sum);
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Results([Floats; TILE_ROWS]);

/// Adds one tile of weights, by way of the register `W`, times `N` tiles of inputs to the sums.
///
/// # Safety
/// The tiles are configured, and a line can be read at `inputs` for each row, `row_words` apart.
#[inline(always)]
unsafe fn add_tile<const N: usize, const W: usize>(
    weights: &[u8; TILE_BYTES],
    inputs: *const u32,
    row_words: usize,
) {
    macro_rules! add {
        ($($tile:literal)*) => {$(if $tile < N {
            // The hint keeps the inputs, which pass only once, from evicting the weights.
            asm!(
                "tileloaddt1 tmm{input}, [{start} + {pitch}]",
                "tdpbf16ps tmm{sum}, tmm{input}, tmm{weights}",
                start = in(reg) inputs.add($tile * TILE_ROWS * row_words),
                pitch = in(reg) 4 * row_words,
                sum = const $tile,
                input = const 4 + $tile % 2,
                weights = const W,
                options(nostack, readonly),
            );
        })*};
    }
    // SAFETY: the caller vouches for the inputs, and the weights are a whole tile.
    unsafe {
        asm!("tileloadd tmm{}, [{} + {}]", const W, in(reg) weights, in(reg) LINE, options(nostack, readonly));
        add!(0 1 2 3);
    }
}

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
