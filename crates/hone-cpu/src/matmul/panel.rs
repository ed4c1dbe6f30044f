//! Panels of sixteen matrix rows times a batch of inputs.

#![allow(unsafe_code)]

use std::ops::Range;

use hone_weights::TensorType;

use super::chunk::Chunk;
use super::format::{Format, Tile};
use super::matrix_unit::{PANELS_AT_ONCE, UnitFormat, UnitLayout};
use super::unpackers::with_format;
use crate::memory::Buffer;
use crate::setting::Setting;
use crate::simd::{Floats, LANES, LINE, Level, Prefetcher, Simd, at_level, tiles};

/// Inputs, by block and then by row, so that a tile reads one piece of memory for each block.
#[derive(Default)]
pub struct Prepared {
    pub words: Buffer,
    pub rows: usize,
}

/// One, or several that adjoin.
#[derive(Clone, Copy)]
pub struct Panel<'a> {
    pub kind: TensorType,
    pub bytes: &'a [u8],
    /// Otherwise these are sixteen rows as the file has them.
    pub packed: bool,
    /// What to prefetch meanwhile, in place of the bytes that follow.
    pub upcoming: Option<&'a [u8]>,
}

impl Panel<'_> {
    /// Sets `sums` to each panel in turn times the inputs' `rows`.
    pub fn multiply(
        self,
        setting: &Setting,
        inputs: &Prepared,
        rows: Range<usize>,
        sums: &mut [Floats],
        scratch: &mut [Buffer; 2],
    ) {
        sums.fill([0.0; LANES]);
        with_format!(self.kind, |F| at_level!(setting.level, |s| {
            if let Some(unit) = F::ON_UNIT.filter(|_| setting.matrix_unit) {
                let layout = (unit, setting.chunk_kib);
                return multiply_on_unit::<_, F>(s, self, layout, (inputs, rows), sums, scratch);
            }
            let panels = self.bytes.chunks_exact(self.bytes.len() / (sums.len() / rows.len()));
            for (bytes, sums) in panels.zip(sums.chunks_exact_mut(rows.len())) {
                let panel = Panel { bytes, ..self };
                multiply::<_, F>(s, panel, setting, inputs, rows.start, sums, scratch);
            }
        }))
    }

    /// One row of a packed panel, as the file has it.
    pub fn file_row(self, row: usize) -> Vec<u8> {
        let (block_bytes, lone_last) = with_format!(self.kind, |F| (F::BYTES, F::LONE_LAST));
        let mut bytes = Vec::with_capacity(self.bytes.len() / LANES);
        for block in self.bytes.chunks(block_bytes) {
            let (lines, lone) = block.as_chunks::<LINE>();
            let lone = &lone[row * lone.len() / LANES..][..lone.len() / LANES];
            bytes.extend(if lone_last { &[] } else { lone });
            bytes.extend(lines.iter().flat_map(|line| &line[4 * row..][..4]));
            bytes.extend(if lone_last { lone } else { &[] });
        }
        bytes
    }
}

/// Packs sixteen whole rows.
pub fn pack(level: Level, kind: TensorType, rows: &[u8], packed: &mut [u8]) {
    let nothing = Prefetcher::new(rows.as_ptr(), 0, 1);
    with_format!(kind, |F| at_level!(level, |s| {
        pack_blocks::<_, F>(s, rows, 0, packed, nothing);
    }));
}

/// Fills `packed` with the blocks of sixteen `rows`, from block `first` on.
#[inline(always)]
fn pack_blocks<S: Simd, F: Format>(
    s: S,
    rows: &[u8],
    first: usize,
    packed: &mut [u8],
    mut prefetcher: Prefetcher,
) -> Prefetcher {
    s.enter(
        #[inline(always)]
        move || {
            let (row_bytes, words) = (rows.len() / LANES, F::BYTES / LINE);
            assert!(first * F::BYTES + packed.len() <= row_bytes * LANES);
            for (block, packed) in (first..).zip(packed.chunks_exact_mut(F::BYTES)) {
                let start = block * F::BYTES / LANES;
                // The last four words may overlap those before them.
                for word in (0..packing_steps::<F>()).map(|step| (4 * step).min(words - 4)) {
                    prefetcher.step();
                    let at = start + 4 * word + if F::LONE_LAST { 0 } else { F::LONE_BYTES };
                    let mut pieces = [&[0; 16]; LANES];
                    for (row, piece) in pieces.iter_mut().enumerate() {
                        // SAFETY: the assertion keeps the block within its row.
                        *piece = unsafe { &*rows.as_ptr().add(row * row_bytes + at).cast() };
                    }
                    let lines = &mut packed[word * LINE..][..4 * LINE];
                    for (index, line) in s.transpose(pieces).into_iter().enumerate() {
                        s.store_line(line, lines, index);
                    }
                }
                let (at, len) = (start + if F::LONE_LAST { 4 * words } else { 0 }, F::LONE_BYTES);
                for row in 0..if len > 0 { LANES } else { 0 } {
                    let lone = &mut packed[words * LINE + row * len..][..len];
                    lone.copy_from_slice(&rows[row * row_bytes + at..][..len]);
                }
            }
            prefetcher
        },
    )
}

const fn packing_steps<F: Format>() -> usize {
    (F::BYTES / LINE).div_ceil(4)
}

#[inline(always)]
fn multiply<S: Simd, F: Format>(
    s: S,
    panel: Panel<'_>,
    setting: &Setting,
    inputs: &Prepared,
    first_row: usize,
    sums: &mut [Floats],
    [packing, staging]: &mut [Buffer; 2],
) {
    let (rows, blocks) = (sums.len(), panel.bytes.len() / F::BYTES);
    let (staged, tile) = (rows >= setting.stage_from, setting.tile);
    // A chunk of weights stays in the first-level cache while all rows pass it.
    let chunk_bytes = if staged { F::Staged::BYTES } else { F::BYTES };
    let chunk_blocks = (setting.chunk_kib << 10).div_ceil(chunk_bytes);
    let ahead = match (panel.packed, staged) {
        (false, _) => panel.bytes.len().max(setting.prefetch),
        (true, true) => chunk_blocks * F::BYTES,
        (true, false) => setting.prefetch,
    };
    let upcoming = panel.upcoming.map_or(panel.bytes.as_ptr().wrapping_add(ahead), <[u8]>::as_ptr);
    let stride = inputs.rows * F::INPUT_WORDS;
    for first in (0..blocks).step_by(chunk_blocks) {
        let count = chunk_blocks.min(blocks - first);
        let mut chunk = &panel.bytes[first * F::BYTES..][..count * F::BYTES];
        let wanted = if ahead > 0 { chunk.len() } else { 0 };
        let packing_steps = if panel.packed { 0 } else { packing_steps::<F>() };
        let steps = count * (packing_steps + F::STEPS * rows.div_ceil(tile));
        let prefetcher =
            &mut Prefetcher::new(upcoming.wrapping_add(first * F::BYTES), wanted, steps);
        if !panel.packed {
            let packed = packing.take(chunk.len());
            *prefetcher = pack_blocks::<S, F>(s, panel.bytes, first, packed, *prefetcher);
            chunk = packed;
        }
        let inputs = &inputs.words.get()[first * stride + first_row * F::INPUT_WORDS..];
        let chunk = Chunk { weights: chunk, inputs, stride };
        if staged {
            let unpacked = staging.take(count * F::Staged::BYTES);
            let targets = unpacked.chunks_exact_mut(F::Staged::BYTES);
            for (block, target) in chunk.weights.chunks_exact(F::BYTES).zip(targets) {
                F::stage(s, block, target);
            }
            let chunk = Chunk { weights: unpacked, ..chunk };
            chunk.staged_tiles::<S, F::Staged>(s, tile, sums, prefetcher);
        } else {
            tiles!(s: S, rows, tile, [8, 4, 3, 2, 1], |row, T| {
                chunk.tile::<S, F, T>(s, row, sums, prefetcher)
            });
        }
    }
}

/// Chunk by chunk, so that a chunk's inputs stay in the core's own cache while all panels pass.
#[inline(always)]
fn multiply_on_unit<S: Simd, F: UnitFormat>(
    s: S,
    panels: Panel<'_>,
    (unit, chunk_kib): (UnitLayout, usize),
    (inputs, rows): (&Prepared, Range<usize>),
    sums: &mut [Floats],
    [packing, staging]: &mut [Buffer; 2],
) {
    let panel_bytes = panels.bytes.len() / (sums.len() / rows.len());
    let (blocks, stride) = (panel_bytes / F::BYTES, inputs.rows * unit.input_words);
    let chunk_blocks = (chunk_kib << 10).div_ceil(unit.block_bytes);
    let (group_bytes, group_sums) = (PANELS_AT_ONCE * panel_bytes, PANELS_AT_ONCE * rows.len());
    for first in (0..blocks).step_by(chunk_blocks) {
        let count = chunk_blocks.min(blocks - first);
        let (start, len) = (first * F::BYTES, count * F::BYTES);
        let inputs = &inputs.words.get()[first * stride + rows.start * unit.input_words..];
        let groups = panels.bytes.chunks(group_bytes).zip(sums.chunks_mut(group_sums));
        for (index, (group, sums)) in groups.enumerate() {
            // The next group's chunk, or the first group's next one.
            let is_last = (index + 1) * group_bytes >= panels.bytes.len();
            let next = if is_last { len } else { (index + 1) * group_bytes };
            let upcoming =
                panels.upcoming.map_or(panels.bytes.as_ptr().wrapping_add(next), <[u8]>::as_ptr);
            let prefetcher = |at: usize| {
                Prefetcher::new(
                    upcoming.wrapping_add(at * panel_bytes + start),
                    len,
                    count * F::STEPS,
                )
            };
            let mut prefetchers: [_; PANELS_AT_ONCE] = std::array::from_fn(prefetcher);
            let mut chunks = [Chunk { weights: &[], inputs, stride }; PANELS_AT_ONCE];
            let packed = packing.take::<u8>(PANELS_AT_ONCE * len).chunks_exact_mut(len);
            for ((panel, packed), chunk) in
                group.chunks_exact(panel_bytes).zip(packed).zip(&mut chunks)
            {
                chunk.weights = &panel[start..][..len];
                if !panels.packed {
                    pack_blocks::<S, F>(s, panel, first, packed, Prefetcher::new(upcoming, 0, 1));
                    chunk.weights = packed;
                }
            }
            let chunks = &chunks[..group.len() / panel_bytes];
            F::accumulate_on_unit(s, chunks, staging, sums, &mut prefetchers);
        }
    }
}
