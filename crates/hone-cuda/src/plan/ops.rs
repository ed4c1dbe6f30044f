//! The launches that run a graph for one shape of step. Planning needs no card.

mod attention;
mod delta_net;
mod division;
mod experts;
mod norms;
mod products;
mod recurrent;
mod rows;
mod survey;

use std::collections::HashMap;
use std::mem::take;
use std::ops::Range;

use hone_graph::{CacheFormat, Graph, Op, Step, Value};
use hone_tune::Parameter;

pub use self::delta_net::{ROWS_PER_CHUNK, SOLUTION_BYTES, chunks};
pub use self::division::{Division, View};
pub use self::recurrent::pending_len;
pub use self::survey::{Candidates, random_step, variants, workload_pages};
use crate::driver::{Address, Chip};
use crate::launch::Launch;
use crate::scratch::Scratch;
use crate::tables::replayed_rows;
use crate::weights::Weights;

/// What a plan depends on besides the step's shape.
pub struct Model {
    pub graph: Graph,
    pub format: CacheFormat,
    pub chip: Chip,
    pub weights: Weights,
    pub scratch: Scratch,
    /// Where the step's tables are.
    pub tables: Address,
    /// By stage name. Other stages use their defaults.
    pub settings: HashMap<String, Vec<u32>>,
}

/// Steps of one shape differ only in their tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub takes_draft_entry: bool,
    pub rows: usize,
    pub spans: usize,
    pub outputs: usize,
    pub samples: bool,
    pub wants_hidden: bool,
    pub replayed_rows: usize,
    pub replayed_spans: usize,
    /// Zero if DeltaNet goes row by row.
    pub chunks: usize,
    /// For each view, the padded lengths of attention's two work lists.
    pub work: [[usize; 2]; View::COUNT],
    /// Whether some row has so many partial results that several warps should merge them.
    pub finely_split: [bool; View::COUNT],
}

impl Shape {
    pub fn of(step: &Step, divisions: &[Division; View::COUNT]) -> Self {
        let replayed = || step.spans.iter().map(replayed_rows);
        Self {
            takes_draft_entry: step.takes_draft_entry(),
            rows: step.rows(),
            spans: step.spans.len(),
            outputs: step.outputs().count(),
            samples: step.outputs().any(|(_, output, _)| output.sampling.is_some()),
            wants_hidden: step.outputs().any(|(_, output, _)| output.hidden),
            replayed_rows: replayed().sum(),
            replayed_spans: replayed().filter(|&rows| rows > 0).count(),
            chunks: delta_net::chunk_count(step),
            work: divisions.each_ref().map(Division::padded_lens),
            finely_split: divisions.each_ref().map(Division::is_fine),
        }
    }
}

/// Launches that are tuned and timed together. Stages of one name share a setting.
pub struct Stage {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub launches: Vec<Launch>,
    pub cost: Cost,
    /// Floats that the stage writes and no setting may change: their address and number.
    pub result: (Address, usize),
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub bytes: f64,
    pub operations: f64,
    /// The same for each token of context, and for each pair of a row and a token that it sees.
    pub bytes_per_token: f64,
    pub operations_per_pair: f64,
    /// The most tokens that a row sees.
    pub window: Option<usize>,
}

/// A parameter's name, its default and its other values.
type Choice<'a> = (&'static str, usize, &'a [usize]);

pub fn launches(stages: &[Stage]) -> impl Iterator<Item = &Launch> + Clone {
    stages.iter().flat_map(|stage| &stage.launches)
}

impl Model {
    pub fn plan(&self, shape: Shape) -> Vec<Stage> {
        self.plan_ops(shape, self.graph.entry_for(shape.takes_draft_entry))
    }

    /// The first of them runs on all of the step's rows.
    pub fn plan_ops(&self, shape: Shape, ops: Range<usize>) -> Vec<Stage> {
        let (zeros, stages) = Default::default();
        let mut planner = Planner { model: self, shape, rows: shape.rows, ops: &[], zeros, stages };
        for run in self.graph.runs(ops) {
            planner.ops = run;
            while planner.rows > 0 && !planner.ops.is_empty() {
                planner.advance();
            }
            if planner.rows > 0 {
                take(&mut planner.zeros).into_iter().for_each(|value| planner.fill(value, false));
            }
        }
        planner.stages
    }

    /// The stored value of the stage's parameter number `index`, if that is one of the choices.
    fn choose(&self, name: &str, index: usize, (_, default, others): Choice) -> usize {
        let stored = self.settings.get(name).and_then(|setting| setting.get(index));
        stored.map(|&it| it as usize).filter(|it| others.contains(it)).unwrap_or(default)
    }
}

struct Planner<'a> {
    model: &'a Model,
    shape: Shape,
    /// All of the step's rows, and later its output rows.
    rows: usize,
    /// Those that are still to be planned.
    ops: &'a [Op],
    /// Values that are zero, but that nothing has written yet.
    zeros: Vec<Value>,
    stages: Vec<Stage>,
}

impl Planner<'_> {
    /// Plans the next op, and any later ones that share its launches.
    fn advance(&mut self) {
        let (op, later) = self.ops.split_first().expect("an op is left");
        if !matches!(op, Op::KeepOutputRows { .. }) {
            self.write_zeros_read_by(op);
        }
        if let Op::AddNormed { .. } = op {
            return self.norms();
        }
        self.ops = later;
        match op {
            Op::Embed { table, scale, output } => self.embed(*table, *scale, *output),
            Op::Zeros { output } => self.zeros.push(*output),
            Op::Input { output } => self.fill(*output, true),
            Op::Project { input, norm, outputs } => {
                let products =
                    outputs.iter().map(|&(it, output)| self.product(it, self.at(output)));
                let (input, products) = (self.input(*input, *norm), products.collect::<Vec<_>>());
                match products[..] {
                    [product] => self.end_with_product(op, input, product),
                    _ => self.multiply(input, &products, false),
                }
            }
            Op::AddProjection { residual, input, weight } => {
                let product = self.product(*weight, self.at(*residual));
                self.end_with_product(op, self.input(*input, None), product);
            }
            Op::AddFfn { residual, input, norm, ffn } => {
                let hidden = self.activated(*ffn, self.model.scratch.ffn.hidden);
                self.multiply(self.input(*input, Some(*norm)), &[hidden], false);
                let down = self.product(ffn.down, self.at(*residual));
                self.end_with_product(op, self.hidden_input(*ffn), down);
            }
            Op::AddExperts { residual, input, norm, experts } => {
                self.experts([*residual, *input], *norm, experts)
            }
            Op::AddNormed { .. } => unreachable!("planned above"),
            Op::Gate { input, first, gate, activation, output } => {
                self.gate([*input, *gate], *first, *activation, *output);
            }
            Op::Concat { inputs, output } => self.join(*inputs, *output),
            Op::StoreKv { kv: fresh, attention, cache } => {
                self.append(None, Some(*fresh), attention, *cache);
            }
            Op::Attend { query, kv: fresh, attention, cache, output } => {
                self.append(Some(*query), *fresh, attention, *cache);
                self.attend(*query, attention, *cache, *output);
            }
            Op::Recurrent { inputs, layer, state, output } => {
                self.recur(inputs, layer, *state, *output)
            }
            Op::KeepOutputRows { values } => self.keep_output_rows(values),
            Op::Logits { input, head } => self.logits(*input, *head),
        }
    }

    fn write_zeros_read_by(&mut self, op: &Op) {
        let values = op.values();
        for value in take(&mut self.zeros) {
            let uses = values.iter().filter(|&&it| it == value).count();
            match uses > usize::from(op.residual() == Some(value)) {
                true => self.fill(value, false),
                false => self.zeros.push(value),
            }
        }
    }

    /// Whether the residual holds anything. If not, the caller writes it in place of adding.
    fn adds_to(&mut self, residual: Value) -> bool {
        self.zeros.extract_if(.., |it| *it == residual).count() == 0
    }

    fn at(&self, value: Value) -> Address {
        self.model.scratch.values[self.model.graph.buffer(value)]
    }

    /// Opens a stage, and returns the value of each of its parameters.
    fn stage<const N: usize>(
        &mut self,
        name: String,
        choices: [Choice; N],
        cost: Cost,
        result: (Address, usize),
    ) -> [usize; N] {
        let (parameters, launches) = (Vec::new(), Vec::new());
        self.stages.push(Stage { name, parameters, launches, cost, result });
        choices.map(|choice| self.parameter(choice))
    }

    /// Gives the open stage another parameter, and returns its value.
    fn parameter(&mut self, choice @ (name, default, others): Choice) -> usize {
        let stage = self.stages.last_mut().expect("a stage is open");
        let mut values: Vec<u32> = others.iter().chain([&default]).map(|&it| it as u32).collect();
        values.sort_unstable();
        values.dedup();
        stage.parameters.push(Parameter { name, default: default as u32, values });
        self.model.choose(&stage.name, stage.parameters.len() - 1, choice)
    }

    /// Opens a stage that has nothing to tune, and moves this many floats.
    fn plain_stage(&mut self, name: &str, floats: usize) {
        let cost = Cost { bytes: 4.0 * floats as f64, ..Cost::default() };
        self.stage(format!("{name} {}", self.size_class()), [], cost, (0, 0));
    }

    /// Ends a stage's name, since the best setting depends on the number of rows.
    fn size_class(&self) -> &'static str {
        match self.rows {
            1 => "decode",
            2..=8 => "batch",
            9..=16 => "batch of 16",
            17..=32 => "batch of 32",
            _ => "prefill",
        }
    }

    fn push(&mut self, launch: Launch) {
        self.stages.last_mut().expect("a stage is open").launches.push(launch);
    }
}
