//! Loading a model onto the GPU, and running steps on it.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use hone_graph::split::Part;
use hone_graph::{
    CacheFormat, Device, DeviceError, Graph, MAX_OUTPUTS, PageId, Slot, Snapshot, Step, StepOutput,
    Value,
};

use crate::context::{Buffer, Mailbox};
use crate::dispatcher::{Group, Handle};
use crate::flight::{Flight, wanted_rows};
use crate::launch::{Binding, Launch, PoolKind};
use crate::library::Program;
use crate::model::Model;
use crate::page::{all_places, layer_words};
use crate::plan::{SAMPLING_LAUNCHES, Stage};
use crate::recorder::Recorder;
use crate::sequences::{Sequences, raw_words};
use crate::shape::Shape;
use crate::tuning::Trial;
use crate::{Adapter, Result, tables};

const MAX_PROGRAMS: usize = 64;
const FIRST_TABLE_WORDS: usize = 1 << 14;

/// A model on a Vulkan or Metal device.
pub struct Gpu {
    pub(crate) adapter: Adapter,
    pub(crate) model: Model,
    pub(crate) sequences: Sequences,
    pub(crate) programs: HashMap<Shape, HashMap<Range<usize>, Program>>,
    pub(crate) trial: Trial,
    pub(crate) scratch: Buffer,
    tables: Buffer,
    /// The tables as the host last wrote them.
    table_words: Vec<u32>,
    common: Handle,
    shards: Vec<(Buffer, [Handle; 2])>,
    begun: Option<(Step, Shape)>,
    running: VecDeque<Flight>,
    /// For the results of later steps.
    spare: Vec<Mailbox>,
    /// For the next snapshot, since drivers are slow to pin so much memory.
    spare_snapshot: Option<Mailbox>,
}

impl Gpu {
    pub fn load(adapter: Adapter, graph: Graph, format: CacheFormat) -> Result<Self> {
        let context = &adapter.context;
        let model = Model::new(graph, format, adapter.chip, context.free_memory())?;
        context.ensure_room("the model", model.bytes())?;
        let scratch = context.buffer("the model", model.scratch_words)?;
        let tables = context.buffer("the model", FIRST_TABLE_WORDS)?;
        for (&weight, &at) in &model.scratch.vectors {
            context.write(&scratch, at, bytemuck::cast_slice(&model.graph[weight].to_f32()));
        }
        let bound = |shard: Buffer| {
            let bind = |writable| context.bind(Group::Weights { writable }, &[&shard, &shard]);
            let groups = [bind(false)?, bind(true)?];
            Ok((shard, groups))
        };
        let shards = model.weights.upload(&model.graph, context)?;
        Ok(Self {
            shards: shards.into_iter().map(bound).collect::<Result<_>>()?,
            common: context.bind(Group::Common, &[&tables, &scratch, &scratch])?,
            sequences: Sequences::new(&adapter, &model),
            programs: HashMap::new(),
            trial: Trial::default(),
            table_words: Vec::new(),
            begun: None,
            running: VecDeque::new(),
            spare: Vec::new(),
            spare_snapshot: None,
            adapter,
            model,
            scratch,
            tables,
        })
    }

    /// Compiles side by side what steps would otherwise compile when they first need it.
    pub fn compile_ahead(&mut self) -> Result<()> {
        self.end_trial();
        self.adapter.library.prepare(self.model.usual_variants().iter());
        let entry = |shape: Shape| self.model.graph.entry_for(shape.takes_draft_entry);
        self.model.usual_shapes().try_for_each(|it| self.compile(it, entry(it)).map(drop))
    }

    /// Finds memory for everything that the step names, and sends its tables.
    pub(crate) fn stage(&mut self, step: &Step) -> Result<Shape> {
        let context = &self.adapter.context;
        context.health()?;
        step.check(&self.model.graph, self.model.max_rows).map_err(DeviceError::InvalidStep)?;
        self.sequences.commit(&self.model.graph, step)?;
        let shape = Shape::of(step, self.sequences.shards());
        tables::write(&mut self.table_words, &self.model, &self.sequences, step, &shape);
        if 4 * self.table_words.len() as u64 > self.tables.size() {
            self.tables = context.buffer("a step", self.table_words.len().next_power_of_two())?;
            self.common =
                context.bind(Group::Common, &[&self.tables, &self.scratch, &self.scratch])?;
        }
        context.write(&self.tables, 0, &self.table_words);
        Ok(shape)
    }

    /// Without the variants that the driver has refused so far.
    pub(crate) fn plan(&self, shape: Shape, ops: Range<usize>) -> Vec<Stage> {
        let plan = self.model.plan_ops(shape, ops, &|it| self.adapter.library.has_refused(it));
        assert!(plan.scratch_words <= self.model.scratch_words, "{shape:?} exceeds the largest");
        plan.stages
    }

    pub(crate) fn compile(&self, shape: Shape, ops: Range<usize>) -> Result<Program> {
        let (library, mut plans) = (&self.adapter.library, 0..self.model.chip.fallbacks().len());
        loop {
            let stages = self.plan(shape, ops.clone()).into_iter();
            match library.program(stages.flat_map(|stage| stage.launches).collect()) {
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
                Binding::Pool { pool: PoolKind::Windows, layer } => Some(windows.group(layer)),
                Binding::Pool { pool: PoolKind::States, layer } => Some(states.group(layer)),
            };
            recorder.dispatch(ready, &self.common, own)
        })
    }

    /// Makes sure that `programs` has these ops of the step that was begun, and returns its shape.
    fn prepare(&mut self, ops: &Range<usize>) -> Result<Shape> {
        let &(_, shape) = self.begun.as_ref().ok_or(DeviceError::InvalidStep("none was begun"))?;
        if self.programs.len() == MAX_PROGRAMS && !self.programs.contains_key(&shape) {
            self.programs.clear();
        }
        if self.programs.get(&shape).is_none_or(|known| !known.contains_key(ops)) {
            let program = self.compile(shape, ops.clone())?;
            self.programs.entry(shape).or_default().insert(ops.clone(), program);
        }
        Ok(shape)
    }

    fn mailbox(&mut self, words: usize) -> Result<Mailbox> {
        match self.spare.pop().filter(|spare| spare.words() >= words) {
            Some(spare) => Ok(spare),
            None => self.adapter.context.mailbox("a step's results", words),
        }
    }

    fn place(&self, value: Value) -> usize {
        self.model.scratch.buffers[self.model.graph.buffer(value)]
    }

    fn launch(
        &mut self,
        (step, shape): (Step, Shape),
        ops: Range<usize>,
        results: Mailbox,
    ) -> Result<Flight> {
        let (context, graph) = (&self.adapter.context, &self.model.graph);
        let mailbox = |(_, len)| {
            let words = raw_words(graph, len);
            let spare = self.spare_snapshot.take().filter(|spare| spare.words() >= words);
            spare.map_or_else(|| context.mailbox("a snapshot", words), Ok)
        };
        let snapshots = step.snapshots().map(mailbox).collect::<Result<Vec<_>>>()?;
        let (program, mut recorder) = (&self.programs[&shape][&ops], self.recorder());
        let (forward, sampling) =
            program.split_at(program.len() - SAMPLING_LAUNCHES * usize::from(shape.samples));
        self.record(&mut recorder, forward)?;
        let mut at = MAX_OUTPUTS;
        for (address, len) in wanted_rows(&self.model, &step).filter(|&(_, len)| len > 0) {
            recorder.copy((&self.scratch, address), (&results.0, at), len);
            at += len;
        }
        self.record(&mut recorder, sampling)?;
        recorder.copy((&self.scratch, self.model.scratch.chosen), (&results.0, 0), MAX_OUTPUTS);
        for (snapshot, mailbox) in step.snapshots().enumerate().zip(&snapshots) {
            self.sequences.copy_snapshot(graph, snapshot, &mut recorder, mailbox);
        }
        snapshots.iter().chain([&results]).for_each(|mailbox| recorder.deliver(mailbox));
        Ok(Flight { submission: recorder.submit()?, step, results, snapshots })
    }
}

impl Part for Gpu {
    fn graph(&self) -> &Graph {
        &self.model.graph
    }

    fn begin(&mut self, step: Step) -> Result<()> {
        self.end_trial();
        let shape = self.stage(&step)?;
        self.begun = Some((step, shape));
        Ok(())
    }

    fn advance(&mut self, ops: Range<usize>) -> Result<()> {
        let (shape, mut recorder) = (self.prepare(&ops)?, self.recorder());
        self.record(&mut recorder, &self.programs[&shape][&ops])?;
        recorder.submit().map(drop)
    }

    fn read(&mut self, value: Value, rows: usize) -> Result<Vec<f32>> {
        let len = rows * value.width;
        let (mailbox, mut recorder) = (self.mailbox(len)?, self.recorder());
        recorder.copy((&self.scratch, self.place(value)), (&mailbox.0, 0), len);
        recorder.deliver(&mailbox);
        recorder.run()?;
        let floats = |words: &[u32]| bytemuck::cast_slice(&words[..len]).to_vec();
        let floats = self.adapter.context.read(&mailbox, floats)?;
        self.spare.push(mailbox);
        Ok(floats)
    }

    fn write(&mut self, value: Value, floats: &[f32]) -> Result<()> {
        self.adapter.context.write(&self.scratch, self.place(value), bytemuck::cast_slice(floats));
        Ok(())
    }

    fn finish(&mut self, ops: Range<usize>) -> Result<()> {
        self.prepare(&ops)?;
        let begun = self.begun.take().expect("it has just been prepared");
        let wanted: usize = wanted_rows(&self.model, &begun.0).map(|(_, len)| len).sum();
        let results = self.mailbox(MAX_OUTPUTS + wanted)?;
        let flight = self.launch(begun, ops, results)?;
        self.sequences.advance(&flight.step);
        self.running.push_back(flight);
        Ok(())
    }
}

impl Device for Gpu {
    fn max_rows(&self) -> usize {
        self.model.max_rows
    }

    fn is_asynchronous(&self) -> bool {
        true
    }

    fn submit(&mut self, step: Step) -> Result<()> {
        self.submit_alone(step)
    }

    fn collect(&mut self) -> Result<StepOutput> {
        let flight =
            self.running.pop_front().ok_or(DeviceError::InvalidStep("none was submitted"))?;
        let output = flight.land(&self.adapter.context, &self.model)?;
        self.spare.push(flight.results);
        self.spare_snapshot = flight.snapshots.into_iter().next().or(self.spare_snapshot.take());
        Ok(output)
    }

    fn restore(&mut self, slot: Slot, len: usize, snapshot: &Snapshot) -> Result<()> {
        self.end_trial();
        self.sequences.restore(&self.adapter.context, &self.model.graph, (slot, len), snapshot)
    }

    fn read_page(&mut self, page: PageId) -> Result<Vec<u8>> {
        let (context, Model { graph, format, .. }) = (&self.adapter.context, &self.model);
        self.sequences.pages.commit([page].into_iter())?;
        let mailbox = context.mailbox("a page", graph.page_bytes(*format) / 4)?;
        let mut recorder = Recorder::for_copies(context);
        for (layer, (offset, cache)) in graph.cache_offsets(*format).enumerate() {
            let part = self.sequences.pages.part(layer, page);
            recorder.copy(part, (&mailbox.0, offset / 4), layer_words(cache, *format));
        }
        recorder.deliver(&mailbox);
        recorder.run()?;
        context.read(&mailbox, |words| {
            let mut bytes = Vec::with_capacity(4 * words.len());
            for (offset, cache) in graph.cache_offsets(*format) {
                all_places(cache, *format)
                    .for_each(|at| bytes.extend(words[offset / 4 + at].to_le_bytes()));
            }
            bytes
        })
    }

    fn write_page(&mut self, page: PageId, bytes: &[u8]) -> Result<()> {
        self.end_trial();
        let (context, Model { graph, format, .. }) = (&self.adapter.context, &self.model);
        if bytes.len() != graph.page_bytes(*format) {
            return Err(DeviceError::InvalidStep("the page is of another model or cache format"));
        }
        self.sequences.pages.commit([page].into_iter())?;
        for (layer, (offset, cache)) in graph.cache_offsets(*format).enumerate() {
            let (mut words, portable) =
                (vec![0; layer_words(cache, *format)], bytes[offset..].as_chunks().0);
            all_places(cache, *format)
                .enumerate()
                .for_each(|(from, to)| words[to] = u32::from_le_bytes(portable[from]));
            let (buffer, at) = self.sequences.pages.part(layer, page);
            context.write(buffer, at, &words);
        }
        context.submit(None).map(drop)
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.sequences.pages.release(pages.iter().copied());
        self.sequences.pages.trim();
    }

    fn release_slot(&mut self, slot: Slot) {
        self.sequences.release(slot);
    }
}
