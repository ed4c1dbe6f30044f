//! From a graph and a step's shape to launches, in stages that the tuner can time.

mod attention;
mod experts;
mod products;
mod recurrent;
mod tiles;
mod vectors;

use std::ops::Range;

use hone_graph::{Activation, Cost, Head, Norm, Op, Value, Weight};
use hone_tune::Parameter;

use self::products::{Batch, Input, Sorting, Target};
use crate::format::RUN;
use crate::launch::{Binding, Launch, words};
use crate::model::Model;
use crate::scratch::Allotter;
use crate::shape::Shape;
use crate::tables::Sections;
use crate::{Chip, Fragments, Variant};

/// The tokens that one workgroup of `score.wgsl` takes.
const SLICE: usize = 1024;

pub struct Plan {
    pub stages: Vec<Stage>,
    /// How much of the scratch buffer it uses.
    pub scratch_words: usize,
}

pub struct Stage {
    /// Equal for stages that run alike.
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub launches: Vec<Launch>,
    /// Among [`hone_graph::Graph::all_ops`].
    pub op: usize,
    /// `None` if it is the whole op's.
    pub cost: Option<Cost>,
    /// The address and length of floats that show whether a setting is right.
    pub result: (usize, usize),
}

/// How many launches end a plan that samples. They overwrite the logits.
pub const SAMPLING_LAUNCHES: usize = 2;

struct Planner<'a> {
    model: &'a Model,
    /// The model's, or for an op whose kernels do not compile one with fewer features.
    chip: Chip,
    /// Whether the tuner's settings apply.
    is_tuned: bool,
    /// How this op's choices of experts have been sorted, and into batches of what size.
    sorted: Option<(Sorting, usize)>,
    shape: Shape,
    sections: Sections,
    op: usize,
    /// All of the step's, and after [`Op::KeepOutputRows`] its outputs.
    rows: usize,
    has_kept_outputs: bool,
    temporaries: Allotter,
    stages: Vec<Stage>,
}

impl Model {
    pub fn plan(&self, shape: Shape) -> Plan {
        self.plan_ops(shape, self.graph.entry_for(shape.takes_draft_entry), &|_| false)
    }

    /// The first of them runs on all of the step's rows. An op that would launch a variant that
    /// `is_refused` takes the default settings, and then gives up the chip's features one by one.
    pub fn plan_ops(
        &self,
        shape: Shape,
        ops: Range<usize>,
        is_refused: &dyn Fn(&Variant) -> bool,
    ) -> Plan {
        let first_free = self.scratch.temporaries;
        let mut planner = Planner {
            model: self,
            chip: self.chip,
            is_tuned: true,
            sorted: None,
            shape,
            sections: Sections::of(self, &shape),
            op: 0,
            rows: shape.rows,
            has_kept_outputs: false,
            temporaries: first_free,
            stages: Vec::new(),
        };
        let mut scratch_words = first_free.0;
        let untuned = self.chip.fallbacks().into_iter().map(|chip| (chip, false));
        let attempts: Vec<_> = [(self.chip, true)].into_iter().chain(untuned).collect();
        for op in ops {
            let (planned, rows) = (planner.stages.len(), planner.rows);
            for &attempt in attempts.iter().filter(|_| rows > 0) {
                planner.stages.truncate(planned);
                (planner.op, planner.rows, planner.temporaries) = (op, rows, first_free);
                ((planner.chip, planner.is_tuned), planner.sorted) = (attempt, None);
                planner.add(&self.graph.all_ops()[op]);
                let mut launches = planner.stages[planned..].iter().flat_map(|it| &it.launches);
                if !launches.any(|launch| is_refused(&launch.variant)) {
                    break;
                }
            }
            scratch_words = planner.temporaries.0.max(scratch_words);
        }
        Plan { stages: planner.stages, scratch_words }
    }
}

/// The defaults, then each other value of each parameter.
pub fn candidates(parameters: &[Parameter]) -> Vec<Vec<u32>> {
    let mut all = vec![Vec::from_iter(parameters.iter().map(|it| it.default))];
    for (place, parameter) in parameters.iter().enumerate() {
        for &value in parameter.values.iter().filter(|&&value| value != parameter.default) {
            all.push([&all[0][..place], &[value], &all[0][place + 1..]].concat());
        }
    }
    all
}

fn parameter(name: &'static str, default: usize, values: &[u32]) -> Parameter {
    let mut values = [values, &[default as u32]].concat();
    values.sort_unstable();
    values.dedup();
    Parameter { name, default: default as u32, values }
}

fn activation_code(activation: Option<Activation>) -> usize {
    match activation {
        None => 0,
        Some(Activation::Silu) => 1,
        Some(Activation::Gelu) => 2,
        Some(Activation::ReluSquared) => 3,
        Some(Activation::Sigmoid) => 4,
    }
}

/// Rows in the scratch buffer.
#[derive(Clone, Copy)]
struct Rows {
    at: usize,
    width: usize,
}

impl Planner<'_> {
    fn add(&mut self, op: &Op) {
        let rows = self.rows;
        match *op {
            Op::Embed { table, scale, output } => self.embed(table, scale, output),
            Op::Zeros { output } => self.fill(None, output),
            Op::Input { output } => self.fill(Some(self.sections.given), output),
            Op::Project { input, norm, ref outputs } => {
                let target = |&(weight, output)| Target::new(weight, self.at(output));
                let targets: Vec<_> = outputs.iter().map(target).collect();
                self.multiply(
                    Batch::dense(rows),
                    Input::new(self.at(input), norm),
                    &targets,
                    false,
                );
            }
            Op::AddProjection { residual, input, weight } => {
                let (input, target) = (self.at(input), Target::new(weight, self.at(residual)));
                self.multiply(Batch::dense(rows), Input::new(input, None), &[target], true);
            }
            Op::AddNormed { residual, input, norm, scale } => {
                self.begin_plain("norm");
                self.normalise(self.rows_of(input), self.rows_of(residual), norm, 1, Some(scale));
            }
            Op::AddFfn { residual, input, norm, ffn } => {
                let (batch, input) = (Batch::dense(rows), Input::new(self.at(input), Some(norm)));
                let hidden = self.expand(batch, input, ffn, &[]);
                self.multiply(batch, hidden, &[Target::new(ffn.down, self.at(residual))], true);
            }
            Op::AddExperts { residual, input, norm, experts } => {
                self.experts(residual, input, norm, experts);
            }
            Op::Gate { input, first, gate, activation, output } => {
                self.begin_plain("gate");
                let input = Rows { at: self.at(input) + first, width: input.width };
                self.gate(rows, input, self.rows_of(gate), activation, self.rows_of(output));
            }
            Op::Concat { inputs, output } => {
                self.begin_plain("join");
                for ((input, norm), first) in inputs.into_iter().zip([0, inputs[0].0.width]) {
                    let output = Rows { at: self.at(output) + first, width: output.width };
                    self.normalise(self.rows_of(input), output, norm, 1, None);
                }
            }
            Op::StoreKv { kv: fresh, ref attention, cache } => {
                self.prepare_heads(None, Some(fresh), attention, cache);
            }
            Op::Attend { query, kv: fresh, ref attention, cache, output } => {
                self.attend(query, fresh, attention, cache, output);
            }
            Op::Recurrent { ref inputs, ref layer, state, output } => {
                self.recur(inputs, layer, state, output);
            }
            Op::KeepOutputRows { ref values } => self.keep_outputs(values),
            Op::Logits { input, head } => self.logits(input, head),
        }
    }

    /// Opens a stage, and returns the tuner's setting for it.
    fn begin<const N: usize>(
        &mut self,
        name: String,
        parameters: [Parameter; N],
        cost: Option<Cost>,
        result: (usize, usize),
    ) -> [usize; N] {
        let tuned = self.model.settings.get(&name).filter(|it| self.is_tuned && it.len() == N);
        let value = |at: usize| tuned.map_or(parameters[at].default, |it| it[at]) as usize;
        let (setting, parameters) = (std::array::from_fn(value), parameters.into());
        self.stages.push(Stage {
            name,
            parameters,
            launches: Vec::new(),
            op: self.op,
            cost,
            result,
        });
        setting
    }

    /// Opens a stage that has nothing to tune, and whose cost is mostly that of being launched.
    fn begin_plain(&mut self, name: &str) {
        let name = format!("{name} {}", Batch::dense(self.rows).phase());
        self.begin(name, [], Some(Cost::default()), (0, 0));
    }

    fn push(&mut self, launch: Launch) {
        self.stages.last_mut().expect("an open stage").launches.push(launch);
    }

    fn kernel(&self, name: &'static str) -> Variant {
        let chip = self.chip;
        Variant::of(name).with("SUBGROUPS", chip.subgroup > 0).with("ROLLED", chip.is_frugal)
    }

    /// One that multiplies tiles, on cooperative matrices if the chip has them.
    fn tile_kernel(&self, name: &'static str) -> Variant {
        self.chip.for_tiles(self.kernel(name))
    }

    /// One that multiplies in the registers of so many warps.
    fn fragment_kernel(&self, name: &'static str, warps: usize) -> Variant {
        let is_emulated = self.chip.fragments == Fragments::Emulated;
        self.kernel(name).with("WARPS", warps).with("EMULATED", is_emulated)
    }

    fn at(&self, value: Value) -> usize {
        self.model.scratch.buffers[self.model.graph.buffer(value)]
    }

    fn rows_of(&self, value: Value) -> Rows {
        Rows { at: self.at(value), width: value.width }
    }

    fn vector(&self, weight: Weight) -> usize {
        self.model.scratch.vectors[&weight]
    }

    /// Where a norm's gains are, and its epsilon.
    fn gains(&self, norm: Option<Norm>) -> (Option<usize>, f32) {
        (norm.map(|it| self.vector(it.weight)), norm.map_or(0.0, |it| it.epsilon))
    }

    fn embed(&mut self, table: Weight, scale: f32, output: Value) {
        self.begin_plain("embed");
        let Model { graph, weights, scratch, .. } = self.model;
        for part in &weights[table].parts {
            let parameters = words![
                self.sections.tokens,
                scratch.sampled,
                scratch.resolved,
                part.address,
                part.rows.start,
                part.rows.len(),
                output.width / RUN,
                scale,
                self.at(output),
            ];
            let kernel = self.kernel("embed").reading(&[graph[table].kind()]);
            let binding = Binding::Weights { shard: part.shard };
            self.push(kernel.launch([self.rows, 1, 1], parameters).binding(binding));
        }
    }

    fn fill(&mut self, source: Option<usize>, output: Value) {
        self.begin_plain("fill");
        let len = self.rows * output.width;
        let parameters = words![source, self.at(output), len];
        self.push(self.kernel("fill").launch([len.div_ceil(256), 1, 1], parameters));
    }

    /// In runs as long as the norm, or in `parts` that each have their share of it. With a
    /// `scale`, the result is added to the output.
    fn normalise(
        &mut self,
        input: Rows,
        output: Rows,
        norm: Norm,
        parts: usize,
        scale: Option<f32>,
    ) {
        let gains = &self.model.graph[norm.weight];
        let len = gains.rows() * gains.columns() / parts;
        let parameters = words![
            input.at,
            input.width,
            output.at,
            output.width,
            len,
            self.vector(norm.weight),
            if parts > 1 { len } else { 0 },
            norm.epsilon,
            scale.is_some(),
            scale.unwrap_or(1.0),
        ];
        self.push(self.kernel("normalise").launch([self.rows, input.width / len, 1], parameters));
    }

    fn gate(&mut self, rows: usize, input: Rows, gate: Rows, activation: Activation, output: Rows) {
        let (run, activation) = (output.width / gate.width, activation_code(Some(activation)));
        let parameters =
            words![input.at, input.width, gate.at, run, activation, output.at, output.width];
        self.push(self.kernel("gate").launch([rows, output.width.div_ceil(256), 1], parameters));
    }

    fn keep_outputs(&mut self, values: &[Value]) {
        let outputs = self.shape.outputs;
        if (1..self.rows).contains(&outputs) {
            self.begin_plain("keep");
            for &value in values {
                let parameters =
                    words![self.sections.rows[1], outputs, self.at(value), value.width];
                self.push(self.kernel("keep").launch([value.width.div_ceil(64), 1, 1], parameters));
            }
        }
        (self.rows, self.has_kept_outputs) = (outputs, true);
    }

    fn logits(&mut self, input: Value, head: Head) {
        let (scratch, vocabulary) = (&self.model.scratch, self.model.graph.vocabulary());
        let (rows, target) = (self.rows, Target::new(head.weight, scratch.logits));
        if self.shape.wants_hidden {
            self.begin_plain("norm");
            let hidden = Rows { at: scratch.hidden, width: input.width };
            self.normalise(self.rows_of(input), hidden, head.norm, 1, None);
        }
        let input = Input::new(self.at(input), Some(head.norm));
        self.multiply(Batch::dense(rows), input, &[target], false);
        if let Some(cap) = head.cap {
            self.begin_plain("cap");
            let (len, kernel) = (rows * vocabulary, self.kernel("cap"));
            self.push(kernel.launch([len.div_ceil(256), 1, 1], words![scratch.logits, len, cap]));
        }
        if self.shape.samples {
            self.begin_plain("sampling");
            let slices = vocabulary.div_ceil(SLICE);
            let parameters = words![
                self.sections.outputs,
                scratch.logits,
                vocabulary,
                self.temporaries.take(4 * rows * slices),
                scratch.resolved,
                scratch.sampled,
                scratch.chosen,
            ];
            self.push(self.kernel("score").launch([slices, rows, 1], parameters.clone()));
            self.push(self.kernel("choose").launch([1, rows, 1], parameters));
        }
    }
}
