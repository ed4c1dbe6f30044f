//! The thread that has the CPU compute what running kernels ask for.
//!
//! It makes no call to the driver, so it answers whatever another thread's call is waiting for.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hone_gpu::Result;
use hone_graph::{DeviceError, Misses, SharedPart};

use super::balance::Work;
use super::layout::Layer;
use crate::driver::{Context, Mailbox, MailboxAddresses, Request, Responder};

/// Longer than a GPU takes between two layers. After that the step has probably ended, and the
/// thread that launches the next may be waiting for this very core.
const UNYIELDING_SPIN: Duration = Duration::from_micros(120);
/// Longer than it takes between two steps.
const SPIN: Duration = Duration::from_millis(3);
/// After that it looks this often, while a step is running.
const NAP: Duration = Duration::from_micros(50);
/// And otherwise this often, for a step that was dropped while it ran.
const SLEEP: Duration = Duration::from_millis(250);
/// Shorter than the CPU's other threads spin by themselves.
const ROUSING_INTERVAL: Duration = Duration::from_micros(200);

pub struct MissServer {
    mailbox: Arc<Mailbox>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    /// The most that a step may have.
    pub rows: usize,
}

/// While one exists, requests are answered promptly.
pub struct Ticket(Arc<Shared>);

#[derive(Default)]
struct Shared {
    tickets: AtomicUsize,
    has_new_ticket: AtomicBool,
    is_closing: AtomicBool,
    experts: AtomicUsize,
    nanoseconds: AtomicUsize,
}

impl MissServer {
    pub fn start(
        context: &Arc<Context>,
        host: SharedPart,
        layers: Vec<Layer>,
        rows: usize,
    ) -> Result<Self> {
        let used = layers.iter().map(|it| it.used).max().unwrap_or(0);
        let width = layers.iter().flat_map(|it| it.widths).max().unwrap_or(0);
        let (mailbox, responder) = Mailbox::open(context, rows * used, rows * width)?;
        let shared = Arc::new(Shared::default());
        let own = shared.clone();
        // The GPU learns of a failure when the responder is dropped.
        let serve = move || drop(own.serve(responder, &host, &layers));
        let thread = thread::Builder::new().name("hone-misses".into()).spawn(serve);
        let failure = |cause| DeviceError::Failed(format!("could not start a thread: {cause}"));
        Ok(Self { mailbox, shared, thread: Some(thread.map_err(failure)?), rows })
    }

    pub fn addresses(&self) -> MailboxAddresses {
        self.mailbox.addresses
    }

    /// To be held from before a step is launched until it has ended.
    pub fn ticket(&self) -> Ticket {
        self.shared.tickets.fetch_add(1, SeqCst);
        self.shared.has_new_ticket.store(true, SeqCst);
        self.thread.iter().for_each(|it| it.thread().unpark());
        Ticket(self.shared.clone())
    }

    /// Whether the steps that have ended had all their answers.
    pub fn check(&self) -> Result<()> {
        const FAILURE: &str = "the CPU did not compute the experts that the GPU lacks";
        if self.mailbox.has_failed() { Err(DeviceError::Failed(FAILURE.into())) } else { Ok(()) }
    }

    pub fn set_bus_share(&self, share: f32) {
        self.mailbox.set_bus_share(share);
    }

    /// What the CPU has done since the last call.
    pub fn take_work(&self) -> Work {
        let Shared { experts, nanoseconds, .. } = &*self.shared;
        Work { experts: experts.swap(0, Relaxed), nanoseconds: nanoseconds.swap(0, Relaxed) }
    }
}

impl Shared {
    fn serve(&self, mut responder: Responder, host: &SharedPart, layers: &[Layer]) -> Result<()> {
        let (mut active, mut roused) = (Instant::now(), Instant::now());
        while !self.is_closing.load(SeqCst) {
            let has_answered = responder.poll(|request| self.compute(request, host, layers))?;
            let now = Instant::now();
            if has_answered {
                (active, roused) = (now, now);
            } else if self.has_new_ticket.load(Relaxed) && self.has_new_ticket.swap(false, SeqCst) {
                active = now;
            } else if now - active < UNYIELDING_SPIN {
                std::hint::spin_loop();
            } else if now - active < SPIN && now - roused < ROUSING_INTERVAL {
                thread::yield_now();
            } else if now - active < SPIN {
                host.lock().expect_misses();
                roused = now;
            } else if self.tickets.load(SeqCst) > 0 {
                thread::park_timeout(NAP);
            } else {
                thread::park_timeout(SLEEP);
            }
        }
        Ok(())
    }

    fn compute(&self, request: Request, host: &SharedPart, layers: &[Layer]) -> Result<()> {
        let (start, Request { layer, rows, choices, input, sums }) = (Instant::now(), request);
        let Layer { used, widths, ref stacks, .. } = layers[layer];
        let missed = choices[..rows * used].iter().enumerate().filter(|(_, it)| it[0] != u32::MAX);
        let mut choices = Vec::from_iter(
            missed
                .map(|(at, &[expert, share])| (expert as usize, at / used, f32::from_bits(share))),
        );
        choices.sort_unstable_by_key(|it| it.0);
        let experts = choices.chunk_by(|a, b| a.0 == b.0).count();
        let (stack, input) = (stacks[stacks.len() - 1].weight, &input[..rows * widths[0]]);
        host.lock()
            .compute_misses(Misses { stack, input, choices }, &mut sums[..rows * widths[1]])?;
        self.experts.fetch_add(experts, Relaxed);
        self.nanoseconds.fetch_add(start.elapsed().as_nanos() as usize, Relaxed);
        Ok(())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.tickets.fetch_sub(1, SeqCst);
    }
}

/// No step may be running.
impl Drop for MissServer {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, SeqCst);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}
