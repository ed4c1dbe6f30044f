//! Running a step a few ops at a time, with every value passing through the host.

use std::ops::Range;

use hone_graph::{DeviceError, Graph, Op, Part, Step, StepOutput, Value};

/// An op, with the routing before it and the norms and gates after it, which a device may fuse.
#[derive(Clone)]
pub struct OpGroup {
    pub ops: Range<usize>,
    /// The first of them that is no routing.
    pub main: usize,
    pub inputs: Vec<Value>,
    /// What it writes that later ops read.
    pub outputs: Vec<Value>,
}

/// The rows of each of a unit's inputs or outputs, end to end. The last unit's are the logits.
pub type Floats = Vec<Vec<f32>>;

pub trait Observer {
    fn before(&mut self, _unit: usize, _inputs: &mut Floats) {}
    fn after(&mut self, _unit: usize, _part: usize, _inputs: &Floats, _outputs: &Floats) {}
}

pub fn units(graph: &Graph) -> Vec<OpGroup> {
    let (ops, mut ranges) = (graph.ops(), Vec::<Range<usize>>::new());
    for (at, op) in ops.iter().enumerate().filter(|(_, op)| !keeps_output_rows(op)) {
        let follows = matches!(op, Op::AddNormed { .. } | Op::Gate { .. })
            || ops[..at].last().is_some_and(is_route);
        match ranges.last_mut() {
            Some(last) if follows && last.end == at && is_row_wise(&ops[last.start]) => {
                last.end += 1
            }
            _ => ranges.push(at..at + 1),
        }
    }
    ranges.into_iter().map(|range| OpGroup::new(graph, range)).collect()
}

impl OpGroup {
    fn new(graph: &Graph, ops: Range<usize>) -> Self {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for op in &graph.ops()[ops.clone()] {
            outputs.extend(op.outputs());
            for value in op.values() {
                if !outputs.contains(&value) && !inputs.contains(&value) {
                    inputs.push(value);
                }
            }
            let changed = op.residual().filter(|it| !outputs.contains(it));
            outputs.extend(changed);
        }
        let later = &graph.ops()[ops.end..];
        outputs.retain(|value| later.iter().any(|op| op.values().contains(value)));
        let main = ops.start + usize::from(is_route(&graph.ops()[ops.start]));
        Self { ops, main, inputs, outputs }
    }
}

/// Whether each row's result follows from that row of the inputs alone.
pub fn is_row_wise(op: &Op) -> bool {
    !matches!(
        op,
        Op::Embed { .. }
            | Op::EmbedNgrams { .. }
            | Op::ClipHeads { .. }
            | Op::StoreKv { .. }
            | Op::Attend { .. }
            | Op::Recurrent { .. }
    )
}

fn is_route(op: &Op) -> bool {
    matches!(op, Op::Route { .. })
}

pub fn keeps_output_rows(op: &Op) -> bool {
    matches!(op, Op::KeepOutputRows { .. })
}

/// Runs a step on the parts of `graph`. Either each of its rows is an output, or none is: then it
/// ends where the rows would be dropped, and the cards run the ops that they can stream.
pub fn run_op_by_op(
    (graph, units): (&Graph, &[OpGroup]),
    parts: &mut [&mut dyn Part],
    step: &Step,
    observer: &mut dyn Observer,
) -> Result<StepOutput, DeviceError> {
    let (rows, has_outputs) = (step.rows(), step.outputs().next().is_some());
    for part in parts.iter_mut() {
        part.begin(part.graph().own_share(step.clone()))?;
        part.keep(0, !has_outputs)?;
    }
    let cut = graph
        .ops()
        .iter()
        .position(keeps_output_rows)
        .filter(|_| !has_outputs)
        .unwrap_or(usize::MAX);
    let (mut buffers, mut result) = (vec![Vec::new(); graph.buffer_widths().len()], None);
    for (index, unit) in units.iter().enumerate().take_while(|(_, unit)| unit.ops.start < cut) {
        let mut inputs =
            Vec::from_iter(unit.inputs.iter().map(|&it| buffers[graph.buffer(it)].clone()));
        observer.before(index, &mut inputs);
        for (&value, floats) in unit.inputs.iter().zip(&inputs) {
            buffers[graph.buffer(value)].clone_from(floats);
        }
        let places = Vec::from_iter(
            graph.ops()[unit.ops.clone()].iter().map(|op| place(op, parts, !has_outputs)),
        );
        let mut done = unit.ops.start;
        // The host may have the first op of a unit, and a card the others.
        for run in places.chunk_by(|a, b| (a.0, a.1 + 1) == *b) {
            let (part, own) = (&mut *parts[run[0].0], run[0].1..run[0].1 + run.len());
            let piece = OpGroup::new(graph, done..done + run.len());
            done += run.len();
            piece.inputs.iter().try_for_each(|&it| part.write(it, &buffers[graph.buffer(it)]))?;
            if done == graph.ops().len() {
                part.finish(own)?;
                result = Some((run[0].0, part.collect()?));
                continue;
            }
            part.advance(own)?;
            for &value in &piece.outputs {
                buffers[graph.buffer(value)] = part.read(value, rows)?;
            }
        }
        let outputs = match &result {
            Some((_, output)) => {
                vec![output.rows.iter().flat_map(|row| &row.logits).copied().collect()]
            }
            None => unit.outputs.iter().map(|&it| buffers[graph.buffer(it)].clone()).collect(),
        };
        observer.after(index, places[0].0, &inputs, &outputs);
    }
    let (finished, output) = result.unzip();
    for (_, part) in parts.iter_mut().enumerate().filter(|(at, _)| Some(*at) != finished) {
        part.finish(0..0)?;
        part.collect()?;
    }
    Ok(output.unwrap_or_default())
}

/// The part that runs an op, and the op's number there.
pub fn place(op: &Op, parts: &[&mut dyn Part], streams: bool) -> (usize, usize) {
    let (values, weights) = (op.values(), op.weights());
    let is_same =
        |it: &Op| !keeps_output_rows(it) && it.values() == values && it.weights() == weights;
    let found = parts.iter().enumerate().rev().find_map(|(number, part)| {
        let ops = if streams { part.graph().all_ops() } else { part.graph().ops() };
        Some((number, ops.iter().position(is_same)?))
    });
    found.expect("some part has each op")
}
