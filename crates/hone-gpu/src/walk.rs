//! The walk over a graph's ops from which a back end plans its launches.

use std::borrow::Cow;
use std::ops::Range;

use hone_graph::{Activation, Cost, Op, Value};

use crate::model::Model;
use crate::scratch::Address;
use crate::shape::Shape;
use crate::stage::{ParameterSpec, Stage};

/// Says which op is next and on how many rows, and collects the stages that are planned for it.
pub struct Walk<'a, Launch> {
    pub(crate) model: &'a Model,
    pub stages: Vec<Stage<Launch>>,
    /// Whether the tuner's settings apply.
    pub is_tuned: bool,
    /// Whether zeros are left unwritten until they are read. Ops must then ask [`Self::adds_to`].
    pub defers_zeros: bool,
    /// The current op, among [`hone_graph::Graph::all_ops`].
    pub op: usize,
    /// All of the step's, and after [`Op::KeepOutputRows`] its outputs.
    pub rows: usize,
    pub has_kept_outputs: bool,
    is_keeping_outputs: bool,
    outputs: usize,
    /// The ops that are left of this run, and the lengths of the later ones. Between two runs,
    /// another part of a split may read or write any value.
    pub(crate) run: Range<usize>,
    later_runs: std::vec::IntoIter<usize>,
    pub(crate) unwritten_zeros: Vec<Value>,
}

impl<'a, Launch> Walk<'a, Launch> {
    /// The first of the ops runs on all of the step's rows.
    pub fn new<Geometry>(model: &'a Model, shape: &Shape<Geometry>, ops: Range<usize>) -> Self {
        Self {
            model,
            stages: Vec::new(),
            is_tuned: true,
            defers_zeros: false,
            op: ops.start,
            rows: shape.rows,
            has_kept_outputs: false,
            is_keeping_outputs: false,
            outputs: shape.outputs,
            run: ops.start..ops.start,
            later_runs: Vec::from_iter(model.graph.runs(ops).map(<[Op]>::len)).into_iter(),
            unwritten_zeros: Vec::new(),
        }
    }

    /// The next op that needs launches.
    pub fn next_op(&mut self) -> Option<Cow<'a, Op>> {
        loop {
            if std::mem::take(&mut self.is_keeping_outputs) {
                (self.rows, self.has_kept_outputs) = (self.outputs, true);
            }
            if self.rows == 0 {
                return None;
            }
            let op = self.peek();
            let is_due = |&zeros: &Value| op.is_none_or(|op| reads(op, zeros));
            if let Some(at) = self.unwritten_zeros.iter().position(is_due) {
                return Some(Cow::Owned(Op::Zeros { output: self.unwritten_zeros.remove(at) }));
            }
            let Some(op) = op else {
                self.run.end += self.later_runs.next()?;
                continue;
            };
            self.op = self.run.next()?;
            match op {
                Op::Zeros { output } if self.defers_zeros => self.unwritten_zeros.push(*output),
                Op::KeepOutputRows { values } => {
                    self.is_keeping_outputs = true;
                    if (1..self.rows).contains(&self.outputs) {
                        let mut values = values.clone();
                        values.retain(|value| !self.unwritten_zeros.contains(value));
                        return Some(Cow::Owned(Op::KeepOutputRows { values }));
                    }
                }
                _ => return Some(Cow::Borrowed(op)),
            }
        }
    }

    pub(crate) fn peek(&self) -> Option<&'a Op> {
        self.model.graph.all_ops()[self.run.clone()].first()
    }

    /// Whether the residual holds anything. If not, the caller writes it in place of adding.
    pub fn adds_to(&mut self, residual: Value) -> bool {
        self.unwritten_zeros.extract_if(.., |it| *it == residual).count() == 0
    }

    pub fn at(&self, value: Value) -> Address {
        self.model.address(value)
    }

    /// Names the current op and its sizes.
    pub fn signature(&self) -> String {
        let Model { graph, format, .. } = self.model;
        graph.signature(&graph.all_ops()[self.op], *format)
    }

    /// Opens a stage, and returns the value of each of its parameters.
    pub fn begin<const N: usize>(
        &mut self,
        name: String,
        specs: [ParameterSpec; N],
        cost: Option<Cost>,
        result: (Address, usize),
    ) -> [usize; N] {
        let (parameters, launches) = Default::default();
        self.stages.push(Stage { name, parameters, launches, op: self.op, cost, result });
        specs.map(|spec| self.add_parameter(spec))
    }

    /// Gives the open stage another parameter, and returns its value.
    pub fn add_parameter(&mut self, spec: ParameterSpec) -> usize {
        let stage = self.stages.last_mut().expect("a stage is open");
        stage.parameters.push(spec.into());
        let setting = self.model.settings.get(&stage.name).filter(|_| self.is_tuned);
        spec.value(setting, stage.parameters.len() - 1)
    }

    pub fn push(&mut self, launch: Launch) {
        self.stages.last_mut().expect("a stage is open").launches.push(launch);
    }
}

/// Apart from adding to it. Zeros need not be moved either.
fn reads(op: &Op, value: Value) -> bool {
    let uses = op.values().into_iter().filter(|&it| it == value).count();
    !matches!(op, Op::KeepOutputRows { .. }) && uses > usize::from(op.residual() == Some(value))
}

/// The number by which kernels know it.
pub fn activation_code(activation: Option<Activation>) -> usize {
    match activation {
        None => 0,
        Some(Activation::Silu) => 1,
        Some(Activation::Gelu) => 2,
        Some(Activation::ReluSquared) => 3,
        Some(Activation::Sigmoid) => 4,
        Some(Activation::GeluErf) => 5,
        Some(Activation::ClampedSwiglu) => 6,
        Some(Activation::CappedSwiglu) => 7,
    }
}
