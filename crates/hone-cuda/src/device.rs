//! All that a model holds on the GPU, and what it gives up when memory is short.

use std::collections::HashMap;
use std::sync::Arc;

use hone_gpu::{Arena, GivenUp, PlanCache, Result, Tables};
use hone_graph::{
    CacheFormat, DeviceError, Graph, PAGE_TOKENS, Slot, largest_step_within, part_scratch_limit,
    whole_scratch_limit,
};

use crate::copier::Copier;
use crate::driver::{Buffer, Context, CudaGraph, Reservation, Stream};
use crate::gpu::Gpu;
use crate::hosted_experts::HostedExperts;
use crate::kernel_cache::KernelCache;
use crate::memory_needs::{self, LEAST_ROWS, MAX_ROWS};
use crate::model::Model;
use crate::pages::Pages;
use crate::pending_step::{FIRST_TABLE_BYTES, PendingStep};
use crate::scratch::Scratch;
use crate::shape::Geometry;
use crate::sliding_window::Windows;
use crate::snapshot_downloads::SnapshotDownloads;
use crate::support::missing_kernel;
use crate::weight_streamer::WeightStreamer;
use crate::weights::Weights;

/// Scratch shrinks after this many small steps in a row, so that a reply of a few tokens does not
/// send matrices to and fro.
pub const STEPS_BEFORE_SHRINKING: usize = 4;
const MOST_RETIRED: usize = 16;

pub struct CudaDevice {
    pub(crate) context: Arc<Context>,
    pub(crate) stream: Arc<Stream>,
    pub(crate) copier: Arc<Copier>,
    pub(crate) downloads: SnapshotDownloads,
    pub(crate) kernels: KernelCache,
    pub(crate) model: Model,
    pub(crate) graphs: PlanCache<Geometry, CudaGraph>,
    pub(crate) pages: Pages,
    pub(crate) windows: Windows,
    /// These two end their copies when they are dropped, so they come before the memory.
    pub(crate) experts: Option<HostedExperts>,
    pub(crate) weight_streamer: WeightStreamer,
    _weights: Buffer,
    pub(crate) scratch: ScratchMemory,
    pub(crate) margin: Margin,
    pub(crate) table_buffer: Buffer,
    pub(crate) tables: Tables,
    pub(crate) slots: HashMap<Slot, SlotMemory>,
    pub(crate) begun: Option<PendingStep>,
    pub(crate) idle: Vec<PendingStep>,
    pub(crate) running_prefills: usize,
    pub(crate) given_up: Vec<GivenUp>,
    /// The driver had no room for the weight cache. It is asked again when the scratch changes
    /// and with each look for memory pressure, and not in every step.
    pub(crate) is_gpu_full: bool,
    /// Memory that is no longer needed. Freeing it waits for the GPU.
    pub(crate) retired: Vec<Buffer>,
}

pub struct SlotMemory {
    /// The recurrent state, then the last sampled token.
    pub state: Buffer,
    /// The recurrent layers' inputs for drafts.
    pub pending: Option<Buffer>,
}

#[derive(Default)]
pub struct ScratchMemory {
    buffer: Option<Buffer>,
    /// The most that a step may have just now.
    rows: usize,
    /// Counted only while matrices wait for memory.
    pub small_steps: usize,
}

/// The weight cache fills the cap for good, while the driver's own memory grows with kernels and
/// graphs.
#[derive(Default)]
pub struct Margin {
    pub reservation: Option<Reservation>,
    /// It never shrinks, or a matrix that just fits could come and go with every step.
    pub bytes: usize,
    /// Cleared by work that the driver may have taken memory for.
    pub is_current: bool,
}

impl CudaDevice {
    pub(crate) fn new(gpu: Gpu, graph: Graph, format: CacheFormat) -> Result<Self> {
        if let Some(what) = missing_kernel(&graph) {
            return Err(DeviceError::Failed(format!("CUDA has no kernels for {what}")));
        }
        let graph = graph.with_padded_heads().into_owned();
        let Gpu { context, compiler, chip, features, expert_limits } = gpu;
        let (weight_bytes, scratch) =
            (memory_needs::weight_bytes(&graph), memory_needs::scratch_bytes(&graph));
        let left = context.free_memory()?.saturating_sub(weight_bytes);
        let limit = if graph.is_part() {
            part_scratch_limit(context.cap)
        } else {
            whole_scratch_limit(left)
        };
        let step_size = largest_step_within(&scratch, limit);
        context.ensure_free("the model", weight_bytes + scratch[step_size])?;
        let memory = Buffer::new(&context, "the model", weight_bytes)?;
        let weights = Weights::lay_out(&graph, &mut Arena::of_bytes(memory.address));

        let table_buffer = Buffer::new(&context, "the model", FIRST_TABLE_BYTES)?;
        let base = hone_gpu::Model::new(graph, format, MAX_ROWS[step_size]);
        let (scratch, tables) = (Scratch::default(), table_buffer.address);
        let model = Model { base, chip, features, weights, scratch, tables };
        let mut kernels = KernelCache::new(context.clone(), compiler);
        kernels.overlaps &= features.overlap;
        kernels.prepare(model.launches_outside_steps().iter())?;
        model.weights.upload(&model.graph, &context, &kernels)?;
        let (graph, stream) = (&model.graph, Arc::new(Stream::new(&context)?));
        let pages = |page_bytes| Pages::new(&context, &stream, page_bytes);
        let page_bytes = graph.page_bytes(model.format);
        let (graphs, scratch, margin, slots, begun, idle, retired) = Default::default();
        let mut device = Self {
            experts: HostedExperts::new(&context, &model.weights.stacks, expert_limits)?,
            copier: Arc::new(Copier::new(&context, model.snapshot_bytes().max(page_bytes))?),
            downloads: SnapshotDownloads::default(),
            pages: pages(page_bytes),
            windows: Windows::new(pages(PAGE_TOKENS * graph.sliding_token_bytes()), graph),
            weight_streamer: WeightStreamer::new(&context, graph)?,
            _weights: memory,
            tables: Tables::at(tables),
            running_prefills: 0,
            given_up: Vec::new(),
            is_gpu_full: false,
            context,
            stream,
            kernels,
            model,
            graphs,
            scratch,
            margin,
            table_buffer,
            slots,
            begun,
            idle,
            retired,
        };
        device.fit_scratch(device.model.max_rows)?;
        device.find_pinned_experts();
        device.take_streaming_memory()?;
        Ok(device)
    }

    /// The bytes that are left for context.
    pub fn free_memory(&self) -> Result<usize> {
        self.context.free_memory()
    }

    /// Does `work`, and gives up what can be spared for as long as it lacks memory.
    pub(crate) fn reclaiming<T>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            let outcome = work(self);
            if !matches!(outcome, Err(DeviceError::OutOfMemory { .. })) {
                return outcome;
            }
            self.retired.extend(self.downloads.take_all());
            if !self.retired.is_empty() {
                self.free_retired();
            } else if !self.evict_cached_weights()? && self.margin.reservation.take().is_none() {
                return outcome;
            }
        }
    }

    /// Makes the scratch large enough for a step, and small once only small steps come.
    pub(crate) fn fit_scratch(&mut self, rows: usize) -> Result<()> {
        let held = &mut self.scratch;
        let is_oversized = held.rows > LEAST_ROWS && held.small_steps >= STEPS_BEFORE_SHRINKING;
        if rows <= held.rows && !(is_oversized && rows <= LEAST_ROWS) {
            return Ok(());
        }
        self.stream.wait()?;
        self.graphs.clear();
        (*held, self.is_gpu_full) = (ScratchMemory::default(), false);
        let rows = rows.next_power_of_two().min(self.model.max_rows).max(LEAST_ROWS);
        let buffer = Buffer::new(&self.context, "a step", Scratch::bytes(&self.model.graph, rows))?;
        self.model.lay_out_scratch(rows, buffer.address);
        (held.buffer, held.rows) = (Some(buffer), rows);
        self.stream.clear(self.model.scratch.counters, self.model.scratch.counter_bytes)
    }

    /// Waiting for a prefill would hold up tokens that are ready, and then leave the GPU idle.
    pub(crate) fn free_unused(&mut self) {
        self.retired.extend(self.downloads.take_surplus());
        if self.retired.len() > MOST_RETIRED || self.running_prefills == 0 {
            self.free_retired();
        }
    }

    fn free_retired(&mut self) {
        if !self.retired.is_empty() {
            // A running step may still use some. If this fails, so does the next step.
            let _ = self.stream.wait();
            self.retired.clear();
        }
    }
}

impl Drop for CudaDevice {
    fn drop(&mut self) {
        let _ = self.stream.wait();
        self.downloads.take_all();
    }
}
