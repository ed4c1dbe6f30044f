//! What a device does to run its part of a divided graph, a few ops at a time.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Device, DeviceError, Graph, Step, Value, Weight};

/// The routed experts of one op that a GPU does not hold, and leaves to the host.
pub struct Misses<'a> {
    /// The op's `down` stack, by which both know it.
    pub stack: Weight,
    /// The op's input before its norm, row after row.
    pub input: &'a [f32],
    /// Each one's expert, row and weight.
    pub choices: Vec<(usize, usize, f32)>,
}

/// A part that another may call from a thread of its own.
#[derive(Clone)]
pub struct SharedPart(Arc<Mutex<Box<dyn Part>>>);

impl SharedPart {
    pub fn new(part: Box<dyn Part>) -> Self {
        Self(Arc::new(Mutex::new(part)))
    }

    /// After a panic the step fails by other means, and the part is only dropped.
    pub fn lock(&self) -> MutexGuard<'_, Box<dyn Part>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A step is begun, run in pieces, finished, and then collected like any other.
pub trait Part: Device {
    fn graph(&self) -> &Graph;

    /// Checks the step and commits its memory. Nothing runs, so it may be left unfinished.
    fn begin(&mut self, step: Step) -> Result<(), DeviceError>;

    /// For a begun step: how many of its [streamed](Graph::streamed) ops, from the first and up to
    /// `most`, it can run without waiting for their matrices. It may take spare memory for that.
    /// If the step `streams`, it runs the others too.
    fn keep(&mut self, _most: usize, _streams: bool) -> Result<usize, DeviceError> {
        Ok(0)
    }

    /// Lets it keep an op with only some of its experts, and leave the others to `host`.
    fn leave_misses_to(&mut self, _host: SharedPart) {}

    /// Sets `sums` to what the misses add to each row. It needs no begun step, and disturbs none.
    fn compute_misses(&mut self, _misses: Misses, _sums: &mut [f32]) -> Result<(), DeviceError> {
        Err(DeviceError::InvalidStep("only the CPU computes missing experts"))
    }

    /// Keeps its threads ready for misses a little longer.
    fn expect_misses(&mut self) {}

    /// Runs some of [`Graph::all_ops`]. They are all before [`crate::Op::KeepOutputRows`], unless
    /// each row of the step is an output.
    fn advance(&mut self, ops: Range<usize>) -> Result<(), DeviceError>;

    /// Says that `op` is next, once another part has finished its input. The wait is free time.
    fn anticipate(&mut self, _op: usize) {}

    /// Waits for a value's rows, and gives them end to end.
    fn read(&mut self, value: Value, rows: usize) -> Result<Vec<f32>, DeviceError>;

    fn write(&mut self, value: Value, floats: &[f32]) -> Result<(), DeviceError>;

    /// Runs the last ops, if there are any, and leaves the step to be collected.
    fn finish(&mut self, ops: Range<usize>) -> Result<(), DeviceError>;

    /// Submits a step in one piece. For a part, that is good only for timing.
    fn submit_alone(&mut self, step: Step) -> Result<(), DeviceError> {
        let (ops, rows) = (self.graph().entry(step.entry), step.rows());
        self.begin(self.graph().own_share(step))?;
        self.invent_inputs(rows)?;
        self.finish(ops)
    }

    /// Writes noise in place of what other parts would send.
    fn invent_inputs(&mut self, rows: usize) -> Result<(), DeviceError> {
        let mut random = fastrand::Rng::with_seed(1);
        self.graph().inputs().to_vec().into_iter().try_for_each(|value| {
            let noise = (0..rows * value.width).map(|_| random.f32() - 0.5);
            self.write(value, &noise.collect::<Vec<_>>())
        })
    }
}
