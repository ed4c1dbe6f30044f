//! The order of bytes in one KV head's part of a page.
//!
//! Keys come first, as four panels of sixteen tokens, then values, each followed by their scales.
//! A line of quantised values holds sixteen elements, one in each lane, of four consecutive tokens;
//! with 4-bit codes, the high nibbles hold the next four. So both matmuls are byte dot products.
//! f16 values are plain rows.

use hone_graph::cache::Encoding;
use hone_graph::{CacheFormat, CacheShape, Indexer, PAGE_TOKENS};

use crate::simd::{LANES, LINE};

#[derive(Clone, Copy)]
pub struct Layout {
    pub format: CacheFormat,
    pub shape: CacheShape,
}

/// The codes of a page's keys or values, and their scales unless they are f16.
#[derive(Clone, Copy)]
pub struct Plane<'a> {
    pub codes: &'a [u8],
    pub scales: &'a [u8],
}

/// Where a piece of a token's portable record lies in the page.
enum Piece {
    Bytes { record: usize, page: usize, len: usize },
    Nibble { record: usize, record_shift: usize, page: usize, page_shift: usize },
}

impl Layout {
    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.format.head_page_bytes(self.shape)
    }

    #[inline(always)]
    pub fn planes(self, page: &[u8]) -> [Plane<'_>; 2] {
        let (keys, values) = page.split_at(PAGE_TOKENS * self.key_record_bytes());
        let CacheShape { head_size, value_size, .. } = self.shape;
        let sizes =
            [self.format.keys().code_bytes(head_size), self.format.values().code_bytes(value_size)];
        [(keys, sizes[0]), (values, sizes[1])].map(|(plane, code_bytes)| {
            let (codes, scales) = plane.split_at(PAGE_TOKENS * code_bytes);
            Plane { codes, scales }
        })
    }

    #[inline(always)]
    pub fn key_record_bytes(self) -> usize {
        self.format.keys().record_bytes(self.shape.head_size)
    }

    /// Stores one token's key record and value record.
    #[inline(always)]
    pub fn write(self, target: &mut [u8], token: usize, records: &[u8]) {
        self.for_each_piece(
            token,
            #[inline(always)]
            |piece| match piece {
                Piece::Bytes { record, page, len } => {
                    target[page..][..len].copy_from_slice(&records[record..][..len]);
                }
                Piece::Nibble { record, record_shift, page, page_shift } => {
                    put_nibble(&mut target[page], page_shift, records[record] >> record_shift);
                }
            },
        );
    }

    pub fn read(self, source: &[u8], token: usize, records: &mut [u8]) {
        self.for_each_piece(token, |piece| match piece {
            Piece::Bytes { record, page, len } => {
                records[record..][..len].copy_from_slice(&source[page..][..len]);
            }
            Piece::Nibble { record, record_shift, page, page_shift } => {
                put_nibble(&mut records[record], record_shift, source[page] >> page_shift);
            }
        });
    }

    /// Copies the tokens of one of a page's [blocks](Indexer::BLOCK_TOKENS) to a block of another.
    #[inline(always)]
    pub fn copy_block(self, (source, from): (&[u8], usize), target: &mut [u8], to: usize) {
        const BLOCK: usize = Indexer::BLOCK_TOKENS;
        let (size, values) = (self.shape.value_size, self.format.values());
        let key_bytes = self.format.keys().code_bytes(self.shape.head_size);
        let [from, to] = [from * BLOCK, to * BLOCK];
        let panel = |token: usize| token / LANES * LANES * key_bytes + token % LANES * 4;
        for line in (0..key_bytes / 4 * LINE).step_by(LINE) {
            target[panel(to) + line..][..4 * BLOCK]
                .copy_from_slice(&source[panel(from) + line..][..4 * BLOCK]);
        }
        let (record, plane) = (self.key_record_bytes(), PAGE_TOKENS * self.key_record_bytes());
        if values == Encoding::F16 {
            return target[plane + to * 2 * size..][..BLOCK * 2 * size]
                .copy_from_slice(&source[plane + from * 2 * size..][..BLOCK * 2 * size]);
        }
        let tokens_in_line = if values == Encoding::Int4 { 8 } else { 4 };
        for first in (0..size / LANES * PAGE_TOKENS).step_by(PAGE_TOKENS) {
            let line = |token: usize| plane + (first + token) / tokens_in_line * LINE;
            let (source, target) = (&source[line(from)..][..LINE], &mut target[line(to)..][..LINE]);
            if values == Encoding::Int8 {
                target.copy_from_slice(source);
                continue;
            }
            for (target, source) in target.iter_mut().zip(source) {
                put_nibble(target, to & 4, source >> (from & 4));
            }
        }
        for scales in [key_bytes, record + values.code_bytes(size)] {
            target[PAGE_TOKENS * scales + 4 * to..][..4 * BLOCK]
                .copy_from_slice(&source[PAGE_TOKENS * scales + 4 * from..][..4 * BLOCK]);
        }
    }

    #[inline(always)]
    fn for_each_piece(self, token: usize, mut visit: impl FnMut(Piece)) {
        let (size, values) = (self.shape.value_size, self.format.values());
        let key_bytes = self.format.keys().code_bytes(self.shape.head_size);
        let panel = token / LANES * LANES * key_bytes + token % LANES * 4;
        for word in 0..key_bytes / 4 {
            visit(Piece::Bytes { record: 4 * word, page: panel + word * LINE, len: 4 });
        }

        let (record, plane) = (self.key_record_bytes(), PAGE_TOKENS * self.key_record_bytes());
        let byte_of = |element: usize, tokens_in_line: usize| {
            let line = (element / LANES * PAGE_TOKENS + token) / tokens_in_line;
            plane + line * LINE + element % LANES * 4 + token % 4
        };
        match values {
            Encoding::F16 => {
                return visit(Piece::Bytes {
                    record,
                    page: plane + token * 2 * size,
                    len: 2 * size,
                });
            }
            Encoding::Int8 => {
                for element in 0..size {
                    visit(Piece::Bytes {
                        record: record + element,
                        page: byte_of(element, 4),
                        len: 1,
                    });
                }
            }
            Encoding::Int4 => {
                for element in 0..size {
                    let (record, record_shift) = (record + element / 2, element % 2 * 4);
                    let (page, page_shift) = (byte_of(element, 8), token & 4);
                    visit(Piece::Nibble { record, record_shift, page, page_shift });
                }
            }
        }
        for scale in [key_bytes, record + values.code_bytes(size)] {
            visit(Piece::Bytes { record: scale, page: PAGE_TOKENS * scale + 4 * token, len: 4 });
        }
    }
}

#[inline(always)]
fn put_nibble(byte: &mut u8, shift: usize, nibble: u8) {
    *byte = *byte & !(15 << shift) | (nibble & 15) << shift;
}
