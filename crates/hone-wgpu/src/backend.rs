//! Loading a model onto the GPU, and running steps on it.

use std::ops::Range;
use std::sync::Arc;

use hone_gpu::{Address, Backend, GivenUp, PendingDrafts, PlanCache, Result, Tables, readback};
use hone_graph::{
    CacheFormat, DeviceError, Graph, LEAST_FREE_BYTES, PageId, PendingSnapshot, Slot, Snapshot,
    Step, StepOutput,
};

use crate::adapter::Adapter;
use crate::chain;
use crate::context::{Buffer, ReadbackBuffer};
use crate::dispatcher::{Group, Handle};
use crate::kernel_cache::Program;
use crate::launch::{Binding, Launch, PoolKind};
use crate::model::Model;
use crate::page_layout::{all_places, layer_words};
use crate::plan::{SAMPLING_LAUNCHES, Stage};
use crate::recorder::Recorder;
use crate::sequences::{Sequences, StateKey};
use crate::shape::{Geometry, Shape, shape_of};
use crate::tables;

const FIRST_TABLE_WORDS: usize = 1 << 14;

/// A model on a Vulkan or Metal device.
pub type Wgpu = hone_gpu::Runtime<WgpuDevice>;

pub struct WgpuDevice {
    pub(crate) adapter: Adapter,
    pub(crate) model: Model,
    pub(crate) programs: PlanCache<Geometry, Program>,
    sequences: Sequences,
    scratch: Buffer,
    table_buffer: Buffer,
    tables: Tables,
    common: Handle,
    shards: Vec<(Buffer, [Handle; 2])>,
    /// For the results of later steps.
    spare: Vec<ReadbackBuffer>,
    /// For the next snapshot, since drivers are slow to pin so much memory.
    spare_snapshot: Option<ReadbackBuffer>,
}

pub struct PendingStep {
    results: ReadbackBuffer,
    snapshots: Vec<ReadbackBuffer>,
    submission: wgpu::SubmissionIndex,
}

impl WgpuDevice {
    /// Without the variants that the driver has refused so far.
    pub(crate) fn plan_stages(&self, shape: Shape, ops: Range<usize>) -> Vec<Stage> {
        let plan = self.model.plan(shape, ops, &|it| self.adapter.kernels.refusal(it).is_some());
        assert!(plan.scratch_words <= self.model.scratch_words, "{shape:?} exceeds the largest");
        plan.stages
    }

    fn compile_plan(&self, shape: Shape, ops: Range<usize>) -> Result<Program> {
        let (kernels, mut plans) = (&self.adapter.kernels, 0..self.model.chip.fallbacks().len());
        loop {
            let stages = self.plan_stages(shape, ops.clone()).into_iter();
            match kernels.program(stages.flat_map(|stage| stage.launches).collect()) {
                Err(_) if plans.next().is_some() => {}
                program => return program,
            }
        }
    }

    pub(crate) fn recorder(&self) -> Recorder<'_> {
        Recorder::new(&self.adapter.context, self.model.chip)
    }

    pub(crate) fn record(
        &self,
        recorder: &mut Recorder,
        launches: &[(Launch, Handle)],
    ) -> Result<()> {
        let Sequences { pages, windows, states, .. } = &self.sequences;
        launches.iter().try_for_each(|ready| {
            let own = match ready.0.binding {
                Binding::Nothing => None,
                Binding::Weights { shard } => {
                    Some(&self.shards[shard].1[usize::from(ready.0.variant.pins_loads())])
                }
                Binding::Pool { pool: PoolKind::Pages, layer } => Some(pages.group(layer)),
                Binding::Pool { pool: PoolKind::Windows, layer } => {
                    Some(windows.memory.group(layer))
                }
                Binding::Pool { pool: PoolKind::States, layer } => Some(states.group(layer)),
            };
            recorder.dispatch(ready, &self.common, own)
        })
    }

    /// Makes sure that `programs` has these ops.
    fn prepare(&mut self, shape: Shape, ops: &Range<usize>) -> Result<()> {
        if self.programs.get(&shape, ops).is_none() {
            self.programs.insert(shape, ops.clone(), self.compile_plan(shape, ops.clone())?);
        }
        Ok(())
    }

    fn readback(&mut self, words: usize) -> Result<ReadbackBuffer> {
        match self.spare.pop().filter(|spare| spare.words() >= words) {
            Some(spare) => Ok(spare),
            None => self.adapter.context.readback("a step's results", words),
        }
    }

    /// Each layer's number, with the start and length in words of its part of a page.
    fn page_parts(&self) -> impl Iterator<Item = (usize, (usize, usize))> {
        let (graph, format) = (&self.model.graph, self.model.format);
        graph
            .cache_offsets(format)
            .map(move |(at, it)| (at / 4, layer_words(it, format)))
            .enumerate()
    }

    fn copy_page_out(&self, page: PageId, target: &wgpu::Buffer) -> Recorder<'_> {
        let mut recorder = self.recorder();
        for (layer, (at, words)) in self.page_parts() {
            recorder.copy(self.sequences.pages.part(layer, page), (target, at), words);
        }
        recorder
    }
}

impl Backend for WgpuDevice {
    type Gpu = Adapter;
    type Geometry = Geometry;
    type PendingStep = PendingStep;

    fn load(adapter: Adapter, graph: Graph, format: CacheFormat) -> Result<Self> {
        let context = &adapter.context;
        let model = Model::fit(graph, format, adapter.chip, context.free_memory())?;
        context.ensure_free("the model", model.bytes())?;
        let scratch = context.buffer("the model", model.scratch_words)?;
        let table_buffer = context.buffer("the model", FIRST_TABLE_WORDS)?;
        context.write(&scratch, chain::STALLED, &[0_u32]);
        for (&weight, &at) in &model.vectors {
            let bias = model.graph.bias(weight).map(<[f32]>::to_vec);
            context.write(&scratch, at, &bias.unwrap_or_else(|| model.graph[weight].to_f32()));
        }
        let bound = |shard: Buffer| {
            let bind = |writable| context.bind(Group::Weights { writable }, &[&shard, &shard]);
            let groups = [bind(false)?, bind(true)?];
            Ok((shard, groups))
        };
        let shards = model.weights.upload(&model.graph, context)?;
        Ok(Self {
            shards: shards.into_iter().map(bound).collect::<Result<_>>()?,
            common: context.bind(Group::Common, &[&table_buffer, &scratch, &scratch])?,
            sequences: Sequences::new(&adapter, &model),
            programs: PlanCache::default(),
            tables: Tables::indexed(),
            spare: Vec::new(),
            spare_snapshot: None,
            adapter,
            model,
            scratch,
            table_buffer,
        })
    }

    fn model(&self) -> &hone_gpu::Model {
        &self.model
    }

    fn precompile(&mut self) -> Result<()> {
        self.adapter.kernels.prepare(self.model.usual_variants().iter());
        let entry = |shape: Shape| self.model.graph.entry(shape.entry);
        self.model.usual_shapes().try_for_each(|it| self.compile_plan(it, entry(it)).map(drop))
    }

    fn given_up(&self) -> Vec<GivenUp> {
        let refused = self.model.usual_variants().into_iter().filter_map(|variant| {
            let why = format!("it does not compile: {}", self.adapter.kernels.refusal(&variant)?);
            Some(GivenUp::new(format!("a variant of the kernel {}", variant.kernel), &why))
        });
        let mut all = Vec::from_iter(self.adapter.given_up.iter().cloned().chain(refused));
        all.dedup_by(|a, b| a.what == b.what);
        all
    }

    fn begin(&mut self, step: &Step, drafts: &PendingDrafts) -> Result<Shape> {
        let context = &self.adapter.context;
        context.health()?;
        self.sequences.commit(step)?;
        let shape = shape_of(&self.model.graph, step, self.sequences.shards());
        tables::write(&mut self.tables, &self.model, (&self.sequences, drafts), step, &shape);
        let (words, scratch) = (&self.tables.words, &self.scratch);
        if 4 * words.len() as u64 > self.table_buffer.size() {
            self.table_buffer = context.buffer("a step", words.len().next_power_of_two())?;
            self.common = context.bind(Group::Common, &[&self.table_buffer, scratch, scratch])?;
        }
        context.write(&self.table_buffer, 0, words);
        Ok(shape)
    }

    fn launch(&mut self, shape: Shape, ops: Range<usize>) -> Result<()> {
        self.prepare(shape, &ops)?;
        let mut recorder = self.recorder();
        self.record(&mut recorder, self.programs.get(&shape, &ops).expect("it is prepared"))?;
        recorder.submit().map(drop)
    }

    fn replace_masks(&mut self, masks: &[Option<Arc<[u32]>>]) -> Result<()> {
        let changed = self.tables.replace_masks(masks)?;
        self.adapter.context.write(&self.table_buffer, changed.start, &self.tables.words[changed]);
        Ok(())
    }

    fn finish(&mut self, step: &Step, shape: Shape, ops: Range<usize>) -> Result<PendingStep> {
        self.prepare(shape, &ops)?;
        let len = readback::len(&self.model, step);
        let results = self.readback(len + 1)?;
        let (context, graph) = (&self.adapter.context, &self.model.graph);
        let for_snapshot = |(_, len)| {
            let words = self.sequences.raw_words(graph, len);
            let spare = self.spare_snapshot.take().filter(|spare| spare.words() >= words);
            spare.map_or_else(|| context.readback("a snapshot", words), Ok)
        };
        let snapshots = step.snapshots().map(for_snapshot).collect::<Result<Vec<_>>>()?;
        let (program, mut recorder) =
            (self.programs.get(&shape, &ops).expect("it is prepared"), self.recorder());
        let (forward, sampling) =
            program.split_at(program.len() - SAMPLING_LAUNCHES * usize::from(shape.samples));
        let copy = |recorder: &mut Recorder, readback::Transfer { from, to, len }| {
            recorder.copy((&self.scratch, from), (&results.0, to), len);
        };
        self.record(&mut recorder, forward)?;
        readback::rows(&self.model, step).for_each(|row| copy(&mut recorder, row));
        self.record(&mut recorder, sampling)?;
        copy(&mut recorder, readback::tokens(&self.model));
        copy(&mut recorder, readback::Transfer { from: chain::STALLED, to: len, len: 1 });
        for (snapshot, buffer) in step.snapshots().enumerate().zip(&snapshots) {
            self.sequences.copy_snapshot(graph, snapshot, &mut recorder, buffer);
        }
        snapshots.iter().chain([&results]).for_each(|buffer| recorder.map_when_done(buffer));
        let submission = recorder.submit()?;
        self.sequences.states.release((0..snapshots.len()).map(StateKey::Snapshot));
        Ok(PendingStep { submission, results, snapshots })
    }

    fn wait(&mut self, step: &Step, pending: PendingStep) -> Result<StepOutput<PendingSnapshot>> {
        let (context, graph) = (&self.adapter.context, &self.model.graph);
        // While the step still runs, since a first write to so much memory is slow.
        let blank = |_| Snapshot(resident_zeros(graph.state_len()));
        let mut snapshots: Vec<_> = pending.snapshots.iter().map(blank).collect();
        context.wait_for(pending.submission)?;
        let parse = |words: &[u32]| match words[readback::len(&self.model, step)] {
            0 => Ok(readback::parse(&self.model, step, words)),
            _ => {
                Err(DeviceError::Failed("the GPU's kernels waited for one another in vain".into()))
            }
        };
        let (rows, values) = context.read(&pending.results, parse)??;
        let raw = step.snapshots().zip(&pending.snapshots);
        for (((_, len), buffer), snapshot) in raw.zip(&mut snapshots) {
            context.read(buffer, |raw| self.sequences.fill_snapshot(graph, len, raw, snapshot))?;
        }
        self.spare.push(pending.results);
        self.spare_snapshot = pending.snapshots.into_iter().next().or(self.spare_snapshot.take());
        Ok(StepOutput { rows, snapshots, values }.into())
    }

    fn is_short_of_memory(&mut self) -> bool {
        self.adapter.free_on_gpu().is_some_and(|free| free < LEAST_FREE_BYTES)
    }

    fn read(&mut self, from: Address, len: usize) -> Result<Vec<f32>> {
        let (buffer, mut recorder) = (self.readback(len)?, self.recorder());
        recorder.copy((&self.scratch, from), (&buffer.0, 0), len);
        let floats = recorder.download(&buffer, len)?;
        self.spare.push(buffer);
        Ok(floats)
    }

    fn write(&mut self, to: Address, floats: &[f32]) -> Result<()> {
        self.adapter.context.write(&self.scratch, to, floats);
        Ok(())
    }

    fn restore(&mut self, slot: Slot, len: usize, snapshot: &Snapshot) -> Result<()> {
        self.sequences.restore(&self.adapter.context, &self.model.graph, (slot, len), snapshot)
    }

    fn release_slot(&mut self, slot: Slot) {
        self.sequences.release(slot);
    }

    fn page_words(&self) -> impl Iterator<Item = usize> {
        let format = self.model.format;
        self.model.graph.cache_offsets(format).flat_map(move |(offset, cache)| {
            all_places(cache, format).map(move |word| offset / 4 + word)
        })
    }

    fn read_page(&mut self, page: PageId, to: &mut [u8]) -> Result<()> {
        self.sequences.pages.commit([page].into_iter())?;
        let context = &self.adapter.context;
        let buffer = context.readback("a page", to.len() / 4)?;
        let mut recorder = self.copy_page_out(page, &buffer.0);
        recorder.map_when_done(&buffer);
        recorder.run()?;
        context.read(&buffer, |words| to.copy_from_slice(&bytemuck::cast_slice(words)[..to.len()]))
    }

    fn write_page(&mut self, page: PageId, bytes: &[u8]) -> Result<()> {
        self.sequences.pages.commit([page].into_iter())?;
        for (layer, (at, words)) in self.page_parts() {
            let (buffer, to) = self.sequences.pages.part(layer, page);
            self.adapter.context.write(buffer, to, &bytes[4 * at..][..4 * words]);
        }
        self.recorder().submit().map(drop)
    }

    /// By way of another buffer, since wgpu cannot copy within one.
    fn copy_page(&mut self, from: PageId, to: Range<PageId>) -> Result<()> {
        self.sequences.pages.commit([from].into_iter().chain(to.clone()))?;
        let words = self.model.graph.page_bytes(self.model.format) / 4;
        let copy = self.adapter.context.buffer("a page", words)?;
        let (mut recorder, pages) = (self.copy_page_out(from, &copy), &self.sequences.pages);
        for (layer, (at, words)) in self.page_parts() {
            to.clone().for_each(|page| recorder.copy((&copy, at), pages.part(layer, page), words));
        }
        recorder.submit().map(drop)
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.sequences.pages.release(pages.iter().copied());
        self.sequences.pages.trim();
    }
}

fn resident_zeros(len: usize) -> Vec<f32> {
    const PAGE_FLOATS: usize = 1024;
    let mut zeros = vec![0.0; len];
    zeros.iter_mut().step_by(PAGE_FLOATS).for_each(|first| *first = std::hint::black_box(0.0));
    zeros
}
