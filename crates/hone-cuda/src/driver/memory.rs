//! Memory on the GPU, and host memory that the GPU can copy from without waiting.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hone_gpu::{Address, Result};
use hone_graph::DeviceError;
use hone_weights::Tensor;

use super::api::Api;
use super::context::Context;
use super::owned::Owned;

/// The driver gives a large buffer whole pages of this size, and lets small ones share a page.
const PAGE_BYTES: usize = 2 << 20;

/// What a buffer, or a margin, counts against the cap.
pub struct Reservation {
    context: Arc<Context>,
    bytes: usize,
}

impl Reservation {
    pub fn new(context: &Arc<Context>, what: &'static str, len: usize) -> Result<Self> {
        let bytes = if len > PAGE_BYTES / 2 { len.next_multiple_of(PAGE_BYTES) } else { len };
        match context.allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)) {
            Ok(_) => Ok(Self { context: context.clone(), bytes }),
            Err(free) => Err(DeviceError::OutOfMemory { what, needed: bytes, free }),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.context.allowance.fetch_add(self.bytes, Relaxed);
    }
}

/// Dropping it waits for the GPU.
pub struct Buffer {
    _memory: Owned<Address>,
    _reservation: Reservation,
    pub address: Address,
    pub len: usize,
}

impl Buffer {
    pub fn new(context: &Arc<Context>, what: &'static str, len: usize) -> Result<Self> {
        const OUT_OF_MEMORY: i32 = 2;
        context.ensure_free(what, len)?;
        let reservation = Reservation::new(context, what, len)?;
        let mut status = 0;
        let memory = Owned::new(context, "allocate memory", context.api.free, |api, address| {
            // SAFETY: only writes through the reference.
            status = unsafe { (api.allocate)(address, len.max(1)) };
            status
        });
        if status == OUT_OF_MEMORY {
            drop(reservation);
            let free = context.free_memory()?;
            return Err(DeviceError::OutOfMemory { what, needed: len, free });
        }
        memory.map(|it| Self { address: it.handle, len, _memory: it, _reservation: reservation })
    }
}

/// While a copy runs, the bytes that it touches are unspecified. Dropping waits for the GPU.
pub struct PinnedBuffer {
    memory: Owned<usize>,
    pub len: usize,
}

impl PinnedBuffer {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        // SAFETY: only writes through the reference.
        let pin = |api: &Api, out: &mut usize| unsafe { (api.allocate_pinned)(out, len.max(1)) };
        Ok(Self { memory: Owned::new(context, "pin memory", context.api.free_pinned, pin)?, len })
    }

    /// Kernels find it at the same address.
    pub fn address(&self) -> Address {
        self.memory.handle
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the allocation has this length, and the driver hands out initialised pages.
        unsafe { std::slice::from_raw_parts_mut(self.memory.handle as *mut u8, self.len) }
    }
}

/// Lets the GPU read a held tensor by itself. That must end before it is dropped.
pub struct HostRegistration {
    /// Where kernels find it.
    pub address: Option<Address>,
    _pages: Owned<usize>,
    _tensor: Tensor,
}

impl HostRegistration {
    pub fn new(context: &Arc<Context>, tensor: &Tensor) -> Option<Self> {
        const MAPPED: u32 = 2;
        let bytes = tensor.is_held().then(|| tensor.bytes(0..tensor.rows()))?;
        let pages = Owned::new(context, "pin memory", context.api.unregister, |api, start| {
            *start = bytes.as_ptr() as usize;
            // SAFETY: the clone of the tensor keeps its pages mapped until they are unregistered.
            unsafe { (api.register)(*start, bytes.len(), MAPPED) }
        });
        let (pages, mut address) = (pages.ok()?, 0);
        // SAFETY: only writes through the reference.
        let found = pages.call("map pinned memory", |api, start| unsafe {
            (api.registered_address)(&mut address, start, 0)
        });
        let address = found.ok().map(|()| address);
        Some(Self { address, _pages: pages, _tensor: tensor.clone() })
    }
}

/// Ordinary memory for a large download. In small pages, the system would take longer to supply
/// it, and later to take it back, than the GPU to fill it.
pub fn zeros_in_huge_pages(len: usize) -> Vec<f32> {
    let floats = vec![0.0; len];
    #[cfg(target_os = "linux")]
    {
        let bytes = floats.as_ptr_range();
        let start = bytes.start.addr().next_multiple_of(PAGE_BYTES);
        let len = bytes.end.addr().saturating_sub(start) / PAGE_BYTES * PAGE_BYTES;
        // SAFETY: the range lies within the vector, and this advice changes no contents.
        unsafe { libc::madvise(start as *mut _, len, libc::MADV_HUGEPAGE) };
    }
    floats
}
