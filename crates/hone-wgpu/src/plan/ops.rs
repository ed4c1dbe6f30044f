//! Which launches each op takes.

use std::ops::Range;

use hone_gpu::{Walk, launches};
use hone_graph::{LmHead, Op, Value};

use super::matmul::{Batch, Input, Target};
use super::planner::{Planner, Rows, Stage};
use crate::launch::words;
use crate::model::Model;
use crate::shaders::Variant;
use crate::shape::Shape;
use crate::tables::Sections;

/// The tokens that one workgroup of `logit_penalties.wgsl` takes.
const SLICE: usize = 1024;
/// How many launches end a plan that samples. They overwrite the logits.
pub const SAMPLING_LAUNCHES: usize = 2;

pub struct Plan {
    pub stages: Vec<Stage>,
    /// How much of the scratch buffer it uses.
    pub scratch_words: usize,
}

impl Model {
    /// The first of the ops runs on all of the step's rows. One that would launch a variant that
    /// `is_refused` takes the default settings, and then gives up the chip's features one by one.
    pub fn plan(
        &self,
        shape: Shape,
        ops: Range<usize>,
        is_refused: &dyn Fn(&Variant) -> bool,
    ) -> Plan {
        let (walk, sections) = (Walk::new(self, &shape, ops), Sections::of(self, &shape));
        let (chip, temporaries) = (self.chip, self.temporaries);
        let (subgroup, sorted) = (0, None);
        let mut planner =
            Planner { walk, model: self, chip, subgroup, sorted, shape, sections, temporaries };
        let untuned = chip.fallbacks().into_iter().map(|chip| (chip, false));
        let attempts: Vec<_> = [(chip, true)].into_iter().chain(untuned).collect();
        let mut scratch_words = temporaries.end;
        while let Some(op) = planner.walk.next_op() {
            let planned = planner.stages.len();
            let experts = match *op {
                Op::Route { routes, .. } => planner.walk.take_experts(routes),
                _ => None,
            };
            for &attempt in &attempts {
                planner.walk.stages.truncate(planned);
                (planner.chip, planner.walk.is_tuned) = attempt;
                (planner.temporaries, planner.sorted) = (temporaries, None);
                planner.add(&op, experts);
                if !launches(&planner.stages[planned..]).any(|it| is_refused(&it.variant)) {
                    break;
                }
            }
            scratch_words = planner.temporaries.end.max(scratch_words);
        }
        Plan { stages: planner.walk.stages, scratch_words }
    }
}

impl Planner<'_> {
    /// A router's `experts` share its launches, if they are next.
    fn add(&mut self, op: &Op, experts: Option<&Op>) {
        let rows = self.rows;
        match *op {
            Op::Embed { table, scale, output, .. } => self.embed(table, scale, output),
            // The runtime writes n-grams, so only the tuner plans them.
            Op::Zeros { output } | Op::EmbedNgrams { output, .. } => self.fill(None, output),
            Op::Input { output } => self.fill(Some(self.sections.embeddings), output),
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
                let (batch, input) = (Batch::dense(rows), Input::new(self.at(input), norm));
                let hidden = self.ffn_up(batch, input, ffn, &[]);
                self.multiply(batch, hidden, &[Target::new(ffn.down, self.at(residual))], true);
            }
            Op::Route { input, norm, router, routes } => {
                self.route((input, norm), router, routes, experts)
            }
            Op::AddExperts { residual, input, norm, experts } => {
                self.experts(residual, (input, norm), experts, None);
            }
            Op::Gate { input, first, gate, activation, output } => {
                self.begin_plain("gate");
                let input = Rows { at: self.at(input) + first, width: input.width };
                self.gate(rows, input, self.rows_of(gate), activation, self.rows_of(output));
            }
            Op::AddToStreams(update) => self.add_to_streams(update),
            Op::MixStreams { input, gates, output } => self.mix_streams(input, gates, output),
            Op::CompareStreams { inputs, output } => self.compare_streams(inputs, output),
            Op::MixDepths(ref mix) => self.mix_depths(mix),
            Op::Blend { inputs, gates, output } => self.blend(inputs, gates, output),
            Op::ClipHeads { input, clip, output } => self.clip_heads(input, clip, output),
            Op::MixProfiles { input, profiles, output } => {
                self.mix_profiles(input, profiles, output)
            }
            Op::Concat { inputs, output } => {
                self.begin_plain("join");
                for ((input, norm), first) in inputs.into_iter().zip([0, inputs[0].0.width]) {
                    let output = Rows { at: self.at(output) + first, width: output.width };
                    self.normalise(self.rows_of(input), output, norm, 1, None);
                }
            }
            Op::StoreKv { kv, ref attention, cache } => {
                self.prepare_heads(None, Some(kv), attention, cache);
            }
            Op::Attend { query, kv, ref attention, cache, output } => {
                self.attend(query, kv, attention, cache, output);
            }
            Op::Recurrent { ref inputs, ref layer, state, output } => {
                self.recurrent(inputs, layer, state, output);
            }
            Op::AddConvolution { residual, input, filter } => {
                self.add_convolution(residual, input, filter);
            }
            Op::KeepOutputRows { ref values } => self.keep_output_rows(values),
            Op::Logits { input, head } => self.logits(input, head),
            Op::AddPositions { residual, table, axis } => self.add_positions(residual, table, axis),
            Op::LayerNorm { input, norm, output } => self.layer_norm(input, norm, output),
            Op::Clamp { input, bounds, output } => self.clamp(input, bounds, output),
            Op::Slice { input, groups, first, output } => {
                self.slice(input, [groups, first], output)
            }
            Op::Output { input, pooling } => self.pool(input, pooling),
        }
    }

    fn logits(&mut self, input: Value, head: LmHead) {
        let (activations, vocabulary) = (&self.model.activations, self.model.graph.vocabulary());
        let (rows, target) = (self.rows, Target::new(head.weight, activations.logits));
        if let Some(norm) = head.norm.filter(|_| self.shape.wants_hidden) {
            self.begin_plain("norm");
            let hidden = Rows { at: activations.hidden_states, width: input.width };
            self.normalise(self.rows_of(input), hidden, norm, 1, None);
        }
        let input = Input::new(self.at(input), head.norm);
        self.multiply(Batch::dense(rows), input, &[target], false);
        if let Some(cap) = head.cap {
            self.begin_plain("cap");
            let (len, kernel) = (rows * vocabulary, self.kernel("soft_cap"));
            self.push(
                kernel.launch([len.div_ceil(256), 1, 1], words![activations.logits, len, cap]),
            );
        }
        if self.shape.samples {
            self.begin_plain("sampling");
            let slices = vocabulary.div_ceil(SLICE);
            let parameters = words![
                self.sections.outputs,
                activations.logits,
                vocabulary,
                self.temporaries.take(4 * rows * slices),
                activations.input_tokens,
                self.model.last_tokens,
                activations.output_tokens,
            ];
            self.push(self.kernel("logit_penalties").launch([slices, rows, 1], parameters.clone()));
            self.push(self.kernel("sample").launch([1, rows, 1], parameters));
        }
    }
}
