//! Aligned buffers, and their sharing among the tasks of a job.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use hone_graph::DeviceError;
use memmap2::MmapMut;

use crate::simd::{LANES, LINE, Line};

/// Zeroed memory that the system commits as it is written, and takes back when it is dropped.
pub fn map(what: &str, bytes: usize) -> Result<MmapMut, DeviceError> {
    let refused =
        |cause| format!("could not get {} MiB of memory for {what}: {cause}", bytes >> 20);
    let memory = MmapMut::map_anon(bytes).map_err(|cause| DeviceError::Failed(refused(cause)))?;
    // Streaming through small pages spends much of its time on address translation.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct AlignedLine(Line);

// SAFETY: plain bytes.
unsafe impl Zeroable for AlignedLine {}
// SAFETY: plain bytes, as many as the alignment, so there is no padding.
unsafe impl Pod for AlignedLine {}

/// Working memory that starts on a cache line and grows to its largest use.
#[derive(Default)]
pub struct Buffer(Vec<AlignedLine>);

impl Buffer {
    /// The first `len` elements, holding whatever they held.
    pub fn take<T: Pod>(&mut self, len: usize) -> &mut [T] {
        let lines = (len * size_of::<T>()).div_ceil(LINE);
        if lines > self.0.len() {
            self.0.reserve_exact(lines - self.0.len());
            self.0.resize(lines, AlignedLine::zeroed());
        }
        &mut bytemuck::cast_slice_mut(&mut self.0[..lines])[..len]
    }

    pub fn get<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }
}

/// A thread's own buffers. Each kernel names them for itself.
pub type Scratch = [Buffer; 3];

/// A vector for each row of a step, padded to whole SIMD vectors.
#[derive(Default)]
pub struct Rows {
    buffer: Buffer,
    count: usize,
    width: usize,
}

impl Rows {
    /// Rows that were there keep their contents if the width stays.
    pub fn resize(&mut self, count: usize, width: usize) -> &mut Self {
        (self.count, self.width) = (count, width);
        self.floats_mut();
        self
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.buffer.get()[row * self.stride()..][..self.width]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let (start, width) = (row * self.stride(), self.width);
        &mut self.floats_mut()[start..][..width]
    }

    /// Sets these rows from `floats`, which has them end to end.
    pub fn write(&mut self, rows: impl Iterator<Item = usize>, floats: &[f32]) {
        floats
            .chunks(self.width)
            .zip(rows)
            .for_each(|(it, row)| self.row_mut(row).copy_from_slice(it));
    }

    /// Keeps only the `kept` rows, which are in increasing order.
    pub fn keep(&mut self, kept: &[usize]) {
        let stride = self.stride();
        for (to, from) in kept.iter().enumerate() {
            self.floats_mut().copy_within(from * stride..(from + 1) * stride, to * stride);
        }
        self.count = kept.len();
    }

    pub fn share(&mut self) -> SharedRows<'_> {
        SharedRows { stride: self.stride(), floats: Shared::new(self.floats_mut()) }
    }

    fn stride(&self) -> usize {
        // Rows that lie a large power of two apart would all compete for the same cache sets.
        self.width.next_multiple_of(2 * LANES) + LANES
    }

    fn floats_mut(&mut self) -> &mut [f32] {
        self.buffer.take(self.count * self.stride())
    }
}

/// A slice of which each task writes its own parts.
pub struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: `part` leaves it to its callers to keep threads apart.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other part that overlaps this one is in use.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is within the borrowed slice, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

pub struct SharedRows<'a> {
    floats: Shared<'a, f32>,
    stride: usize,
}

impl SharedRows<'_> {
    /// `len` floats of a row, from `column` on. They may reach into the padding.
    ///
    /// # Safety
    /// As for [`Shared::part`].
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, row: usize, column: usize, len: usize) -> &mut [f32] {
        let start = row * self.stride + column;
        // SAFETY: passed on to the caller.
        unsafe { self.floats.part(start..start + len) }
    }
}
