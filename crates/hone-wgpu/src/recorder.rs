//! Records dispatches and copies, and cuts them into submissions that are each soon over.

use std::mem::take;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use hone_gpu::Result;

use crate::chip::Chip;
use crate::context::{Context, ReadbackBuffer};
use crate::dispatcher::{Dispatch, Handle};
use crate::launch::{Launch, PARAMETER_BYTES};
use crate::receipt::Receipt;

/// The GPU starts on this many while the host records the next.
const SUBMISSION_DISPATCHES: usize = 96;
/// Along one side of a grid.
pub const MOST_WORKGROUPS: usize = 65535;

/// A buffer, and a word in it.
pub type Place<'a> = (&'a wgpu::Buffer, usize);

pub struct Recorder<'a> {
    context: &'a Context,
    most_operations: f64,
    /// A slice with fewer would leave the GPU partly idle, and end no sooner.
    least_workgroups: usize,
    /// The next submission: what has been encoded, and after that either of the other two.
    encoded: Vec<wgpu::CommandBuffer>,
    dispatches: Vec<Dispatch>,
    copies: Option<wgpu::CommandEncoder>,
    operations: f64,
    /// Dispatches in all submissions, and before the next one.
    counts: [usize; 2],
    /// Submissions that are held back, so that a timing leaves out their recording.
    held: Option<Vec<Vec<wgpu::CommandBuffer>>>,
    /// To be mapped after the last submission.
    readbacks: Vec<wgpu::Buffer>,
    receipt: Option<Receipt>,
}

impl<'a> Recorder<'a> {
    pub fn new(context: &'a Context, chip: Chip) -> Self {
        Self {
            most_operations: chip.submission_operations,
            least_workgroups: chip.workgroups / 2,
            ..Self::for_copies(context)
        }
    }

    pub fn for_copies(context: &'a Context) -> Self {
        Self {
            context,
            most_operations: f64::INFINITY,
            least_workgroups: 0,
            encoded: Vec::new(),
            dispatches: Vec::new(),
            copies: None,
            operations: 0.0,
            counts: [0; 2],
            held: None,
            readbacks: Vec::new(),
            receipt: context.receipt(),
        }
    }

    /// Submits nothing before [`Self::time`].
    pub fn holding_back(self) -> Self {
        Self { held: Some(Vec::new()), ..self }
    }

    pub fn dispatch(
        &mut self,
        (launch, pipeline): &(Launch, Handle),
        common: &Handle,
        own: Option<&Handle>,
    ) -> Result<()> {
        let ([x, y, z], parameter_count) = (launch.grid, 1 + launch.parameters.len());
        let slices = (launch.operations / self.most_operations).ceil().max(1.0) as usize;
        let slice = x.div_ceil(slices).max(self.least_workgroups / (y * z).max(1));
        let slice = slice.min(x).clamp(1, MOST_WORKGROUPS);
        let mut parameters = [0; PARAMETER_BYTES / 4];
        parameters[1..parameter_count].copy_from_slice(&launch.parameters);
        self.encode_copies();
        for first in (0..x).step_by(slice) {
            let operations = launch.operations * slice as f64 / x as f64;
            if self.operations + operations > self.most_operations || self.is_due() {
                self.flush()?;
            }
            (self.operations, self.counts[0]) = (self.operations + operations, self.counts[0] + 1);
            parameters[0] = first as u32;
            self.dispatches.push(Dispatch {
                pipeline: pipeline.clone(),
                common: common.clone(),
                own: own.cloned(),
                parameters,
                parameter_count,
                grid: [slice.min(x - first), y, z].map(|it| it as u32),
                overlaps: launch.overlaps || first > 0,
                is_chained: launch.variant.is_chained(),
            });
        }
        Ok(())
    }

    /// Between two different buffers.
    pub fn copy(&mut self, (source, from): Place, (target, to): Place, words: usize) {
        let [from, to, len] = [from, to, words].map(|it| 4 * it as u64);
        self.copier().copy_buffer_to_buffer(source, from, target, to, len);
    }

    /// Makes the buffer readable once everything so far has run. Nothing may fill it after this.
    pub fn map_when_done(&mut self, readback: &ReadbackBuffer) {
        self.readbacks.push(readback.0.clone());
    }

    pub fn submit(mut self) -> Result<wgpu::SubmissionIndex> {
        if self.receipt.is_some() {
            // Only a copy can bring the count to the host.
            self.copier();
        }
        let submission = self.context.submit(self.finish())?;
        // A failure shows when the buffer is read.
        self.readbacks.iter().for_each(|it| it.map_async(wgpu::MapMode::Read, .., drop));
        self.receipt.into_iter().for_each(|it| it.check_when_done(&self.context.fault));
        Ok(submission)
    }

    pub fn run(self) -> Result<()> {
        let context = self.context;
        context.wait_for(self.submit()?)
    }

    /// Runs everything, and gives the first words of a buffer that it has filled.
    pub fn download<T: Pod>(mut self, readback: &ReadbackBuffer, words: usize) -> Result<Vec<T>> {
        let context = self.context;
        self.map_when_done(readback);
        self.run()?;
        context.read(readback, |all| bytemuck::cast_slice(&all[..words]).to_vec())
    }

    /// Runs what was held back, on an idle device.
    pub fn time(mut self) -> Result<Duration> {
        self.flush()?;
        self.context.wait()?;
        let (start, mut last) = (Instant::now(), None);
        for commands in self.held.into_iter().flatten() {
            last = Some(self.context.submit(commands)?);
        }
        last.map_or(Ok(()), |last| self.context.wait_for(last))?;
        Ok(start.elapsed())
    }

    /// Each submission leaves the GPU idle for a moment, so a host that is well ahead makes few.
    fn is_due(&self) -> bool {
        let ([all, submitted], is_quick) = (self.counts, self.context.dispatcher.bypasses_wgpu());
        all - submitted >= SUBMISSION_DISPATCHES.max(if is_quick { 4 * submitted } else { 0 })
    }

    fn encode_dispatches(&mut self) {
        if let Some(common) = self.dispatches.first().map(|it| it.common.clone()) {
            self.dispatches.extend(self.receipt.as_mut().map(|it| it.count(common)));
            let mut encoder = self.context.device.create_command_encoder(&Default::default());
            self.context.dispatcher.encode(&mut encoder, take(&mut self.dispatches));
            self.encoded.push(encoder.finish());
        }
    }

    fn encode_copies(&mut self) {
        if let Some(mut copies) = self.copies.take() {
            self.receipt.iter_mut().for_each(|it| it.read(&self.context.device, &mut copies));
            self.encoded.push(copies.finish());
        }
    }

    fn copier(&mut self) -> &mut wgpu::CommandEncoder {
        self.encode_dispatches();
        let device = &self.context.device;
        self.copies.get_or_insert_with(|| device.create_command_encoder(&Default::default()))
    }

    fn finish(&mut self) -> Vec<wgpu::CommandBuffer> {
        self.encode_dispatches();
        self.encode_copies();
        (self.operations, self.counts[1]) = (0.0, self.counts[0]);
        take(&mut self.encoded)
    }

    fn flush(&mut self) -> Result<()> {
        match (self.finish(), &mut self.held) {
            (commands, _) if commands.is_empty() => {}
            (commands, Some(held)) => held.push(commands),
            (commands, None) => _ = self.context.submit(commands)?,
        }
        Ok(())
    }
}
