//! Running one op of the loaded model on made-up inputs, to time it or to check it.

use std::collections::HashMap;
use std::mem::swap;
use std::time::{Duration, Instant};

use hone_graph::reference::math::route;
use hone_graph::reference::{Reference, Rows};
use hone_graph::{
    CacheFormat, CacheShape, DeviceError, Graph, Mask, Op, Output, PAGE_TOKENS, PageId, Router,
    Slot, Step, StepOutput, Value, Workload, noise_page, random_step, single_sequence_step,
};
use hone_tune::{Phase, agree};

use super::limits::read;
use crate::executor::{Executor, Sequence};
use crate::pages::Pages;
use crate::recurrent::RecurrentState;
use crate::setting::{PHASES, Setting, is_tuned};

type Result<T> = std::result::Result<T, DeviceError>;

/// Reading this much pushes an op's data out of a desktop's caches.
const EVICTION_BYTES: usize = 96 << 20;
/// Rounding to bytes costs up to half of this, and a fault far more.
const TOLERANCE: f64 = 0.05;

/// The ops that the tuner can ask about, and what trying them needs.
pub struct Trials {
    pub format: CacheFormat,
    pub shapes: Vec<Shape>,
    /// The number of the shape, and the phase.
    pub kernels: Vec<(usize, Phase)>,
    /// Only the latest kernel's is kept, which bounds the memory.
    current: Option<(usize, Trial)>,
}

pub struct Shape {
    pub signature: String,
    pub ops: Vec<usize>,
    /// The first of those.
    pub op: Op,
    pub expected: Option<Expected>,
}

impl Trials {
    pub fn new(graph: &Graph, format: CacheFormat) -> Self {
        let (mut shapes, mut kernels) = (Vec::<Shape>::new(), Vec::new());
        for (index, op) in graph.all_ops().iter().enumerate() {
            let signature = graph.signature(op, format);
            if let Some(shape) = shapes.iter_mut().find(|shape| shape.signature == signature) {
                shape.ops.push(index);
            } else {
                let phases = PHASES.into_iter().filter(|&phase| occurs(graph, op, phase));
                kernels.extend(phases.map(|phase| (shapes.len(), phase)));
                shapes.push(Shape { signature, ops: vec![index], op: op.clone(), expected: None });
            }
        }
        Self { format, shapes, kernels, current: None }
    }

    /// Makes the kernel's trial the current one, which fails without memory for it.
    pub fn set_up(&mut self, graph: &Graph, kernel: usize) -> Result<(&mut Trial, &mut Shape)> {
        let (shape, phase) = self.kernels[kernel];
        let trial = match self.current.take().filter(|(current, _)| *current == kernel) {
            Some((_, trial)) => trial,
            None => Trial::new(graph, &self.shapes[shape].op, phase, self.format)?,
        };
        Ok((&mut self.current.insert((kernel, trial)).1, &mut self.shapes[shape]))
    }

    pub fn release_memory(&mut self) {
        self.current = None;
        self.shapes.iter_mut().for_each(|shape| shape.expected = None);
    }
}

pub fn workload(graph: &Graph, phase: Phase) -> Workload {
    match phase {
        _ if graph.is_encoder() => Workload { sequences: 1, rows_each: 512, depth: 0 },
        Phase::Decode => Workload { sequences: 1, rows_each: 1, depth: 4096 },
        Phase::Batch => Workload { sequences: 4, rows_each: 2, depth: 2048 },
        Phase::Prefill => Workload { sequences: 1, rows_each: 256, depth: 1024 },
    }
}

/// Whether the op has anything to tune in this phase.
fn occurs(graph: &Graph, op: &Op, phase: Phase) -> bool {
    // A trial writes its own cache, in steps that would cut a drafter's block.
    if let Op::Attend { kv, attention, .. } = op
        && (kv.is_none() || attention.mask == Mask::Bidirectional && !graph.is_encoder())
    {
        return false;
    }
    let is_prefill = phase == Phase::Prefill;
    is_tuned(op) && if is_prefill { !matches!(op, Op::Logits { .. }) } else { !graph.is_encoder() }
}

/// An op with a cache and a state of its own, for just that one layer.
pub struct Trial {
    op: Op,
    phase: Phase,
    pages: Pages,
    sequences: HashMap<Slot, Sequence>,
    noise: Vec<f32>,
    /// Whether a run has grown the buffers and read mapped weights in from disk.
    is_warm: bool,
}

/// What the reference makes of a few rows of noise.
pub struct Expected {
    rows: usize,
    /// For each row, all that the op gives or adds.
    changes: Rows,
}

impl Trial {
    pub fn new(graph: &Graph, op: &Op, phase: Phase, format: CacheFormat) -> Result<Self> {
        let (mut op, work, noise) = (op.clone(), workload(graph, phase), noise());
        let (mut pages, mut net) = (Pages::new(std::iter::empty(), format), None);
        match &mut op {
            Op::Attend { attention, cache, .. } if !graph.is_encoder() => {
                *cache = 0;
                let format = attention.cache_format(format);
                pages = filled_pages(attention.cache_shape(), format, work.pages())?;
            }
            Op::Recurrent { layer, state, .. } => (*state, net) = (0, Some(*layer)),
            _ => {}
        }
        let sequence =
            || Sequence { states: net.iter().map(RecurrentState::new).collect(), sampled: 0 };
        let sequences = (0..work.sequences).map(|slot| (slot, sequence())).collect();
        Ok(Self { op, phase, pages, sequences, noise, is_warm: false })
    }

    pub fn time(&mut self, graph: &Graph, executor: &mut Executor, setting: Setting) -> Duration {
        let step = random_step(workload(graph, self.phase), 1);
        if !std::mem::replace(&mut self.is_warm, true) {
            self.run(graph, executor, setting, &step, |row| row);
        }
        if self.phase != Phase::Prefill {
            // As in a real step, the weights before this op's were read last.
            let panels = executor.weights.panels_from(self.op.dense_matrices().first().copied());
            let mut left = EVICTION_BYTES;
            for piece in panels.into_iter().rev() {
                read(&mut executor.pool, setting.level, &piece[piece.len().saturating_sub(left)..]);
                left = left.saturating_sub(piece.len());
            }
        }
        self.run(graph, executor, setting, &step, |row| row)
    }

    /// Runs the reference's rows, in steps of this phase's size, and compares every row.
    pub fn matches(
        &mut self,
        graph: &Graph,
        executor: &mut Executor,
        setting: Setting,
        expected: &Expected,
    ) -> bool {
        let step_rows = workload(graph, self.phase).rows();
        let rows = if mixes_rows(&self.op) { expected.rows } else { step_rows };
        (0..rows).step_by(step_rows).all(|first| {
            let step =
                single_sequence_step(first, &vec![0; step_rows.min(rows - first)], Vec::new());
            let source = |row| (first + row) % expected.rows;
            self.run(graph, executor, setting, &step, source);
            (0..step.rows()).all(|row| {
                let buffer = |index: usize| executor.buffers[index].row(row);
                let logits = || executor.logits.row(row);
                let actual = change(graph, &self.op, &self.noise, source(row), buffer, logits);
                agree(&actual, &expected.changes[source(row)], TOLERANCE)
            })
        })
    }

    /// Runs the op with noise row `source(row)` in each row, and returns the op's own time.
    fn run(
        &mut self,
        graph: &Graph,
        executor: &mut Executor,
        setting: Setting,
        step: &Step,
        source: impl Fn(usize) -> usize,
    ) -> Duration {
        for value in self.op.values() {
            let rows = executor.buffers[graph.buffer(value)].resize(step.rows(), value.width);
            for row in 0..step.rows() {
                rows.write(row..row + 1, &input(graph, &self.op, &self.noise, value, source(row)));
            }
        }
        self.swap_state(executor);
        let start = Instant::now();
        executor.run(graph, &self.op, step, setting);
        let time = start.elapsed();
        self.swap_state(executor);
        time
    }

    fn swap_state(&mut self, executor: &mut Executor) {
        executor.routed = None;
        swap(&mut self.pages, &mut executor.pages);
        swap(&mut self.sequences, &mut executor.sequences);
    }
}

impl Expected {
    pub fn new(graph: &Graph, op: &Op, format: CacheFormat) -> Self {
        // Enough to cross a page, or else a count that no tile's size is a multiple of.
        let rows = if mixes_rows(op) { PAGE_TOKENS + 7 } else { 5 };
        let noise = noise();
        let mut buffers = vec![Rows::new(); graph.buffer_widths().len()];
        for value in op.values() {
            buffers[graph.buffer(value)] =
                (0..rows).map(|row| input(graph, op, &noise, value, row)).collect();
        }
        let outputs = (0..rows).map(|row| Output { row, logits: true, ..Output::default() });
        let step = single_sequence_step(0, &vec![0; rows], outputs.collect());
        let mut result = StepOutput::default();
        Reference::new(graph.clone(), format).apply(op, &step, rows, &mut buffers, &mut result);
        let of_row = |row: usize| {
            let logits = || &result.rows[row].logits[..];
            change(graph, op, &noise, row, |index| &buffers[index][row], logits)
        };
        Self { rows, changes: (0..rows).map(of_row).collect() }
    }
}

fn mixes_rows(op: &Op) -> bool {
    matches!(op, Op::Attend { .. } | Op::Recurrent { .. })
}

/// What an op wrote in one row. The residual that was there is taken off, lest it hide a fault.
fn change<'a>(
    graph: &Graph,
    op: &Op,
    noise: &[f32],
    source: usize,
    buffer: impl Fn(usize) -> &'a [f32],
    logits: impl Fn() -> &'a [f32],
) -> Vec<f32> {
    if let Some(residual) = op.residual() {
        let (after, before) =
            (buffer(graph.buffer(residual)), input(graph, op, noise, residual, source));
        return after.iter().zip(before).map(|(after, before)| after - before).collect();
    }
    match op {
        Op::Logits { .. } => logits().to_vec(),
        // The experts' numbers count as zeros here, so it is their weights that are compared.
        _ => op.outputs().into_iter().flat_map(|it| buffer(graph.buffer(it))).copied().collect(),
    }
}

fn noise() -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..1 << 16).map(|_| 2.0 * (random.f32() - random.f32())).collect()
}

/// Each buffer and row gets its own stretch of the noise.
fn stretch(noise: &[f32], buffer: usize, row: usize, len: usize) -> Vec<f32> {
    let start = (buffer * 7919 + row * 101) % (noise.len() / 2);
    noise[start..].iter().cycle().take(len).copied().collect()
}

/// A made-up row of one of the op's values.
fn input(graph: &Graph, op: &Op, noise: &[f32], value: Value, row: usize) -> Vec<f32> {
    let noise = |len| stretch(noise, graph.buffer(value), row, len);
    match op {
        Op::AddExperts { experts: it, .. } if value == it.routes.choices => {
            route(Router::softmax(it.routed.up, it.routes.used), &noise(it.routes.count), &[])
        }
        _ => noise(value.width),
    }
}

fn filled_pages(shape: CacheShape, format: CacheFormat, count: PageId) -> Result<Pages> {
    let mut pages = Pages::new([shape].into_iter(), format);
    pages.write(0, &noise_page([shape], format))?;
    let filled = pages.commit(0)?.to_vec();
    for page in 1..count {
        pages.commit(page)?.copy_from_slice(&filled);
    }
    Ok(pages)
}
