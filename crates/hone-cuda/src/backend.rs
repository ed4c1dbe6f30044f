//! Running steps on the GPU.

use std::mem::{replace, take};
use std::ops::Range;
use std::sync::Arc;

use hone_gpu::{Address, Backend, GivenUp, PendingDrafts, Result, launches};
use hone_graph::{
    CacheFormat, DeviceError, Graph, LEAST_FREE_BYTES, Op, PAGE_TOKENS, PageId, PendingSnapshot,
    SharedPart, Slot, Snapshot, Span, Step, StepOutput,
};

use crate::device::{CudaDevice, SlotMemory};
use crate::driver::Buffer;
use crate::gpu::Gpu;
use crate::hosted_experts::HostedExperts;
use crate::model::Model;
use crate::pages::runs;
use crate::pending_step::PendingStep;
use crate::plan::MAX_BATCH;
use crate::recurrent_layout::pending_len;
use crate::shape::{Geometry, Shape, shape_of};
use crate::tables::{self, SlotAddresses, StepAddresses};

/// Larger steps run for so long that launching their kernels one by one costs nothing.
const MAX_CAPTURED_ROWS: usize = 32;
/// A few layers.
const EARLY_OPS: usize = 20;

impl CudaDevice {
    fn slot(&mut self, slot: Slot) -> Result<&mut SlotMemory> {
        if !self.slots.contains_key(&slot) {
            let len = self.model.recurrent_bytes() + 4;
            let state = Buffer::new(&self.context, "another sequence", len)?;
            self.stream.clear(state.address, state.len)?;
            self.slots.insert(slot, SlotMemory { state, pending: None });
        }
        Ok(self.slots.get_mut(&slot).expect("it has just been added"))
    }

    fn slot_addresses(&mut self, span: &Span) -> Result<SlotAddresses> {
        let (context, state_bytes) = (self.context.clone(), self.model.recurrent_bytes());
        let pending_bytes = 4 * self.model.graph.states().map(pending_len).sum::<usize>();
        let SlotMemory { state, pending } = self.slot(span.slot)?;
        if span.drafts > 0 && pending.is_none() {
            *pending = Some(Buffer::new(&context, "drafting", pending_bytes)?);
        }
        let (state, pending) = (state.address, pending.as_ref().map_or(0, |it| it.address));
        Ok(SlotAddresses { state, pending, sampled: state + state_bytes })
    }

    /// Gives memory to the pages of both kinds. Returns the step as sliding layers see it.
    fn commit_pages(&mut self, step: &Step) -> Result<Option<Step>> {
        let pages = step.spans.iter().flat_map(|it| &it.pages[..it.end().div_ceil(PAGE_TOKENS)]);
        let sliding = self.pages.commit(pages.copied()).and_then(|()| self.windows.begin(step));
        sliding.inspect_err(|_| self.windows.abandon(step))
    }

    fn page_address(&mut self, page: PageId) -> Result<Address> {
        self.reclaiming(|it| it.pages.commit([page].into_iter()))?;
        Ok(self.pages.address(page))
    }

    fn launch_resident(&mut self, shape: Shape, mut ops: Range<usize>) -> Result<()> {
        if let Some(later) = self.early_cut(shape, ops.clone()) {
            let first = replace(&mut ops.start, later)..later;
            self.launch_runs(shape, first.clone(), &[first])?;
        }
        self.launch_runs(shape, ops.clone(), &[ops])
    }

    /// Planning a large step takes milliseconds, so its first layers run while the others are
    /// planned. No projection shares a launch with the op before it.
    fn early_cut(&self, shape: Shape, ops: Range<usize>) -> Option<usize> {
        if shape.rows <= MAX_CAPTURED_ROWS {
            return None;
        }
        let (all, least) = (self.model.graph.all_ops(), ops.start + EARLY_OPS);
        let mut on_all_rows = ops.take_while(|&at| !matches!(all[at], Op::KeepOutputRows { .. }));
        on_all_rows.find(|&at| at >= least && matches!(all[at], Op::Project { .. }))
    }

    /// As one CUDA graph that is known by `key`, if the step is small.
    pub(crate) fn launch_runs(
        &mut self,
        shape: Shape,
        key: Range<usize>,
        runs: &[Range<usize>],
    ) -> Result<()> {
        if let Some(graph) = self.graphs.get(&shape, &key) {
            return self.stream.replay(graph);
        }
        let plan =
            |model: &Model| runs.iter().flat_map(|it| model.plan(shape, it.clone())).collect();
        let stages = self.compile_plan(&plan)?;
        self.margin.is_current &= stages.is_empty();
        if self.model.features.graphs && shape.rows <= MAX_CAPTURED_ROWS && !stages.is_empty() {
            match self.stream.capture(|| self.kernels.run(&self.stream, launches(&stages))) {
                Ok(graph) => return self.stream.replay(self.graphs.insert(shape, key, graph)),
                // Nothing has run, so the step can still go launch by launch.
                Err(error) => {
                    self.model.features.graphs = false;
                    self.give_up("CUDA graphs", &error);
                }
            }
        }
        self.kernels.run(&self.stream, launches(&stages))
    }

    /// Adds the windows to the snapshots of a step that has just been queued.
    fn save_windows(&self, step: &Step, snapshots: &[Buffer]) -> Result<()> {
        let (start, end) = (self.model.recurrent_bytes(), self.model.snapshot_bytes());
        let mut snapshots = step.snapshots().zip(snapshots).filter(|_| start < end);
        snapshots.try_for_each(|((slot, len), snapshot)| {
            let windows = snapshot.address + start;
            self.stream.clear(windows, end - start)?;
            self.kernels.run(&self.stream, &self.windows.saving(slot, len, windows))
        })
    }
}

impl Backend for CudaDevice {
    type Gpu = Gpu;
    type Geometry = Geometry;
    type PendingStep = PendingStep;

    fn load(gpu: Gpu, graph: Graph, format: CacheFormat) -> Result<Self> {
        Self::new(gpu, graph, format)
    }

    fn model(&self) -> &hone_gpu::Model {
        &self.model
    }

    fn precompile(&mut self) -> Result<()> {
        self.stream.wait()?;
        self.graphs.clear();
        self.kernels.unload_candidates();
        self.context.shrink_stacks()?;
        self.compile_plan(&Model::usual_stages).map(drop)
    }

    fn given_up(&self) -> Vec<GivenUp> {
        let overlap = self.kernels.refused_overlap.get();
        let overlap = overlap.map(|why| GivenUp::new("overlapping launches", why));
        self.given_up.iter().cloned().chain(overlap).collect()
    }

    /// A new slot's state is cleared, so the kernels need not know which are new.
    fn begin(&mut self, step: &Step, _: &PendingDrafts) -> Result<Shape> {
        if let Some(unfinished) = self.begun.take() {
            // Its tables may still be on their way.
            self.stream.wait()?;
            self.idle.push(unfinished);
        }
        self.reset_experts();
        let splits = self.model.split_attention(step);
        let shape = shape_of(step, &splits);
        if shape.replayed_rows > self.model.max_rows {
            return Err(DeviceError::InvalidStep("too many drafts are accepted"));
        }
        self.reclaiming(|it| it.fit_scratch(shape.rows.max(shape.replayed_rows)))?;
        let slots = step.spans.iter().map(|span| self.reclaiming(|it| it.slot_addresses(span)));
        let slots = &slots.collect::<Result<Vec<_>>>()?;
        let sliding = self.reclaiming(|it| it.commit_pages(step))?;

        let mut pending = self.idle.pop().map_or_else(|| PendingStep::new(&self.context), Ok)?;
        self.reclaiming(|it| pending.reserve(&it.model, step, &mut it.downloads))?;
        let snapshots = &Vec::from_iter(pending.snapshots.iter().map(|buffer| buffer.address));
        let write = |it: &mut Self| {
            let windows = sliding.as_ref().map(|step| (step, it.windows.pages()));
            let addresses = StepAddresses { pages: &it.pages, windows, slots, snapshots };
            tables::write(&mut it.tables, step, &shape, &splits, &addresses);
            4 * it.tables.words.len()
        };
        let len = write(self);
        if len > self.table_buffer.len {
            self.stream.wait()?;
            let len = len.next_power_of_two();
            self.table_buffer = self.reclaiming(|it| Buffer::new(&it.context, "a step", len))?;
            [self.model.tables, self.tables.base] = [self.table_buffer.address; 2];
            self.graphs.clear();
            write(self);
        }
        self.begun.insert(pending).send_tables(
            &self.tables.words,
            self.tables.base,
            (&self.stream, &self.kernels),
        )?;
        Ok(shape)
    }

    fn launch(&mut self, shape: Shape, mut ops: Range<usize>) -> Result<()> {
        if self.experts.as_mut().is_some_and(|it| it.defer(&ops)) {
            return Ok(());
        }
        if !self.model.graph.streamed().contains(&ops.start) {
            return self.launch_resident(shape, ops);
        }
        let end = ops.end;
        ops.try_for_each(|op| {
            self.weight_streamer.fetch(&self.model, op, (&self.stream, &self.kernels))?;
            let group = op..self.model.graph.group(op).end.min(end);
            self.stream_experts(group.clone())?;
            self.launch_resident(shape, group)
        })
    }

    fn replace_masks(&mut self, masks: &[Option<Arc<[u32]>>]) -> Result<()> {
        let changed = self.tables.replace_masks(masks)?;
        let to = self.tables.base + 4 * changed.start;
        let pending = self.begun.as_mut().expect("a step was begun");
        pending.send_masks(&self.tables.words[changed], to, (&self.stream, &self.kernels))
    }

    fn finish(&mut self, step: &Step, shape: Shape, ops: Range<usize>) -> Result<PendingStep> {
        match self.experts.as_mut().is_some_and(|it| it.defer(&ops)) {
            true => self.launch_deferred()?,
            false => self.launch_resident(shape, ops)?,
        }
        let mut pending = self.begun.take().expect("a step was begun");
        self.save_windows(step, &pending.snapshots)?;
        self.windows.finish(step);
        pending.start_readback(&self.model, step, (&self.stream, &self.kernels))?;
        pending.ticket = self.finish_experts(shape)?;
        self.running_prefills += usize::from(shape.rows > MAX_CAPTURED_ROWS);
        Ok(pending)
    }

    fn wait(
        &mut self,
        step: &Step,
        mut pending: PendingStep,
    ) -> Result<StepOutput<PendingSnapshot>> {
        self.running_prefills -= usize::from(step.rows() > MAX_CAPTURED_ROWS);
        let (rows, values) = pending.wait(&self.model, step)?;
        pending.ticket = None;
        self.experts.iter().try_for_each(HostedExperts::check)?;
        let snapshots = self.downloads.start(take(&mut pending.snapshots), &self.copier);
        self.free_unused();
        self.idle.push(pending);
        Ok(StepOutput { rows, snapshots, values })
    }

    fn cache_weights(&mut self, shape: Shape, most_ops: usize, streams: bool) -> Result<usize> {
        self.fill_weight_cache(shape, most_ops, streams)
    }

    fn leave_misses_to(&mut self, host: SharedPart) {
        self.experts.iter_mut().for_each(|it| it.host = Some(host.clone()));
    }

    fn precise_rows(&self) -> usize {
        if self.model.features.integer_gemm { MAX_BATCH } else { usize::MAX }
    }

    fn is_short_of_memory(&mut self) -> bool {
        self.is_gpu_full = false;
        // No step may come to free the last snapshots' memory.
        self.free_unused();
        self.context.driver_free_memory().is_ok_and(|free| free < LEAST_FREE_BYTES)
    }

    fn drop_cached_weights(&mut self) -> Result<bool> {
        self.evict_cached_weights()
    }

    fn read(&mut self, from: Address, len: usize) -> Result<Vec<f32>> {
        self.launch_deferred()?;
        let mut floats = vec![0.0; len];
        self.stream.download(bytemuck::cast_slice_mut(&mut floats), from)?;
        Ok(floats)
    }

    fn write(&mut self, to: Address, floats: &[f32]) -> Result<()> {
        self.launch_deferred()?;
        self.stream.upload(to, bytemuck::cast_slice(floats))
    }

    fn restore(&mut self, slot: Slot, len: usize, Snapshot(floats): &Snapshot) -> Result<()> {
        let state = self.reclaiming(|it| Ok(it.slot(slot)?.state.address))?;
        let (recurrent, windows) =
            bytemuck::cast_slice(floats).split_at(self.model.recurrent_bytes());
        // A fresh state is still to be cleared, and an old one may be in use.
        self.stream.wait()?;
        self.copier.upload(state, recurrent)?;
        if windows.is_empty() {
            return Ok(());
        }
        let staged = self.reclaiming(|it| Buffer::new(&it.context, "a snapshot", windows.len()))?;
        self.copier.upload(staged.address, windows)?;
        let copies = self.reclaiming(|it| it.windows.restoring(slot, len, staged.address))?;
        self.kernels.run(&self.stream, &copies)?;
        self.stream.wait()
    }

    fn release_slot(&mut self, slot: Slot) {
        self.windows.release(slot);
        if let Some(SlotMemory { state, pending }) = self.slots.remove(&slot) {
            self.retired.extend(pending.into_iter().chain([state]));
            self.free_unused();
        }
    }

    fn page_words(&self) -> impl Iterator<Item = usize> {
        runs(&self.model.graph, self.model.format).flat_map(|run| run.start / 4..run.end / 4)
    }

    fn read_page(&mut self, page: PageId, to: &mut [u8]) -> Result<()> {
        let address = self.page_address(page)?;
        self.stream.wait()?;
        self.copier.download(to, address)
    }

    fn write_page(&mut self, page: PageId, bytes: &[u8]) -> Result<()> {
        let address = self.page_address(page)?;
        // A new slab is still to be cleared.
        self.stream.wait()?;
        self.copier.upload(address, bytes)
    }

    fn copy_page(&mut self, from: PageId, mut to: Range<PageId>) -> Result<()> {
        self.reclaiming(|it| it.pages.commit(to.clone().chain([from])))?;
        let (pages, from) = (&self.pages, self.pages.address(from));
        to.try_for_each(|to| self.stream.copy(pages.address(to), from, pages.page_bytes))
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.pages.release(pages);
    }
}
