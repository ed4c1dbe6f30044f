//! Brings the experts that are not cached to the GPU for a large step, each once. While one layer
//! runs from its tiles, the next one's rows are already crossing the bus.

use std::ops::Range;
use std::sync::Arc;

use hone_gpu::Result;

use super::cache::ExpertCache;
use super::layout::{Passing, StackLayout};
use crate::driver::{Buffer, Context, Event, Stream};
use crate::kernel_cache::KernelCache;
use crate::weights::{Matrix, repack};

pub struct ExpertStreamer {
    copies: Stream,
    arrived: Event,
    repacked: Event,
    /// The layer whose rows were sent last, and of how many experts.
    sent: Option<(usize, usize)>,
    /// The layout's passage. Small steps leave most of it to the cache.
    memory: Option<Buffer>,
}

impl ExpertStreamer {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let (arrived, repacked) = (Event::new(context)?, Event::new(context)?);
        Ok(Self { copies: Stream::new(context)?, arrived, repacked, sent: None, memory: None })
    }

    /// No step may be using the old memory.
    pub fn set_memory(&mut self, memory: Option<Buffer>) -> Result<()> {
        self.copies.wait()?;
        (self.memory, self.sent) = (memory, None);
        Ok(())
    }

    /// Before a large step. Other experts may be absent now, and a small step may still be
    /// fetching into the same memory.
    pub fn start_again(&mut self, stream: &Stream) -> Result<()> {
        self.sent = None;
        stream.record(&self.repacked)
    }

    /// Queues all that must happen before `ops` can run on `stream`.
    pub fn fetch(
        &mut self,
        (layout, cache): (&StackLayout, &mut ExpertCache),
        ops: Range<usize>,
        (stream, kernels): (&Stream, &KernelCache),
    ) -> Result<()> {
        let Some((op, number)) = layout.next_use(ops.start).filter(|it| it.0 < ops.end) else {
            return Ok(());
        };
        let slices = match self.sent {
            Some((layer, count)) if layer == number => count,
            _ => self.send(layout, cache, number)?,
        };
        stream.wait_for(&self.arrived)?;
        let layer = &layout.layers[number];
        for stack in layer.stacks.iter().filter(|_| slices > 0) {
            let Passing { rows, tiles } = layout.passing(layer, stack);
            kernels.run(stream, [&repack(&Matrix { slices, ..tiles }, rows)])?;
        }
        stream.record(&self.repacked)?;
        if let Some((_, next)) = layout.next_use(op + 1) {
            self.send(layout, cache, next)?;
        }
        Ok(())
    }

    /// Sends a layer's absent experts end to end, and says how many they are.
    fn send(
        &mut self,
        layout: &StackLayout,
        cache: &mut ExpertCache,
        number: usize,
    ) -> Result<usize> {
        let (layer, slots) = (&layout.layers[number], cache.slots_of(number));
        let absent = Vec::from_iter((0..layer.count).filter(|&it| slots[it] == 0));
        self.copies.wait_for(&self.repacked)?;
        for stack in &layer.stacks {
            let mut address = layout.passing(layer, stack).rows;
            for run in absent.chunk_by(|a, b| a + 1 == *b) {
                address += stack.upload(&self.copies, run[0]..run[0] + run.len(), address)?;
            }
        }
        self.sent = Some((number, absent.len()));
        self.copies.record(&self.arrived).map(|()| absent.len())
    }
}

impl Drop for ExpertStreamer {
    fn drop(&mut self) {
        let _ = self.copies.wait();
    }
}
