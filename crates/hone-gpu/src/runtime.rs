//! Any GPU back end as a [`Device`], and as a [`Part`] of a split.

use std::collections::VecDeque;
use std::mem::replace;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use hone_graph::DeviceError::InvalidStep;
use hone_graph::{
    CacheFormat, Device, Entry, Graph, Op, PageId, Part, PendingSnapshot, SAMPLED_TOKEN,
    SharedPart, Slot, Snapshot, Step, StepOutput, Value, Workload,
};
use hone_tune::Kernel;

use crate::Result;
use crate::backend::Backend;
use crate::ngrams::Ngrams;
use crate::page_order::PageOrder;
use crate::pending_drafts::PendingDrafts;
use crate::shape::Shape;

/// A model on a GPU.
pub struct Runtime<B: Backend> {
    /// It may wait for running steps when it is dropped, so it comes before them.
    pub backend: B,
    pub(crate) drafts: PendingDrafts,
    pub(crate) trial: Trial,
    begun: Option<(Step, Shape<B::Geometry>)>,
    /// That step's embedded rows, each run by its first. The back end sees token 0 there.
    embedded: Vec<(usize, Vec<f32>)>,
    ngrams: Ngrams,
    running: VecDeque<(Step, B::PendingStep)>,
    page_order: Option<PageOrder>,
}

/// What the tuner is timing.
#[derive(Default)]
pub(crate) struct Trial {
    /// Set by a profile, in place of the tuner's usual three.
    pub only: Option<Workload>,
    /// Every kernel, with the first workload and entry that runs it.
    pub kernels: OnceLock<Vec<(Kernel, Workload, Entry)>>,
    /// The workload whose context is on the GPU.
    pub workload: Option<Workload>,
    /// The kernel whose inputs are there.
    pub fed: Option<usize>,
}

impl<B: Backend> Runtime<B> {
    pub fn load(gpu: B::Gpu, graph: Graph, format: CacheFormat) -> Result<Self> {
        let (drafts, trial, begun, embedded, ngrams, running) = Default::default();
        Ok(Self {
            backend: B::load(gpu, graph, format)?,
            drafts,
            trial,
            begun,
            embedded,
            ngrams,
            running,
            page_order: None,
        })
    }

    /// Frees what the tuner holds, and compiles what would otherwise stall the first steps.
    pub fn compile_ahead(&mut self) -> Result<()> {
        self.end_trial();
        self.backend.precompile()
    }

    /// Gives a trial's memory back.
    pub(crate) fn end_trial(&mut self) {
        self.trial.fed = None;
        if let Some(workload) = self.trial.workload.take() {
            self.release_pages(&Vec::from_iter(0..workload.pages()));
            (0..workload.sequences).for_each(|slot| self.release_slot(slot));
        }
    }

    /// Launches as far as the last of `ops` that takes the embedded rows, and returns the others.
    fn write_embedded(&mut self, mut ops: Range<usize>) -> Result<Range<usize>> {
        for at in if self.embedded.is_empty() { 0..0 } else { ops.clone() } {
            if let Op::Embed { takes_embeddings: true, output, .. } = self.graph().all_ops()[at] {
                self.backend.launch(self.shape()?, replace(&mut ops.start, at + 1)..at + 1)?;
                let model = self.backend.model();
                let (start, pitch) =
                    (model.address(output), output.width * model.activations.float_size);
                self.embedded
                    .iter()
                    .try_for_each(|(row, it)| self.backend.write(start + row * pitch, it))?;
            }
        }
        Ok(ops)
    }

    /// Launches as far as the last of `ops` that the host has a share in, and returns the others.
    fn write_from_host(&mut self, mut ops: Range<usize>) -> Result<Range<usize>> {
        let is_ngrams = |&at: &usize| matches!(self.graph().all_ops()[at], Op::EmbedNgrams { .. });
        if let Some(at) = ops.clone().find(is_ngrams)
            && let Op::EmbedNgrams { table, output } = self.graph().all_ops()[at].clone()
        {
            let before = self.write_embedded(replace(&mut ops.start, at + 1)..at)?;
            let (step, shape) = self.begun.as_ref().ok_or(InvalidStep("none was begun"))?;
            self.backend.launch(*shape, before)?;
            self.ngrams.write(&mut self.backend, step, (&table, output))?;
        }
        self.write_embedded(ops)
    }

    /// The begun step's ops before and from its output head. A plan that starts there takes every
    /// row for an output, so a step with other rows is all in the second part.
    fn split_at_head(&self) -> Result<[Range<usize>; 2]> {
        let shape = self.shape()?;
        let ops = self.graph().entry(shape.entry);
        let is_head = |&at: &usize| matches!(self.graph().all_ops()[at], Op::Logits { .. });
        let head = ops.clone().rfind(is_head).filter(|_| shape.outputs == shape.rows);
        let head = head.unwrap_or(ops.start);
        Ok([ops.start..head, head..ops.end])
    }

    fn shape(&self) -> Result<Shape<B::Geometry>> {
        self.begun.as_ref().map(|(_, shape)| *shape).ok_or(InvalidStep("none was begun"))
    }
}

fn take_embedded(step: &mut Step, width: usize) -> Vec<(usize, Vec<f32>)> {
    let (mut runs, mut first_row) = (Vec::new(), 0);
    for span in &mut step.spans {
        let rows: Vec<usize> = span.embedded_rows().collect();
        for run in rows.chunk_by(|a, b| a + 1 == *b) {
            let rest = span.embeddings.split_off(run.len() * width);
            runs.push((first_row + run[0], replace(&mut span.embeddings, rest)));
            span.tokens[run[0]..][..run.len()].fill(0);
        }
        first_row += span.tokens.len();
    }
    runs
}

impl<B: Backend> Part for Runtime<B> {
    fn graph(&self) -> &Graph {
        &self.backend.model().graph
    }

    fn begin(&mut self, mut step: Step) -> Result<()> {
        self.end_trial();
        self.begun = None;
        step.check(self.graph(), self.max_rows()).map_err(InvalidStep)?;
        self.drafts.check(self.graph(), &step)?;
        self.ngrams.begin(&step);
        self.embedded = take_embedded(&mut step, self.graph().embedding_width());
        let shape = self.backend.begin(&step, &self.drafts)?;
        self.begun = Some((step, shape));
        Ok(())
    }

    fn keep(&mut self, most: usize, streams: bool) -> Result<usize> {
        self.backend.cache_weights(self.shape()?, most, streams)
    }

    fn leave_misses_to(&mut self, host: SharedPart) {
        self.backend.leave_misses_to(host);
    }

    fn advance(&mut self, ops: Range<usize>) -> Result<()> {
        let ops = self.write_from_host(ops)?;
        self.backend.launch(self.shape()?, ops)
    }

    fn read(&mut self, value: Value, rows: usize) -> Result<Vec<f32>> {
        self.backend.read(self.backend.model().address(value), rows * value.width)
    }

    fn write(&mut self, value: Value, floats: &[f32]) -> Result<()> {
        self.backend.write(self.backend.model().address(value), floats)
    }

    fn finish(&mut self, ops: Range<usize>) -> Result<()> {
        let ops = self.write_from_host(ops)?;
        let (step, shape) = self.begun.take().ok_or(InvalidStep("none was begun"))?;
        let pending = self.backend.finish(&step, shape, ops)?;
        self.drafts.advance(&step);
        self.ngrams.finish();
        self.running.push_back((step, pending));
        Ok(())
    }
}

impl<B: Backend> Device for Runtime<B> {
    fn max_rows(&self) -> usize {
        self.backend.model().max_rows
    }

    fn precise_rows(&self) -> usize {
        self.backend.precise_rows()
    }

    fn is_asynchronous(&self) -> bool {
        true
    }

    fn submit(&mut self, step: Step) -> Result<()> {
        self.submit_alone(step)
    }

    fn takes_late_masks(&self) -> bool {
        true
    }

    fn submit_before_masks(&mut self, mut step: Step) -> Result<()> {
        // It only makes room in the tables.
        let blank: Arc<[u32]> = vec![0; self.graph().vocabulary().div_ceil(32)].into();
        let late = step.spans.iter_mut().filter(|it| it.tokens.first() == Some(&SAMPLED_TOKEN));
        for sampling in late.flat_map(|it| &mut it.outputs).flat_map(|it| &mut it.sampling) {
            sampling.mask = Some(blank.clone());
        }
        self.begin(step)?;
        let [body, _] = self.split_at_head()?;
        self.advance(body)
    }

    fn send_masks(&mut self, masks: &[Option<Arc<[u32]>>]) -> Result<()> {
        let [_, rest] = self.split_at_head()?;
        self.backend.replace_masks(masks)?;
        self.finish(rest)
    }

    fn collect(&mut self) -> Result<StepOutput> {
        self.collect_promptly()?.wait()
    }

    fn collect_promptly(&mut self) -> Result<StepOutput<PendingSnapshot>> {
        let (step, pending) = self.running.pop_front().ok_or(InvalidStep("none was submitted"))?;
        self.ngrams.complete(self.backend.wait(&step, pending))
    }

    fn restore(&mut self, slot: Slot, len: usize, snapshot: &Snapshot) -> Result<()> {
        self.end_trial();
        if snapshot.0.len() != self.graph().state_len() {
            return Err(InvalidStep("the snapshot is of another model"));
        }
        self.backend.restore(slot, len, snapshot)?;
        self.drafts.0.insert(slot, 0);
        if self.graph().ngram_table().is_some() {
            self.ngrams.histories.restore(slot, snapshot);
        }
        Ok(())
    }

    fn read_page(&mut self, page: PageId, to: &mut Vec<u8>) -> Result<()> {
        let order =
            self.page_order.get_or_insert_with(|| PageOrder::new(self.backend.page_words()));
        self.backend.read_page(page, &mut order.native)?;
        order.append_portable(to);
        Ok(())
    }

    fn write_page(&mut self, page: PageId, portable: &[u8]) -> Result<()> {
        self.end_trial();
        if portable.len() != self.graph().page_bytes(self.backend.model().format) {
            return Err(InvalidStep("the page is of another model or cache format"));
        }
        let order =
            self.page_order.get_or_insert_with(|| PageOrder::new(self.backend.page_words()));
        order.set_portable(portable);
        self.backend.write_page(page, &order.native)
    }

    fn copy_page(&mut self, from: PageId, to: PageId) -> Result<()> {
        self.end_trial();
        self.backend.copy_page(from, to..to + 1)
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.backend.release_pages(pages);
    }

    fn release_slot(&mut self, slot: Slot) {
        self.drafts.0.remove(&slot);
        self.ngrams.histories.release(slot);
        self.backend.release_slot(slot);
    }

    fn is_short_of_memory(&mut self) -> bool {
        self.backend.is_short_of_memory()
    }

    fn drop_cached_weights(&mut self) -> Result<bool> {
        self.backend.drop_cached_weights()
    }
}
