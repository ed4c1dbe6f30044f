//! What a device made of a unit's inputs, and how far that is from the reference.

use hone_graph::cache::largest_magnitude;
use hone_graph::reference::math::dot;
use hone_graph::reference::{Reference, Rounding, Rows};
use hone_graph::{CacheFormat, Graph, Op, Output, Step, StepOutput, single_sequence_step};

use crate::op_by_op::{OpGroup, is_row_wise};

/// The longest run of activations that any device rounds under one scale.
const BLOCK: usize = 256;
/// A change is held to no less than this share of the residual, whose own rounding it shares.
const RESIDUAL_SHARE: f32 = 1e-4;

/// Some rows of a step, or all of them for a unit that is not row-wise.
pub struct Sample {
    pub step: Step,
    pub part: usize,
    /// For each of the unit's inputs.
    pub inputs: Vec<Rows>,
    /// For each row, all outputs end to end.
    pub outputs: Rows,
}

/// A unit's samples, in the order of their steps.
pub struct Samples<'a> {
    pub graph: &'a Graph,
    pub format: CacheFormat,
    pub unit: &'a OpGroup,
    pub samples: &'a [Sample],
}

pub fn round_to_bytes(floats: &mut [f32]) {
    for block in floats.chunks_mut(BLOCK) {
        let step = largest_magnitude(block) / 127.0;
        block.iter_mut().for_each(|x| *x = (*x / step).round() * step);
    }
}

impl Samples<'_> {
    /// The reference's outputs for each sample.
    pub fn expected(&self, round: Rounding) -> Vec<Rows> {
        let mut reference = Reference::new(self.graph.clone(), self.format).rounding(round);
        if !is_row_wise(&self.graph.ops()[self.unit.ops.start]) {
            let run = |it: &Sample| self.run(&mut reference, &it.step, it.inputs.clone());
            return self.samples.iter().map(run).collect();
        }
        // Together, so that the weights are decoded once.
        let gather =
            |input: usize| self.samples.iter().flat_map(|it| it.inputs[input].clone()).collect();
        let rows = self.samples.iter().map(|it| it.outputs.len()).sum();
        let outputs = (0..rows).map(Output::logits_of);
        let step = single_sequence_step(0, &vec![0; rows], outputs.collect());
        let inputs = (0..self.unit.inputs.len()).map(gather).collect();
        let mut all = self.run(&mut reference, &step, inputs).into_iter();
        self.samples.iter().map(|it| all.by_ref().take(it.outputs.len()).collect()).collect()
    }

    fn run(&self, reference: &mut Reference, step: &Step, inputs: Vec<Rows>) -> Rows {
        let (graph, ops) = (self.graph, &self.graph.ops()[self.unit.ops.clone()]);
        let mut buffers = vec![Rows::new(); graph.buffer_widths().len()];
        for (&value, rows) in self.unit.inputs.iter().zip(inputs) {
            buffers[graph.buffer(value)] = rows;
        }
        let mut result = StepOutput::default();
        ops.iter().for_each(|op| reference.apply(op, step, step.rows(), &mut buffers, &mut result));
        if let [Op::Logits { .. }] = ops {
            return result.rows.into_iter().map(|row| row.logits).collect();
        }
        let row = |row: usize| {
            self.unit
                .outputs
                .iter()
                .flat_map(|&it| &buffers[graph.buffer(it)][row])
                .copied()
                .collect()
        };
        (0..step.rows()).map(row).collect()
    }

    /// The root mean square of the rows' relative errors. What a residual held before does not count.
    pub fn distance(&self, sample: &Sample, actual: &Rows, expected: &Rows) -> f32 {
        let length = |it: &[f32]| dot(it, it).sqrt();
        let minus = |a: &[f32], b: &[f32]| Vec::from_iter(a.iter().zip(b).map(|(a, b)| a - b));
        let error = |(row, (actual, expected)): (usize, (&Vec<f32>, &Vec<f32>))| {
            let mut before = Vec::with_capacity(expected.len());
            for value in &self.unit.outputs {
                match self.unit.inputs.iter().position(|it| it == value) {
                    Some(input) => before.extend(&sample.inputs[input][row]),
                    None => before.resize(before.len() + value.width, 0.0),
                }
            }
            before.resize(expected.len(), 0.0);
            let size = length(&minus(expected, &before)) + RESIDUAL_SHARE * length(&before);
            length(&minus(actual, expected)) / size.max(f32::MIN_POSITIVE)
        };
        let errors = Vec::from_iter(actual.iter().zip(expected).enumerate().map(error));
        length(&errors) / (errors.len() as f32).sqrt()
    }
}
