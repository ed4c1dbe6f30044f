//! Running a device with the reference's choice of experts, so that no near tie parts the two.

use std::collections::HashMap;

use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, DeviceError, Graph, Output, Part, single_sequence_step};

use crate::op_by_op::{Floats, Observer, OpGroup, run_op_by_op, units};
use crate::router_margin::Routing;

/// A lead that operands rounded to f16 cannot undo, in standard deviations of the ranks.
const MARGIN: f32 = 0.005;

/// The reference's run of a text.
pub struct Replay {
    graph: Graph,
    units: Vec<OpGroup>,
    tokens: Vec<u32>,
    /// By unit, for each position.
    choices: HashMap<usize, Vec<Vec<usize>>>,
    /// For each position.
    pub logits: Vec<Vec<f32>>,
}

/// Passes each row that a router is about to see, with its unit and its position.
struct Routers<'a, F> {
    graph: &'a Graph,
    units: &'a [OpGroup],
    position: usize,
    visit: F,
}

impl Replay {
    pub fn record(graph: &Graph, format: CacheFormat, tokens: &[u32]) -> Self {
        let (mut reference, units) = (Reference::new(graph.clone(), format), units(graph));
        let mut choices = HashMap::<usize, Vec<_>>::new();
        let note = |routing: &Routing, unit, _, row: &mut [f32]| {
            choices.entry(unit).or_default().push(routing.choice(row));
        };
        let chunks = tokens.chunks(hone_graph::MAX_OUTPUTS);
        let logits = run((graph, &units), &mut reference, chunks, note).expect("valid steps");
        Self { graph: graph.clone(), units, tokens: tokens.into(), choices, logits }
    }

    /// The device's logits at each position, in steps of these sizes. A router's input is moved
    /// just far enough to give the reference's choice, and that move counts as the device's error.
    pub fn logits_of(
        &self,
        device: &mut dyn Part,
        sizes: impl IntoIterator<Item = usize>,
    ) -> Result<Vec<Vec<f32>>, DeviceError> {
        let mut rest = &self.tokens[..];
        let chunks = sizes.into_iter().map_while(|size| {
            rest.split_off(..size.min(rest.len())).filter(|chunk| !chunk.is_empty())
        });
        let steer = |routing: &Routing, unit, position: usize, row: &mut [f32]| {
            routing.steer(row, &self.choices[&unit][position], MARGIN);
        };
        run((&self.graph, &self.units), device, chunks, steer)
    }
}

fn run<'a>(
    (graph, units): (&Graph, &[OpGroup]),
    device: &mut dyn Part,
    chunks: impl Iterator<Item = &'a [u32]>,
    visit: impl FnMut(&Routing, usize, usize, &mut [f32]),
) -> Result<Vec<Vec<f32>>, DeviceError> {
    let (mut routers, mut logits) = (Routers { graph, units, position: 0, visit }, Vec::new());
    for tokens in chunks {
        let outputs = (0..tokens.len()).map(Output::logits_of);
        let step = single_sequence_step(routers.position, tokens, outputs.collect());
        let output = run_op_by_op((graph, units), &mut [&mut *device], &step, &mut routers)?;
        logits.extend(output.rows.into_iter().map(|row| row.logits));
        routers.position += tokens.len();
    }
    Ok(logits)
}

impl<F: FnMut(&Routing, usize, usize, &mut [f32])> Observer for Routers<'_, F> {
    fn before(&mut self, unit: usize, inputs: &mut Floats) {
        let OpGroup { ops, inputs: values, .. } = &self.units[unit];
        let Some(routing) = Routing::of(self.graph, &self.graph.ops()[ops.start]) else { return };
        let input = values.iter().position(|&it| it == routing.input).expect("it is read");
        for (row, position) in inputs[input].chunks_mut(routing.input.width).zip(self.position..) {
            (self.visit)(&routing, unit, position, row);
        }
    }
}
