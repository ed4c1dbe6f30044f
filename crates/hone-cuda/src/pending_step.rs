//! A step between being submitted and being collected.

use std::sync::Arc;

use hone_gpu::{Address, Fields, Result, readback};
use hone_graph::{MAX_OUTPUTS, RowOutput, Step};

use crate::driver::{Buffer, Context, Event, PinnedBuffer, Stream};
use crate::experts::Ticket;
use crate::kernel_cache::KernelCache;
use crate::launch::{Launch, Variant};
use crate::model::Model;
use crate::snapshot_downloads::SnapshotDownloads;

pub const FIRST_TABLE_BYTES: usize = 1 << 20;
/// A kernel copies up to so many, since the copy engine takes longer to hand over than to copy them.
const MOST_COPIED_WORDS: usize = 1 << 15;

type Queue<'a> = (&'a Stream, &'a KernelCache);

/// Its memory serves one step after another.
pub struct PendingStep {
    pub snapshots: Vec<Buffer>,
    /// Only while a step runs whose misses go to the CPU.
    pub ticket: Option<Ticket>,
    context: Arc<Context>,
    tables: PinnedBuffer,
    /// Apart from the tables, which may still be on their way.
    masks: PinnedBuffer,
    results: PinnedBuffer,
    done: Event,
}

impl PendingStep {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self {
            snapshots: Vec::new(),
            ticket: None,
            context: context.clone(),
            tables: PinnedBuffer::new(context, FIRST_TABLE_BYTES)?,
            masks: PinnedBuffer::new(context, 4)?,
            results: PinnedBuffer::new(context, 4 * MAX_OUTPUTS)?,
            done: Event::new(context)?,
        })
    }

    /// For a step's results and snapshots.
    pub fn reserve(
        &mut self,
        model: &Model,
        step: &Step,
        downloads: &mut SnapshotDownloads,
    ) -> Result<()> {
        self.snapshots.truncate(step.snapshots().count());
        while self.snapshots.len() < step.snapshots().count() {
            let new = || Buffer::new(&self.context, "a snapshot", model.snapshot_bytes());
            self.snapshots.push(downloads.take_spare().map_or_else(new, Ok)?);
        }
        grow(&mut self.results, 4 * readback::len(model, step), &self.context)
    }

    pub fn send_tables(&mut self, words: &[u32], to: Address, queue: Queue) -> Result<()> {
        send(words, to, &mut self.tables, &self.context, queue)
    }

    pub fn send_masks(&mut self, words: &[u32], to: Address, queue: Queue) -> Result<()> {
        send(words, to, &mut self.masks, &self.context, queue)
    }

    /// Follows the step's last kernel.
    pub fn start_readback(
        &mut self,
        model: &Model,
        step: &Step,
        (stream, kernels): Queue,
    ) -> Result<()> {
        let readback::Transfer { from, to, len } = readback::tokens(model);
        kernels.run(stream, [&copy_words(self.results.address() + 4 * to, from, len)])?;
        for it in readback::rows(model, step) {
            stream.download_async(&mut self.results, 4 * it.to..4 * (it.to + it.len), it.from)?;
        }
        stream.record(&self.done)
    }

    /// Gives its rows and values.
    pub fn wait(&mut self, model: &Model, step: &Step) -> Result<(Vec<RowOutput>, Vec<f32>)> {
        self.done.wait()?;
        Ok(readback::parse(model, step, bytemuck::cast_slice(self.results.bytes())))
    }
}

fn send(
    words: &[u32],
    to: Address,
    staging: &mut PinnedBuffer,
    context: &Arc<Context>,
    (stream, kernels): Queue,
) -> Result<()> {
    let bytes = bytemuck::cast_slice(words);
    grow(staging, bytes.len(), context)?;
    staging.bytes()[..bytes.len()].copy_from_slice(bytes);
    match words.len() {
        len @ 1..=MOST_COPIED_WORDS => {
            kernels.run(stream, [&copy_words(to, staging.address(), len)])
        }
        _ => stream.upload_async(to, staging, bytes.len()),
    }
}

pub fn copy_words(to: Address, from: Address, len: usize) -> Launch {
    let launch = Variant::of("pinned_copy.cu").launch("copy_words", [len.div_ceil(256), 1, 1], 256);
    launch.wide([to, from]).ints([len])
}

fn grow(buffer: &mut PinnedBuffer, len: usize, context: &Arc<Context>) -> Result<()> {
    if buffer.len < len {
        *buffer = PinnedBuffer::new(context, len.next_power_of_two())?;
    }
    Ok(())
}
