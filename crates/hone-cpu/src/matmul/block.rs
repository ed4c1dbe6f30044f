//! A panel's block while its codes are read, with the grid points that it names, if any.
//!
//! Plain loads and stores look points up sooner than a gather does, and leave the vector units to
//! the multiplying. But that holds only if each store comes well before its load. So a block's
//! indices are written first, and its points are looked up some columns ahead of their use.

#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::{read_volatile, write_volatile};

use crate::simd::{LANES, Simd};

/// The points that are held at a time.
const HELD: usize = 16;

#[repr(C, align(64))]
pub struct Block<'a> {
    /// For each lane, the 16-bit indices of two consecutive points.
    indices: [[u32; LANES]; 32],
    points: [[u32; LANES]; HELD],
    /// Replacing them spares the clearing of the rest.
    pub bytes: &'a [u8],
}

impl<'a> Block<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { indices: [[0; _]; _], points: [[0; _]; _], bytes }
    }

    /// Those of points `2 * pair` and `2 * pair + 1`.
    #[inline(always)]
    pub fn set_indices<S: Simd>(&mut self, s: S, pair: usize, [first, second]: [S::I; 2]) {
        let both = s.or(first, s.shift_left(second, 16));
        s.store_line(both, bytemuck::cast_slice_mut(&mut self.indices), pair);
    }

    /// The table's length is a power of two.
    #[inline(always)]
    pub fn look_up(&mut self, table: &[u32], pair: usize) {
        let (indices, mask) = (&self.indices[pair], table.len() - 1);
        let points = &mut self.points[2 * pair % HELD..][..2];
        for lane in (0..LANES).step_by(2) {
            // SAFETY: these are references. Volatile keeps the compiler from making vectors of them.
            unsafe {
                let two = [read_volatile(&indices[lane]), read_volatile(&indices[lane + 1])];
                // Two stores share a cycle only if they go to one line.
                for (which, at) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                    let point = table[(two[at] >> (16 * which)) as usize & mask];
                    write_volatile(&mut points[which][lane + at], point);
                }
            }
        }
    }

    /// One of the last that were looked up.
    #[inline(always)]
    pub fn point<S: Simd>(&self, s: S, point: usize) -> S::I {
        s.line(bytemuck::cast_slice(&self.points), point % HELD)
    }
}

impl Deref for Block<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}
