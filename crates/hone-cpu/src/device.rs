//! The processor as a [`Device`].

use std::collections::VecDeque;
use std::ops::Range;

use hone_graph::{
    CacheFormat, Device, DeviceError, Graph, HOST_STEP_ROWS, Misses, Op, PageId, PageMemory, Part,
    Slot, Snapshot, Step, StepOutput, Value, parallel,
};

use crate::Level;
use crate::affinity::{current_core, leave_core};
use crate::cores::performance_threads;
use crate::executor::{Executor, Sequence};
use crate::expert_pager::ExpertPager;
use crate::matmul::matrix_unit;
use crate::misses::MissKernel;
use crate::op_context::OpContext;
use crate::recurrent::RecurrentState;
use crate::setting::{PHASES, SearchSpace, Setting, phase_index};
use crate::tuning::Trials;

const MAX_THREADS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub cache: CacheFormat,
    /// By default, as many as the process's affinity and CPU quota allow.
    pub threads: Option<usize>,
    /// The highest instruction set to use; by default, the processor's best.
    pub level: Option<Level>,
}

pub struct Cpu {
    pub(crate) graph: Graph,
    pub(crate) space: SearchSpace,
    /// For each op and phase.
    pub(crate) settings: Vec<[Setting; PHASES.len()]>,
    pub(crate) executor: Executor,
    pub(crate) trials: Trials,
    misses: MissKernel,
    /// Where the thread that drives the steps was last seen.
    drivers_core: Option<usize>,
    /// The one that was begun last.
    step: Step,
    finished: VecDeque<StepOutput>,
}

impl Cpu {
    pub fn load(graph: Graph, options: Options) -> Result<Self, DeviceError> {
        let space = allowed_space(options, graph.is_encoder()).map_err(DeviceError::Failed)?;
        let executor = Executor::new(&graph, options.cache, space)?;
        let defaults = |op| PHASES.map(|phase| space.default_setting(op, phase));
        let settings = graph.all_ops().iter().map(defaults).collect();
        let trials = Trials::new(&graph, options.cache);
        let (misses, drivers_core, step, finished) = Default::default();
        Ok(Self { graph, space, settings, executor, trials, misses, drivers_core, step, finished })
    }

    /// The instruction set and thread count, for people to read.
    pub fn description(&self) -> String {
        format!("{}, {} threads", self.space.level, self.space.threads)
    }

    /// From now on the least used of the routed experts, so many bytes of them, stay out of memory.
    /// They are read from their file when they are chosen.
    pub fn page_experts(&mut self, bytes: usize) {
        self.executor.weights.pager = ExpertPager::new(&self.graph, bytes);
    }

    /// Whoever drives the GPU spins meanwhile, and needs a core too.
    fn threads_beside_a_gpu(&self) -> usize {
        (self.space.threads - 1).max(1)
    }

    fn encode(&mut self, step: Step) -> Result<(), DeviceError> {
        step.check(&self.graph, self.max_rows()).map_err(DeviceError::InvalidStep)?;
        let ops = self.graph.entry(step.entry);
        for part in divide(step, HOST_STEP_ROWS) {
            self.begin(part)?;
            self.advance(ops.clone())?;
        }
        self.finish(0..0)
    }
}

/// An encoder's spans do not depend on each other. So a step runs in smaller ones of up to
/// `most_rows`, whose activations stay in the caches. A longer span runs alone.
fn divide(step: Step, most_rows: usize) -> Vec<Step> {
    let mut parts: Vec<Step> = Vec::new();
    for span in step.spans {
        match parts.last_mut().filter(|last| last.rows() + span.tokens.len() <= most_rows) {
            Some(last) => last.spans.push(span),
            None => parts.push(Step { entry: step.entry, spans: vec![span] }),
        }
    }
    parts
}

fn allowed_space(options: Options, is_encoder: bool) -> Result<SearchSpace, String> {
    let available = Level::available();
    let level = options.level.unwrap_or_else(Level::best);
    if !available.contains(&level) {
        let names: Vec<_> = available.iter().map(Level::to_string).collect();
        return Err(format!("this processor lacks {level}; it has {}", names.join(", ")));
    }
    let threads = options.threads.unwrap_or(parallel::cores().min(MAX_THREADS));
    if !(1..=MAX_THREADS).contains(&threads) {
        return Err(format!("cannot run on {threads} threads; choose 1 to {MAX_THREADS}"));
    }
    let fast_threads = performance_threads().filter(|_| options.threads.is_none());
    let fast_threads = fast_threads.unwrap_or(threads).min(threads);
    let has_matrix_unit = matrix_unit::is_present(level);
    Ok(SearchSpace { level, threads, fast_threads, is_encoder, has_matrix_unit })
}

impl Part for Cpu {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn begin(&mut self, step: Step) -> Result<(), DeviceError> {
        self.drivers_core = current_core();
        // A part may look up the tokens of a card's larger steps.
        let max_rows = if self.graph.is_part() { usize::MAX } else { self.max_rows() };
        step.check(&self.graph, max_rows).map_err(DeviceError::InvalidStep)?;
        self.trials.release_memory();
        self.executor.begin(&self.graph, &step)?;
        self.step = step;
        Ok(())
    }

    fn keep(&mut self, most: usize, _: bool) -> Result<usize, DeviceError> {
        Ok(most.min(self.graph.streamed().len()))
    }

    fn compute_misses(&mut self, misses: Misses, sums: &mut [f32]) -> Result<(), DeviceError> {
        leave_core(self.drivers_core, self.space.threads);
        let find = |(at, op): (usize, &Op)| match *op {
            Op::AddExperts { input, norm, experts, .. } if experts.routed.down == misses.stack => {
                Some((at, (input, norm, experts.routed)))
            }
            _ => None,
        };
        let found = self.graph.all_ops().iter().enumerate().find_map(find);
        let (at, op) = found.ok_or(DeviceError::InvalidStep("the CPU lacks those experts"))?;
        let mut setting = self.settings[at][phase_index(misses.input.len() / op.0.width)];
        setting.threads = setting.threads.min(self.threads_beside_a_gpu());
        let Executor { pool, weights, .. } = &mut self.executor;
        self.misses.run(&mut OpContext { pool, weights, setting }, op, misses, sums);
        Ok(())
    }

    fn expect_misses(&mut self) {
        self.executor.pool.keep_awake(self.threads_beside_a_gpu().min(self.space.fast_threads));
    }

    fn advance(&mut self, ops: Range<usize>) -> Result<(), DeviceError> {
        for op in ops {
            let setting = self.settings[op][phase_index(self.executor.rows())];
            self.executor.run(&self.graph, &self.graph.all_ops()[op], &self.step, setting);
        }
        Ok(())
    }

    fn anticipate(&mut self, op: usize) {
        let threads = self.settings[op][phase_index(self.executor.rows())].threads;
        let Executor { weights, pool, .. } = &mut self.executor;
        let ops = self.graph.all_ops()[self.graph.group(op)].iter();
        weights.warm(&Vec::from_iter(ops.flat_map(Op::dense_matrices)), pool, threads);
    }

    fn read(&mut self, value: Value, rows: usize) -> Result<Vec<f32>, DeviceError> {
        let buffer = &self.executor.buffers[self.graph.buffer(value)];
        Ok(Vec::from_iter((0..rows).map(|row| buffer.row(row))).concat())
    }

    fn write(&mut self, value: Value, floats: &[f32]) -> Result<(), DeviceError> {
        let buffer = &mut self.executor.buffers[self.graph.buffer(value)];
        buffer.resize(floats.len() / value.width, value.width).write(0.., floats);
        Ok(())
    }

    fn finish(&mut self, ops: Range<usize>) -> Result<(), DeviceError> {
        self.advance(ops)?;
        self.finished.push_back(self.executor.finish(&self.graph, &self.step));
        Ok(())
    }
}

impl Device for Cpu {
    fn max_rows(&self) -> usize {
        self.graph.encoder_rows().unwrap_or(HOST_STEP_ROWS.max(self.efficient_rows()))
    }

    fn efficient_rows(&self) -> usize {
        self.executor.weights.pager.as_ref().map_or(0, |it| it.step_rows)
    }

    fn is_asynchronous(&self) -> bool {
        false
    }

    fn submit(&mut self, step: Step) -> Result<(), DeviceError> {
        if self.graph.is_encoder() { self.encode(step) } else { self.submit_alone(step) }
    }

    fn collect(&mut self) -> Result<StepOutput, DeviceError> {
        self.finished.pop_front().ok_or(DeviceError::InvalidStep("none was submitted"))
    }

    fn restore(&mut self, slot: Slot, len: usize, snapshot: &Snapshot) -> Result<(), DeviceError> {
        if snapshot.0.len() != self.graph.state_len() {
            return Err(DeviceError::InvalidStep("a snapshot has the wrong size"));
        }
        let mut rest = &snapshot.0[..];
        let states = self.graph.states().map(|layer| {
            let own = rest.split_off(..layer.state_len()).expect("a checked size");
            RecurrentState::restored(layer, own)
        });
        self.executor.sequences.insert(slot, Sequence { states: states.collect(), sampled: 0 });
        if self.graph.ngram_table().is_some() {
            self.executor.ngrams.restore(slot, snapshot);
        }
        self.executor.windows.iter_mut().try_for_each(|windows| windows.restore(slot, len, rest))
    }

    fn read_page(&mut self, page: PageId, to: &mut Vec<u8>) -> Result<(), DeviceError> {
        self.executor.pages.read(page, to)
    }

    fn write_page(&mut self, page: PageId, bytes: &[u8]) -> Result<(), DeviceError> {
        self.executor.pages.write(page, bytes)
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.executor.pages.release_pages(pages);
    }

    fn release_slot(&mut self, slot: Slot) {
        self.executor.sequences.remove(&slot);
        self.executor.ngrams.release(slot);
        self.executor.windows.iter_mut().for_each(|windows| windows.held.release(slot));
    }
}
