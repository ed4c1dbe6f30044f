//! Which launches each op takes.

use std::collections::HashMap;
use std::ops::Range;

use hone_gpu::Walk;
use hone_graph::Op;

use super::planner::{Planner, Stage};
use crate::model::Model;
use crate::shape::Shape;

impl Model {
    /// The first of the ops runs on all of the step's rows.
    pub fn plan(&self, shape: Shape, ops: Range<usize>) -> Vec<Stage> {
        let mut planner = Planner {
            walk: Walk::new(self, &shape, ops),
            model: self,
            shape,
            packed: HashMap::new(),
            chooser: Default::default(),
        };
        planner.walk.defers_zeros = true;
        while let Some(op) = planner.walk.next_op() {
            planner.add(&op);
            if self.graph.group(planner.op).len() < 2 {
                planner.packed.clear();
            }
        }
        planner.walk.stages
    }
}

impl Planner<'_> {
    /// Plans an op, and any later ones that share its launches.
    fn add(&mut self, op: &Op) {
        match op {
            Op::Embed { table, scale, output, .. } => self.embed(*table, *scale, *output),
            // The runtime writes n-grams, so only the tuner plans them.
            Op::Zeros { output } | Op::EmbedNgrams { output, .. } => self.fill(*output, false),
            Op::Input { output } => self.fill(*output, true),
            Op::Project { input, norm, outputs } => {
                let matmuls = outputs.iter().map(|&(it, output)| self.matmul(it, self.at(output)));
                let (input, matmuls) = (self.input(*input, *norm), matmuls.collect::<Vec<_>>());
                match matmuls[..] {
                    [matmul] => self.end_with_matmul(op, input, matmul),
                    _ => self.multiply(input, &matmuls, false),
                }
            }
            Op::AddProjection { residual, input, weight } => {
                let matmul = self.matmul(*weight, self.at(*residual));
                self.end_with_matmul(op, self.input(*input, None), matmul);
            }
            Op::AddFfn { residual, input, norm, ffn } => {
                let hidden = self.activated(*ffn, self.model.scratch.ffn.hidden);
                self.multiply(self.input(*input, *norm), &[hidden], false);
                let down = self.matmul(ffn.down, self.at(*residual));
                self.end_with_matmul(op, self.hidden_input(*ffn), down);
            }
            Op::Route { input, norm, router, routes } => {
                self.route(self.input(*input, *norm), *router, *routes)
            }
            Op::AddExperts { residual, input, norm, experts } => {
                let input = self.input(*input, *norm);
                match self.model.weights.stacks.layer_of(experts.routed.down) {
                    Some(layer) => self.cached_experts(layer, *residual, input, experts),
                    None => self.experts(*residual, input, experts),
                }
            }
            Op::AddNormed { .. } => self.norms(),
            Op::Gate { input, first, gate, activation, output } => {
                self.gate([*input, *gate], *first, *activation, *output);
            }
            Op::AddToStreams(update) => self.add_to_streams(*update),
            Op::MixStreams { input, gates, output } => self.mix_streams(*input, *gates, *output),
            Op::CompareStreams { inputs, output } => self.compare_streams(*inputs, *output),
            Op::MixDepths(mix) => self.mix_depths(mix),
            Op::Blend { inputs, gates, output } => self.blend(*inputs, *gates, *output),
            Op::ClipHeads { input, clip, output } => self.clip_heads(*input, *clip, *output),
            Op::MixProfiles { input, profiles, output } => {
                self.mix_profiles(*input, *profiles, *output)
            }
            Op::Concat { inputs, output } => self.concat(*inputs, *output),
            Op::StoreKv { kv, attention, cache } => {
                self.store_kv(None, Some(*kv), attention, *cache);
            }
            Op::Attend { query, kv, attention, cache, output } => {
                self.store_kv(Some(*query), *kv, attention, *cache);
                attention.indexer.inspect(|&it| self.select_blocks(attention, it, *cache));
                self.attend(*query, attention, *cache, *output);
            }
            Op::Recurrent { inputs, layer, state, output } => {
                self.recurrent(inputs, layer, *state, *output)
            }
            Op::AddConvolution { residual, input, filter } => {
                self.add_convolution(*residual, *input, *filter)
            }
            Op::KeepOutputRows { values } => self.keep_output_rows(values),
            Op::Logits { input, head } => self.logits(*input, *head),
            Op::AddPositions { residual, table, axis } => {
                self.add_positions(*residual, *table, *axis)
            }
            Op::LayerNorm { input, norm, output } => self.layer_norm(*input, *norm, *output),
            Op::Clamp { input, bounds, output } => self.clamp(*input, *bounds, *output),
            Op::Slice { input, groups, first, output } => {
                self.slice(*input, [*groups, *first], *output)
            }
            Op::Output { input, pooling } => self.pool(*input, *pooling),
        }
    }
}
