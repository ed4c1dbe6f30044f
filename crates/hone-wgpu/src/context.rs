//! The device and its queue: memory, copies, waiting, and wgpu's errors as values.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytemuck::Pod;
use hone_gpu::Result;
use hone_graph::DeviceError;
use wgpu::BufferUsages;

use crate::dispatcher::{Dispatcher, Group, Handle, Opened};
use crate::keep_alive::Usage;
use crate::memory::{buffer_descriptor, buffer_in_any_heap};
use crate::receipt::{Receipt, counting_kernel};
use crate::shaders::Variant;

/// No step of the slowest device takes this long.
const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub dispatcher: Box<dyn Dispatcher>,
    /// The first thing that went wrong. Nothing can be trusted after it.
    pub fault: Arc<OnceLock<String>>,
    /// Drivers would rather page than refuse, so the limit is kept here.
    pub limit: AtomicUsize,
    pub usage: Arc<Usage>,
    /// Where wgpu dispatches, and receipts are needed.
    counting_kernel: Option<Handle>,
    /// For tests: which of the next command buffers is not to run, counted from one.
    pub dropped: AtomicUsize,
}

/// Memory on the device, which counts against the limit while it lives.
pub struct Buffer {
    raw: wgpu::Buffer,
    usage: Arc<Usage>,
}

/// Host memory that the device copies results to.
pub struct ReadbackBuffer(pub wgpu::Buffer);

impl Context {
    pub fn new((device, queue, dispatcher): Opened, memory: usize) -> Result<Self, String> {
        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error| {
            on_error.get_or_init(|| format!("the GPU reported an error: {error}"));
        }));
        device.set_device_lost_callback(move |_, cause| {
            on_loss.get_or_init(|| format!("the GPU was lost. {cause}").trim_end().into());
        });
        let compile = |kernel: Variant| dispatcher.compile(&kernel, &kernel.source());
        let counting_kernel =
            (!dispatcher.bypasses_wgpu()).then(counting_kernel).map(compile).transpose()?;
        let (limit, (usage, dropped)) = (memory.into(), Default::default());
        Ok(Self { device, queue, dispatcher, fault, limit, usage, counting_kernel, dropped })
    }

    pub fn receipt(&self) -> Option<Receipt> {
        let kernel = self.counting_kernel.as_ref()?;
        Some(Receipt::new((&self.device, &self.queue), &*self.dispatcher, kernel))
    }

    pub fn health(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(DeviceError::Failed(fault.clone())))
    }

    /// Gives the device up. An earlier fault is the likelier cause, and so is told instead.
    pub fn fail(&self, fault: impl ToString) -> DeviceError {
        DeviceError::Failed(self.fault.get_or_init(|| fault.to_string()).clone())
    }

    pub fn free_memory(&self) -> usize {
        self.limit.load(Relaxed).saturating_sub(self.usage.held_bytes())
    }

    pub fn ensure_free(&self, what: &'static str, needed: usize) -> Result<()> {
        let free = self.free_memory();
        if needed > free { Err(DeviceError::OutOfMemory { what, needed, free }) } else { Ok(()) }
    }

    /// Full of zeros.
    pub fn buffer(&self, what: &'static str, words: usize) -> Result<Buffer> {
        self.ensure_free(what, 4 * words)?;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let descriptor = buffer_descriptor(what, words, usage);
        let is_card = || self.device.adapter_info().device_type == wgpu::DeviceType::DiscreteGpu;
        let (raw, is_wgpus) = match self.allocate(what, words, usage) {
            Err(error @ DeviceError::OutOfMemory { .. }) if !is_card() => {
                (buffer_in_any_heap(&self.device, &descriptor).ok_or(error)?, false)
            }
            allocated => (allocated?, true),
        };
        // wgpu would clear its own when it is first copied from, whatever kernels had written.
        if self.dispatcher.bypasses_wgpu() || !is_wgpus {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            encoder.clear_buffer(&raw, 0, None);
            self.submit([encoder.finish()])?;
        }
        self.usage.add(&raw);
        Ok(Buffer { raw, usage: self.usage.clone() })
    }

    pub fn bind(&self, group: Group, buffers: &[&wgpu::Buffer]) -> Result<Handle> {
        let bound = self.dispatcher.bind(group, buffers);
        bound.map_err(|error| self.fail(format!("the GPU's buffers cannot be bound: {error}")))
    }

    pub fn readback(&self, what: &'static str, words: usize) -> Result<ReadbackBuffer> {
        self.allocate(what, words, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
            .map(ReadbackBuffer)
    }

    fn allocate(
        &self,
        what: &'static str,
        words: usize,
        usage: BufferUsages,
    ) -> Result<wgpu::Buffer> {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let buffer = self.device.create_buffer(&buffer_descriptor(what, words, usage));
        let refusal = pollster::block_on(scope.pop());
        self.health()?;
        match refusal {
            // Other programs hold the rest, and the driver does not say how much that is.
            Some(_) => Err(DeviceError::OutOfMemory { what, needed: 4 * words, free: 0 }),
            None => Ok(buffer),
        }
    }

    /// Takes effect after what has been submitted, and before what is submitted next.
    pub fn write(&self, buffer: &wgpu::Buffer, at: usize, words: &[impl Pod]) {
        self.queue.write_buffer(buffer, 4 * at as u64, bytemuck::cast_slice(words));
    }

    pub fn submit(
        &self,
        commands: impl IntoIterator<Item = wgpu::CommandBuffer>,
    ) -> Result<wgpu::SubmissionIndex> {
        let runs =
            |_: &_| self.dropped.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)) != Ok(1);
        let index = self.queue.submit(commands.into_iter().filter(runs));
        self.usage.note_submission();
        self.health()?;
        index.ok_or_else(|| self.fail("the GPU was lost"))
    }

    pub fn wait_for(&self, submission: wgpu::SubmissionIndex) -> Result<()> {
        let wait =
            wgpu::PollType::Wait { submission_index: Some(submission), timeout: Some(TIMEOUT) };
        let _waiting = self.usage.waiting.read();
        // wgpu has no error for a device that is lost during the wait, and panics.
        let polled = catch_unwind(AssertUnwindSafe(|| self.device.poll(wait)));
        let polled = polled.map_err(|_| self.fail("the GPU was lost"))?;
        polled.map_err(|error| self.fail(format!("the GPU hangs: {error}")))?;
        self.health()
    }

    /// Until all writes and submissions are done.
    pub fn wait(&self) -> Result<()> {
        self.wait_for(self.submit(None)?)
    }

    /// Hands over what a readback buffer holds, once the submission that filled it has been waited for.
    pub fn read<T>(&self, readback: &ReadbackBuffer, take: impl FnOnce(&[u32]) -> T) -> Result<T> {
        let view = readback.0.get_mapped_range(..);
        let view = view.map_err(|error| self.fail(format!("the GPU gave no results: {error}")))?;
        let taken = take(bytemuck::cast_slice(&view));
        drop(view);
        readback.0.unmap();
        Ok(taken)
    }
}

impl ReadbackBuffer {
    pub fn words(&self) -> usize {
        self.0.size() as usize / 4
    }
}

impl Deref for Buffer {
    type Target = wgpu::Buffer;

    fn deref(&self) -> &wgpu::Buffer {
        &self.raw
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.usage.remove(&self.raw);
    }
}
