//! Runs the sequences of many tasks in shared steps.

use std::collections::{HashMap, VecDeque};

use hone_chat::Failure;
use hone_graph::{Device, DeviceError, MAX_ENCODER_SPANS, Step};
use hone_models::TextEncoder;

use crate::{Sequence, Task};

pub type TaskId = u64;
/// A vector for each sequence of a task.
pub type Outcome = Result<Vec<Vec<f32>>, Failure>;

pub struct Batcher {
    encoder: TextEncoder,
    device: Box<dyn Device>,
    /// A step takes no more, unless one sequence alone is longer.
    step_rows: usize,
    /// Tasks take turns by the sequence, so a search is not kept waiting by an indexer.
    waiting: VecDeque<(TaskId, VecDeque<Sequence>)>,
    /// For each uncollected step, the task of each span.
    running: VecDeque<Vec<TaskId>>,
    unfinished: HashMap<TaskId, Progress>,
}

struct Progress {
    vectors: Vec<Vec<f32>>,
    sequences: usize,
    dimensions: Option<usize>,
}

impl Batcher {
    pub fn new(encoder: TextEncoder, device: Box<dyn Device>, step_rows: usize) -> Self {
        let (waiting, running, unfinished) = Default::default();
        Self { encoder, device, step_rows, waiting, running, unfinished }
    }

    /// The task has at least one sequence.
    pub fn add(&mut self, id: TaskId, Task { sequences, dimensions }: Task) {
        let progress = Progress { vectors: Vec::new(), sequences: sequences.len(), dimensions };
        self.unfinished.insert(id, progress);
        self.waiting.push_back((id, sequences.into()));
    }

    pub fn cancel(&mut self, id: TaskId) {
        self.unfinished.remove(&id);
        self.waiting.retain(|(task, _)| *task != id);
    }

    pub fn tasks(&self) -> usize {
        self.unfinished.len()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Waits for one step, and returns the tasks that it ended.
    pub fn advance(&mut self) -> Result<Vec<(TaskId, Outcome)>, DeviceError> {
        // A GPU has its next step before the last one is read.
        let depth = 1 + usize::from(self.device.is_asynchronous());
        while self.running.len() < depth && !self.waiting.is_empty() {
            self.submit()?;
        }
        let Some(tasks) = self.running.pop_front() else { return Ok(Vec::new()) };
        let pooled = self.device.collect()?.values;
        let rows = tasks.into_iter().zip(pooled.chunks(self.encoder.width()));
        Ok(rows.filter_map(|(id, row)| Some((id, self.take_row(id, row)?))).collect())
    }

    fn submit(&mut self) -> Result<(), DeviceError> {
        let (mut tasks, mut spans, mut rows) = (Vec::new(), Vec::new(), 0);
        while let Some((id, sequences)) = self.waiting.front_mut()
            && spans.len() < MAX_ENCODER_SPANS
            && let Some(Sequence { tokens, second_text }) =
                sequences.pop_front_if(|it| rows == 0 || rows + it.tokens.len() <= self.step_rows)
        {
            rows += tokens.len();
            tasks.push(*id);
            spans.push(self.encoder.span(tokens, second_text));
            match sequences.is_empty() {
                true => drop(self.waiting.pop_front()),
                false => self.waiting.rotate_left(1),
            }
        }
        self.running.push_back(tasks);
        self.device.submit(Step::encode(spans))
    }

    /// The task's outcome, if this row ends it.
    fn take_row(&mut self, id: TaskId, pooled: &[f32]) -> Option<Outcome> {
        let task = self.unfinished.get_mut(&id)?;
        let vector = self.encoder.finish(pooled, task.dimensions);
        if !vector.iter().all(|value| value.is_finite()) {
            self.cancel(id);
            let cause = "the model gave a number that is not finite: its file may be damaged";
            return Some(Err(Failure::Internal(cause.into())));
        }
        task.vectors.push(vector);
        if task.vectors.len() < task.sequences {
            return None;
        }
        self.unfinished.remove(&id).map(|task| Ok(task.vectors))
    }
}
