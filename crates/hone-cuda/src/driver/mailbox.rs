//! Host memory through which a running kernel asks the CPU for experts, and gets their sums.
//!
//! The GPU fills in a request and then raises its number. It touches nothing more until the answer
//! has that number. `expert_cache.cu` has the other side.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hone_gpu::{Address, Arena, Result};

use super::context::Context;
use super::memory::PinnedBuffer;

/// The words of `Mailbox`.
const REQUEST: usize = 0;
const LAYER: usize = 1;
const ROWS: usize = 2;
const HAS_FAILED: usize = 3;
const ANSWER: usize = 32;
const BUS_SHARE: usize = 33;
const CLOSED: u32 = u32::MAX;

/// Pinned memory has the same addresses on the GPU.
#[derive(Clone, Copy, Default)]
pub struct MailboxAddresses {
    pub words: Address,
    pub choices: Address,
    pub input: Address,
    pub sums: Address,
}

pub struct Mailbox {
    _memory: PinnedBuffer,
    pub addresses: MailboxAddresses,
    choices: usize,
    floats: usize,
}

/// Each list has the length that the mailbox was made with.
pub struct Request<'a> {
    pub layer: usize,
    pub rows: usize,
    /// Each one's expert, which is [`u32::MAX`] if the GPU has it, and the bits of its weight.
    pub choices: &'a [[u32; 2]],
    pub input: &'a [f32],
    pub sums: &'a mut [f32],
}

/// The only one that answers. Once it is dropped, even by a panic, the GPU stops waiting.
pub struct Responder {
    mailbox: Arc<Mailbox>,
    answered: u32,
}

impl Mailbox {
    pub fn open(
        context: &Arc<Context>,
        choices: usize,
        floats: usize,
    ) -> Result<(Arc<Self>, Responder)> {
        let lay_out = |memory: &mut Arena| MailboxAddresses {
            words: memory.floats(BUS_SHARE + 1),
            choices: memory.floats(2 * choices),
            input: memory.floats(floats),
            sums: memory.floats(floats),
        };
        let mut sizes = Arena::of_bytes(0);
        lay_out(&mut sizes);
        let mut memory = PinnedBuffer::new(context, sizes.end)?;
        memory.bytes().fill(0);
        let addresses = lay_out(&mut Arena::of_bytes(memory.address()));
        let mailbox = Arc::new(Self { _memory: memory, addresses, choices, floats });
        Ok((mailbox.clone(), Responder { mailbox, answered: 0 }))
    }

    /// Whether a kernel has gone on without its answer.
    pub fn has_failed(&self) -> bool {
        self.word(HAS_FAILED).load(Acquire) != 0
    }

    /// Kernels take it up as they come to it.
    pub fn set_bus_share(&self, share: f32) {
        self.word(BUS_SHARE).store(share.to_bits(), Relaxed);
    }

    fn word(&self, index: usize) -> &AtomicU32 {
        // SAFETY: the word is aligned and within the memory, and the host uses it only as an atomic.
        unsafe { AtomicU32::from_ptr((self.addresses.words as *mut u32).add(index)) }
    }
}

impl Responder {
    /// Has `compute` answer the request, if there is one.
    pub fn poll(&mut self, compute: impl FnOnce(Request) -> Result<()>) -> Result<bool> {
        let Mailbox { addresses, choices, floats, .. } = *self.mailbox;
        let number = self.mailbox.word(REQUEST).load(Acquire);
        if number == self.answered {
            return Ok(false);
        }
        let [layer, rows] = [LAYER, ROWS].map(|it| self.mailbox.word(it).load(Relaxed) as usize);
        // SAFETY: the three lie apart within the memory, and the GPU leaves them alone for now.
        compute(unsafe {
            Request {
                layer,
                rows,
                choices: std::slice::from_raw_parts(addresses.choices as *const _, choices),
                input: std::slice::from_raw_parts(addresses.input as *const _, floats),
                sums: std::slice::from_raw_parts_mut(addresses.sums as *mut _, floats),
            }
        })?;
        self.answered = number;
        self.mailbox.word(ANSWER).store(number, Release);
        Ok(true)
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.mailbox.word(ANSWER).store(CLOSED, Release);
    }
}
