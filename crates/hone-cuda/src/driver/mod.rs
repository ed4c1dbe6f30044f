//! Owned handles to the NVIDIA driver's objects.
//!
//! Addresses on the GPU are plain numbers: a wrong one faults the GPU, and cannot touch the
//! host's memory.
#![allow(unsafe_code)]

mod api;
mod context;
mod mailbox;
mod memory;
mod owned;
mod stream;

pub(crate) use self::api::functions;
pub use self::api::{Api, Missing};
pub use self::context::{Chip, Context, GpuInfo};
pub use self::mailbox::{Mailbox, MailboxAddresses, Request, Responder};
pub use self::memory::{Buffer, HostRegistration, PinnedBuffer, Reservation, zeros_in_huge_pages};
pub use self::stream::{CudaGraph, Event, Function, Module, Stream};
