//! Loading a model onto the card, and running steps on it.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use hone_graph::split::Part;
use hone_graph::{
    CacheFormat, Device, DeviceError, Graph, PAGE_TOKENS, PageId, Slot, Snapshot, Span, Step,
    StepOutput, Value,
};

use crate::driver::{Address, Buffer, Context, Recording, Result, Stream};
use crate::flight::{FIRST_TABLE_BYTES, Flight, snapshot_bytes};
use crate::lending::{Margin, ScratchMemory};
use crate::library::Library;
use crate::pages::{Pages, runs};
use crate::plan::{Model, Shape, launches, pending_len};
use crate::porters::Porters;
use crate::scratch::{Allotter, Scratch};
use crate::streamer::Streamer;
use crate::tables::{Home, Places, Tables, replayed_rows};
use crate::tuning::Trial;
use crate::weights::Weights;
use crate::windows::Windows;
use crate::{Card, needs};

/// Larger steps give each expert more rows. A smaller one is taken where memory is short.
pub const MAX_ROWS: [usize; 5] = [4096, 2048, 1024, 512, 256];
/// Larger steps run for so long that launching their kernels one by one costs nothing.
const MAX_RECORDED_ROWS: usize = 32;
const MAX_RECORDINGS: usize = 64;
const MOST_RETIRED: usize = 16;

/// A model on an NVIDIA card.
pub struct Cuda {
    pub(crate) context: Arc<Context>,
    pub(crate) stream: Stream,
    porters: Porters,
    pub(crate) library: Library,
    pub(crate) model: Model,
    pub(crate) recordings: HashMap<Shape, HashMap<Range<usize>, Recording>>,
    pub(crate) pages: Pages,
    windows: Windows,
    /// It ends its copies when it is dropped, so it comes before the memory.
    pub(crate) streamer: Streamer,
    pub(crate) trial: Trial,
    max_rows: usize,
    _weights: Buffer,
    pub(crate) scratch: ScratchMemory,
    pub(crate) margin: Margin,
    tables: Buffer,
    sequences: HashMap<Slot, Sequence>,
    begun: Option<(Flight, Shape)>,
    running: VecDeque<Flight>,
    idle: Vec<Flight>,
    /// Memory that is no longer needed. Freeing it waits for the card.
    pub(crate) retired: Vec<Buffer>,
}

struct Sequence {
    /// The recurrent state, then the last sampled token.
    state: Buffer,
    pending: Option<Buffer>,
    drafts: usize,
}

impl Cuda {
    pub fn load(card: Card, graph: Graph, format: CacheFormat) -> Result<Self> {
        if let Some(what) = crate::lacking_kernel(&graph) {
            return Err(DeviceError::Failed(format!("CUDA has no kernels for {what}")));
        }
        let context = card.context.clone();
        let (weight_bytes, scratch) = (needs::weight_bytes(&graph), needs::scratch_bytes(&graph));
        let left = context.free_memory()?.saturating_sub(weight_bytes);
        let room = needs::scratch_room(graph.is_part(), context.cap, left);
        let step_size = needs::step_size(&scratch, room);
        context.ensure_room("the model", weight_bytes + scratch[step_size])?;
        let memory = Buffer::new(&context, "the model", weight_bytes)?;
        let weights = Weights::lay_out(&graph, &mut Allotter(memory.address));

        let tables = Buffer::new(&context, "the model", FIRST_TABLE_BYTES)?;
        let (chip, scratch, settings) =
            (context.properties.chip, Scratch::default(), HashMap::new());
        let model =
            Model { graph, format, chip, weights, scratch, tables: tables.address, settings };
        let mut library = Library::new(card);
        library.prepare(model.loading().iter())?;
        model.weights.upload(&model.graph, &context, &library)?;
        let mut cuda = Self {
            stream: Stream::new(&context)?,
            porters: Porters::new(&context, snapshot_bytes(&model))?,
            pages: Pages::new(&context, model.graph.page_bytes(format)),
            windows: Windows::new(&context, &model.graph),
            streamer: Streamer::new(&context, &model)?,
            context,
            library,
            model,
            recordings: HashMap::new(),
            trial: Trial::default(),
            max_rows: MAX_ROWS[step_size],
            _weights: memory,
            scratch: ScratchMemory::default(),
            margin: Margin::default(),
            tables,
            sequences: HashMap::new(),
            begun: None,
            running: VecDeque::new(),
            idle: Vec::new(),
            retired: Vec::new(),
        };
        cuda.fit_scratch(cuda.max_rows)?;
        Ok(cuda)
    }

    /// Frees what the tuner's candidates hold, and compiles side by side what steps would otherwise
    /// compile when they first need it.
    pub fn compile_ahead(&mut self) -> Result<()> {
        self.end_trial();
        self.stream.wait()?;
        self.recordings.clear();
        self.library.unload_candidates();
        self.context.shrink_stacks()?;
        self.library.prepare(launches(&self.model.survey(self.max_rows)))
    }

    /// Plans as if for a smaller card, so that small tests reach the kernels of large models.
    pub fn assume_processors(&mut self, processors: usize) {
        self.model.chip.processors = processors;
        self.recordings.clear();
    }

    /// What is left on the card for context.
    pub fn free_memory(&self) -> Result<usize> {
        self.context.free_memory()
    }

    fn recurrent_bytes(&self) -> usize {
        self.model.graph.recurrent_len() * size_of::<f32>()
    }

    fn sequence(&mut self, slot: Slot) -> Result<&mut Sequence> {
        if !self.sequences.contains_key(&slot) {
            let state = Buffer::new(&self.context, "another sequence", self.recurrent_bytes() + 4)?;
            self.stream.clear(state.address, state.len)?;
            self.sequences.insert(slot, Sequence { state, pending: None, drafts: 0 });
        }
        Ok(self.sequences.get_mut(&slot).expect("it has just been added"))
    }

    fn home(&mut self, span: &Span) -> Result<Home> {
        let (context, state_bytes) = (self.context.clone(), self.recurrent_bytes());
        let pending_bytes =
            self.model.graph.states().map(pending_len).sum::<usize>() * size_of::<f32>();
        let sequence = self.sequence(span.slot)?;
        if state_bytes > 0 && replayed_rows(span) > sequence.drafts {
            return Err(DeviceError::InvalidStep("more drafts are accepted than there were"));
        }
        if span.drafts > 0 && sequence.pending.is_none() {
            sequence.pending = Some(Buffer::new(&context, "drafting", pending_bytes)?);
        }
        let (state, pending) =
            (sequence.state.address, sequence.pending.as_ref().map_or(0, |it| it.address));
        Ok(Home { state, pending, sampled: state + state_bytes as Address })
    }

    /// Gives memory to the pages of both kinds. Returns the step as sliding layers see it.
    fn commit_pages(&mut self, step: &Step) -> Result<Option<Step>> {
        let pages =
            step.spans.iter().flat_map(|span| &span.pages[..span.end().div_ceil(PAGE_TOKENS)]);
        let committed = self.pages.commit(pages.copied(), &self.stream);
        let sliding = committed.and_then(|()| self.windows.begin(step, &self.stream));
        sliding.inspect_err(|_| self.windows.abandon(step, &self.stream))
    }

    /// Finds memory for everything that the step names, and sends its tables.
    fn stage(&mut self, step: Step) -> Result<(Flight, Shape)> {
        step.check(&self.model.graph, self.max_rows).map_err(DeviceError::InvalidStep)?;
        let divisions = self.model.divide(&step);
        let shape = Shape::of(&step, &divisions);
        if shape.replayed_rows > self.max_rows {
            return Err(DeviceError::InvalidStep("too many drafts are accepted"));
        }
        self.with_room(|it| it.fit_scratch(shape.rows.max(shape.replayed_rows)))?;
        let homes = step.spans.iter().map(|span| self.with_room(|it| it.home(span)));
        let homes = homes.collect::<Result<Vec<_>>>()?;
        let sliding = self.with_room(|it| it.commit_pages(&step))?;

        let mut flight = self.idle.pop().map_or_else(|| Flight::new(&self.context), Ok)?;
        self.with_room(|it| flight.make_room(&step, &it.context, &it.model))?;
        flight.step = step;
        let snapshots: Vec<_> = flight.snapshots.iter().map(|buffer| buffer.address).collect();
        let write = |it: &Self| {
            let windows = sliding.as_ref().map(|step| (step, &it.windows.pages));
            let places = Places { pages: &it.pages, windows, homes: &homes, snapshots: &snapshots };
            Tables::new(it.tables.address, &flight.step, &shape, &divisions, &places).bytes
        };
        let mut tables = write(self);
        if tables.len() > self.tables.len {
            self.stream.wait()?;
            let len = tables.len().next_power_of_two();
            self.tables = self.with_room(|it| Buffer::new(&it.context, "a step", len))?;
            self.model.tables = self.tables.address;
            self.recordings.clear();
            tables = write(self);
        }
        flight.send_tables(&tables, self.tables.address, &self.context, &self.stream)?;
        Ok((flight, shape))
    }

    /// Sends a step's tables without running it, so that single stages can be.
    pub(crate) fn pretend(&mut self, step: Step) -> Result<Shape> {
        let (flight, shape) = self.stage(step)?;
        self.stream.wait()?;
        self.idle.push(flight);
        Ok(shape)
    }

    fn launch(&mut self, ops: Range<usize>) -> Result<()> {
        let &(_, shape) = self.begun.as_ref().ok_or(DeviceError::InvalidStep("none was begun"))?;
        if let Some(recording) = self.recordings.get(&shape).and_then(|all| all.get(&ops)) {
            return self.stream.replay(recording);
        }
        let stages = self.model.plan_ops(shape, ops.clone());
        self.library.prepare(launches(&stages))?;
        self.margin.is_current &= stages.is_empty();
        let run = || self.library.run(&self.stream, launches(&stages));
        if shape.rows > MAX_RECORDED_ROWS || stages.is_empty() {
            return run();
        }
        if self.recordings.len() == MAX_RECORDINGS && !self.recordings.contains_key(&shape) {
            self.recordings.clear();
        }
        let recording = self.stream.record(run)?;
        self.stream
            .replay(self.recordings.entry(shape).or_default().entry(ops).or_insert(recording))
    }

    fn address(&self, value: Value) -> Address {
        self.model.scratch.values[self.model.graph.buffer(value)]
    }

    /// Adds the windows to the snapshots of a step that has just been queued.
    fn save_windows(&self, flight: &Flight) -> Result<()> {
        let (start, end) = (self.recurrent_bytes(), snapshot_bytes(&self.model));
        let snapshots = flight.step.snapshots().zip(&flight.snapshots);
        snapshots.filter(|_| start < end).try_for_each(|((slot, len), snapshot)| {
            let windows = snapshot.address + start as Address;
            self.stream.clear(windows, end - start)?;
            self.library.run(&self.stream, self.windows.saving(slot, len, windows).iter())
        })
    }

    /// Waiting for a prefill would hold up tokens that are ready, and then leave the card idle.
    fn free_retired_between_prefills(&mut self) {
        let is_prefill = |flight: &Flight| flight.step.rows() > MAX_RECORDED_ROWS;
        if self.retired.len() > MOST_RETIRED || !self.running.iter().any(is_prefill) {
            self.free_retired();
        }
    }

    pub(crate) fn free_retired(&mut self) {
        if !self.retired.is_empty() {
            // A running step may still use some. If this fails, so does the next step.
            let _ = self.stream.wait();
            self.retired.clear();
        }
    }

    fn page_address(&mut self, page: PageId) -> Result<Address> {
        self.with_room(|it| it.pages.commit([page].into_iter(), &it.stream))?;
        Ok(self.pages.address(page))
    }
}

impl Part for Cuda {
    fn graph(&self) -> &Graph {
        &self.model.graph
    }

    fn begin(&mut self, step: Step) -> Result<()> {
        self.end_trial();
        if let Some((unfinished, _)) = self.begun.take() {
            // Its tables may still be on their way.
            self.stream.wait()?;
            self.idle.push(unfinished);
        }
        self.begun = Some(self.stage(step)?);
        Ok(())
    }

    fn keep(&mut self, most: usize) -> Result<usize> {
        let &(_, shape) = self.begun.as_ref().ok_or(DeviceError::InvalidStep("none was begun"))?;
        self.keep_streamed(most, shape.rows)
    }

    fn advance(&mut self, mut ops: Range<usize>) -> Result<()> {
        if !self.model.graph.streamed().contains(&ops.start) {
            return self.launch(ops);
        }
        ops.try_for_each(|op| {
            self.streamer.fetch(&self.model, op, (&self.stream, &self.library))?;
            self.launch(op..op + 1)
        })
    }

    fn read(&mut self, value: Value, rows: usize) -> Result<Vec<f32>> {
        let mut floats = vec![0.0; rows * value.width];
        self.stream.download(bytemuck::cast_slice_mut(&mut floats), self.address(value))?;
        Ok(floats)
    }

    fn write(&mut self, value: Value, floats: &[f32]) -> Result<()> {
        self.stream.upload(self.address(value), bytemuck::cast_slice(floats))
    }

    fn finish(&mut self, ops: Range<usize>) -> Result<()> {
        self.launch(ops)?;
        let (mut flight, shape) = self.begun.take().expect("it has just been launched");
        self.save_windows(&flight)?;
        self.windows.finish(&flight.step);
        flight.start_downloads(&self.model, &self.stream)?;
        for span in flight.step.spans.iter().filter(|_| !shape.takes_draft_entry) {
            self.sequence(span.slot)?.drafts = span.drafts;
        }
        self.running.push_back(flight);
        Ok(())
    }
}

impl Device for Cuda {
    fn max_rows(&self) -> usize {
        self.max_rows
    }

    fn is_asynchronous(&self) -> bool {
        true
    }

    fn submit(&mut self, step: Step) -> Result<()> {
        self.submit_alone(step)
    }

    fn collect(&mut self) -> Result<StepOutput> {
        let mut flight =
            self.running.pop_front().ok_or(DeviceError::InvalidStep("none was submitted"))?;
        let output = flight.land(&self.model, &mut self.porters)?;
        // The next snapshot need not wait for its memory.
        self.retired.extend(flight.snapshots.drain(flight.snapshots.len().min(1)..));
        self.idle.push(flight);
        self.free_retired_between_prefills();
        Ok(output)
    }

    fn restore(&mut self, slot: Slot, len: usize, snapshot: &Snapshot) -> Result<()> {
        self.end_trial();
        if snapshot.0.len() != self.model.graph.state_len() {
            return Err(DeviceError::InvalidStep("the snapshot is of another model"));
        }
        let state = self.with_room(|it| {
            let sequence = it.sequence(slot)?;
            sequence.drafts = 0;
            Ok(sequence.state.address)
        })?;
        let (recurrent, windows) =
            bytemuck::cast_slice(&snapshot.0).split_at(self.recurrent_bytes());
        // A fresh state is still to be cleared, and an old one may be in use.
        self.stream.wait()?;
        self.porters.upload(state, recurrent)?;
        if windows.is_empty() {
            return Ok(());
        }
        let staged = self.with_room(|it| Buffer::new(&it.context, "a snapshot", windows.len()))?;
        self.porters.upload(staged.address, windows)?;
        let copies =
            self.with_room(|it| it.windows.restoring(slot, len, staged.address, &it.stream))?;
        self.library.run(&self.stream, copies.iter())?;
        self.stream.wait()
    }

    fn read_page(&mut self, page: PageId) -> Result<Vec<u8>> {
        let (address, mut planes) = (self.page_address(page)?, vec![0; self.pages.page_bytes]);
        self.stream.download(&mut planes, address)?;
        let mut portable = Vec::with_capacity(planes.len());
        runs(&self.model.graph, self.model.format)
            .for_each(|(run, at)| portable.extend(&planes[at..][..run.len()]));
        Ok(portable)
    }

    fn write_page(&mut self, page: PageId, bytes: &[u8]) -> Result<()> {
        self.end_trial();
        if bytes.len() != self.pages.page_bytes {
            return Err(DeviceError::InvalidStep("the page is of another model or cache format"));
        }
        let (address, mut planes) = (self.page_address(page)?, vec![0; bytes.len()]);
        for (run, at) in runs(&self.model.graph, self.model.format) {
            planes[at..][..run.len()].copy_from_slice(&bytes[run]);
        }
        self.stream.upload(address, &planes)
    }

    fn copy_page(&mut self, from: PageId, to: PageId) -> Result<()> {
        self.end_trial();
        let (from, to) = (self.page_address(from)?, self.page_address(to)?);
        self.stream.copy(to, from, self.pages.page_bytes)
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.pages.release(pages, &self.stream);
    }

    fn release_slot(&mut self, slot: Slot) {
        self.windows.release(slot, &self.stream);
        if let Some(Sequence { state, pending, .. }) = self.sequences.remove(&slot) {
            self.retired.extend(pending.into_iter().chain([state]));
            self.free_retired_between_prefills();
        }
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        let _ = self.stream.wait();
    }
}
