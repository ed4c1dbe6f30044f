//! The ops that the tuner can ask about, and what trying them needs.

use hone_graph::{CacheFormat, DeviceError, Graph, Mask, Op};
use hone_tune::Phase;

use super::trial::{Expected, Trial};
use crate::setting::{PHASES, is_tuned};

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
    pub fn set_up(
        &mut self,
        graph: &Graph,
        kernel: usize,
    ) -> Result<(&mut Trial, &mut Shape), DeviceError> {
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
