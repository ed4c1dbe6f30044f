//! The ops that models are made of. `reference` spells out what each one computes.

mod attention;
mod clip;
mod convolution;
mod depths;
mod encoder;
mod ffn;
mod indexer;
mod lm_head;
mod norm;
mod recurrent;
mod streams;

use std::sync::Arc;

pub use self::attention::{Attention, Mask, Pairing, Rope, ScaleGrowth};
pub use self::clip::Clip;
pub use self::convolution::SpanFilter;
pub use self::depths::DepthMix;
pub use self::encoder::{LayerNorm, Pooling};
pub use self::ffn::{Activation, Experts, Ffn, Router, Routes, Scoring};
pub use self::indexer::Indexer;
pub use self::lm_head::LmHead;
pub use self::norm::Norm;
pub use self::recurrent::{DeltaNet, Mamba, Recurrent, ShortConv, TAPS};
pub use self::streams::{Shares, StreamUpdate};
use crate::{NgramTable, Value, Weight};

/// One fused op over every row of a step. A device may run it as one kernel or several. Each matmul
/// adds its matrix's [bias](crate::Graph::bias), if that has one.
#[derive(Clone, Debug)]
pub enum Op {
    /// `output = table[token] * scale`. The model's first table `takes_embeddings` from the spans.
    Embed { table: Weight, scale: f32, takes_embeddings: bool, output: Value },
    /// The embeddings of the n-grams that end at each row, which the host looks up. The earlier
    /// tokens are the sequence's state number 0.
    EmbedNgrams { table: Arc<NgramTable>, output: Value },
    /// Starts a branch that later ops add to.
    Zeros { output: Value },
    /// The embeddings that the spans bring for all their rows.
    Input { output: Value },
    /// `output = weight · norm(input)`, for each pair. The weights may differ in type.
    Project { input: Value, norm: Option<Norm>, outputs: Vec<(Weight, Value)> },
    /// `residual += weight · input`
    AddProjection { residual: Value, input: Value, weight: Weight },
    /// `residual = (residual + norm(input)) * scale`. A shorter norm takes the row in groups.
    AddNormed { residual: Value, input: Value, norm: Norm, scale: f32 },
    /// `residual += ffn(norm(input))`. The two values are usually the same.
    AddFfn { residual: Value, input: Value, norm: Option<Norm>, ffn: Ffn },
    /// Chooses each row's experts from `norm(input)`.
    Route { input: Value, norm: Option<Norm>, router: Router, routes: Routes },
    /// `residual += experts(norm(input))`. The two values are usually the same.
    AddExperts { residual: Value, input: Value, norm: Option<Norm>, experts: Experts },
    /// `output = input[first..] * activation(gate)`. A shorter gate has one element for each head.
    Gate { input: Value, first: usize, gate: Value, activation: Activation, output: Value },
    /// Adds to a residual of several streams.
    AddToStreams(StreamUpdate),
    /// The mean over the streams of `input * sigmoid(gates)`.
    MixStreams { input: Value, gates: Value, output: Value },
    /// For each stream, the signed square root of the inputs' dot product over the root of its width.
    CompareStreams { inputs: [Value; 2], output: Value },
    /// Mixes a row's results from several depths.
    MixDepths(DepthMix),
    /// `output = (1 - tanh(gates[0])) * inputs[0] + tanh(gates[1]) * inputs[1]`
    Blend { inputs: [Value; 2], gates: [Value; 2], output: Value },
    /// `output = clip(input)`
    ClipHeads { input: Value, clip: Clip, output: Value },
    /// For each head of the input, the sum of the rows of `profiles`, each times one of its
    /// elements. That makes an [`Attention::distance_bias`].
    MixProfiles { input: Value, profiles: Weight, output: Value },
    /// Both inputs after their norms, end to end.
    Concat { inputs: [(Value, Norm); 2], output: Value },
    /// Appends each row's key and value to a cache that only later entries attend to.
    StoreKv { kv: [Value; 2], attention: Attention, cache: usize },
    /// Appends each row's `kv` key and value to cache number `cache`, unless an earlier layer
    /// has done so, and attends to it. Sliding layers number their caches apart. An encoder's
    /// layers overwrite each other's cache, so a device need not keep one.
    Attend {
        query: Value,
        kv: Option<[Value; 2]>,
        attention: Attention,
        cache: usize,
        output: Value,
    },
    /// Runs each sequence's rows in order through its recurrent state number `state`.
    Recurrent { inputs: Vec<Value>, layer: Recurrent, state: usize, output: Value },
    /// `residual += filter(input)`, over the rows of each span.
    AddConvolution { residual: Value, input: Value, filter: SpanFilter },
    /// Takes both values in `groups`. Each of the output is the input's from column `first` on, cut
    /// to fit or padded with zeros.
    Slice { input: Value, groups: usize, first: usize, output: Value },
    /// Keeps only the step's output rows of these values. Later ops run on those rows alone.
    KeepOutputRows { values: Vec<Value> },
    /// The last op of a decoder's entry.
    Logits { input: Value, head: LmHead },
    /// `residual += table[position]`, by one of the row's three positions. Only encoders have this
    /// op and those below.
    AddPositions { residual: Value, table: Weight, axis: usize },
    /// `output = norm(input)`
    LayerNorm { input: Value, norm: LayerNorm, output: Value },
    /// `output = input`, kept between the least and the most. A NaN stays.
    Clamp { input: Value, bounds: [f32; 2], output: Value },
    /// The last op of an encoder's entry. Its rows become [`crate::StepOutput::values`].
    Output { input: Value, pooling: Pooling },
}

/// All that an op names.
#[derive(Default)]
struct Operands {
    inputs: Vec<Value>,
    residual: Option<Value>,
    outputs: Vec<Value>,
    table: Option<Weight>,
    dense_matrices: Vec<Weight>,
    expert_matrices: Vec<Weight>,
    vectors: Vec<Weight>,
}

impl Op {
    /// Every value that the op reads or writes. One may come twice.
    pub fn values(&self) -> Vec<Value> {
        let Operands { inputs, residual, outputs, .. } = self.operands();
        inputs.into_iter().chain(residual).chain(outputs).collect()
    }

    /// The value that the op adds to.
    pub fn residual(&self) -> Option<Value> {
        self.operands().residual
    }

    /// The values that the op creates.
    pub fn outputs(&self) -> Vec<Value> {
        self.operands().outputs
    }

    pub fn attention(&self) -> Option<&Attention> {
        let (Self::StoreKv { attention, .. } | Self::Attend { attention, .. }) = self else {
            return None;
        };
        Some(attention)
    }

    /// The matrices that every row is multiplied by. Routed experts are not among them.
    pub fn dense_matrices(&self) -> Vec<Weight> {
        self.operands().dense_matrices
    }

    /// Those, and the stacks of routed experts.
    pub fn matrices(&self) -> Vec<Weight> {
        let it = self.operands();
        [it.dense_matrices, it.expert_matrices].concat()
    }

    /// The small tensors that are used element by element, such as norms.
    pub fn vectors(&self) -> Vec<Weight> {
        self.operands().vectors
    }

    pub fn weights(&self) -> Vec<Weight> {
        let it = self.operands();
        [Vec::from_iter(it.table), it.dense_matrices, it.expert_matrices, it.vectors].concat()
    }

    /// It has no wildcard, so a new op cannot compile until it is here.
    fn operands(&self) -> Operands {
        let mut it = Operands::default();
        match *self {
            Self::Embed { table, output, .. } => {
                (it.table, it.outputs) = (Some(table), vec![output])
            }
            Self::EmbedNgrams { output, .. } | Self::Zeros { output } | Self::Input { output } => {
                it.outputs.push(output)
            }
            Self::Project { input, norm, ref outputs } => {
                (it.dense_matrices, it.outputs) = outputs.iter().copied().unzip();
                it.read(input, norm);
            }
            Self::AddProjection { residual, input, weight } => {
                (it.residual, it.dense_matrices) = (Some(residual), vec![weight]);
                it.read(input, None);
            }
            Self::AddNormed { residual, input, norm, .. } => {
                it.residual = Some(residual);
                it.read(input, norm);
            }
            Self::AddFfn { residual, input, norm, ffn } => {
                (it.residual, it.dense_matrices) = (Some(residual), ffn.matrices().collect());
                it.read(input, norm);
            }
            Self::Route { input, norm, router, routes } => {
                it.dense_matrices.extend([router.weight].into_iter().chain(router.shared_gate));
                it.outputs.extend(routes.values());
                it.read(input, norm);
                it.vectors.extend(router.bias);
            }
            Self::AddExperts { residual, input, norm, experts } => {
                (it.residual, it.expert_matrices) =
                    (Some(residual), experts.routed.matrices().collect());
                it.dense_matrices.extend(experts.shared.iter().flat_map(Ffn::matrices));
                it.read(input, norm);
                it.inputs.extend(experts.routes.values());
            }
            Self::Gate { input, gate, output, .. } => {
                (it.inputs, it.outputs) = (vec![input, gate], vec![output])
            }
            Self::AddToStreams(StreamUpdate { streams, input, shares, normed, .. }) => {
                it.residual = Some(streams);
                it.read(input, normed.map(|(norm, _)| norm));
                it.inputs.extend(shares.map(|shares| shares.logits));
                it.outputs.extend(normed.map(|(_, output)| output));
            }
            Self::MixStreams { input, gates, output } => {
                (it.inputs, it.outputs) = (vec![input, gates], vec![output])
            }
            Self::CompareStreams { inputs, output } => {
                (it.inputs, it.outputs) = (inputs.into(), vec![output])
            }
            Self::MixDepths(ref mix) => {
                (it.inputs, it.outputs) = (mix.sources.clone(), mix.outputs.clone());
                it.vectors.push(mix.queries);
            }
            Self::Blend { inputs, gates, output } => {
                (it.inputs, it.outputs) = ([inputs, gates].concat(), vec![output])
            }
            Self::ClipHeads { input, clip, output } => {
                (it.inputs, it.outputs) = (vec![input], vec![output]);
                it.vectors.extend(clip.scales);
            }
            Self::MixProfiles { input, profiles, output } => {
                (it.inputs, it.outputs, it.vectors) = (vec![input], vec![output], vec![profiles])
            }
            Self::Concat { inputs, output } => {
                inputs.into_iter().for_each(|(input, norm)| it.read(input, norm));
                it.outputs.push(output);
            }
            Self::StoreKv { kv, ref attention, .. } => {
                (it.inputs, it.vectors) = (kv.into(), attention.vectors())
            }
            Self::Attend { query, kv, ref attention, output, .. } => {
                it.inputs.extend([query].into_iter().chain(kv.into_iter().flatten()));
                it.inputs.extend(attention.indexer.iter().flat_map(|it| [it.queries, it.key]));
                it.inputs.extend(attention.row_sinks.into_iter().chain(attention.distance_bias));
                (it.outputs, it.vectors) = (vec![output], attention.vectors());
            }
            Self::Recurrent { ref inputs, layer, output, .. } => {
                (it.inputs, it.outputs, it.vectors) =
                    (inputs.clone(), vec![output], layer.vectors());
            }
            Self::AddConvolution { residual, input, filter } => {
                (it.residual, it.vectors) = (Some(residual), vec![filter.base]);
                it.inputs = vec![input, filter.changes];
            }
            Self::KeepOutputRows { ref values } => it.inputs.extend(values),
            Self::Logits { input, head } => {
                it.dense_matrices.push(head.weight);
                it.read(input, head.norm);
            }
            Self::AddPositions { residual, table, .. } => {
                (it.residual, it.vectors) = (Some(residual), vec![table])
            }
            Self::LayerNorm { input, norm, output } => {
                (it.inputs, it.outputs) = (vec![input], vec![output]);
                it.vectors.extend([norm.weight].into_iter().chain(norm.bias));
            }
            Self::Clamp { input, output, .. } | Self::Slice { input, output, .. } => {
                (it.inputs, it.outputs) = (vec![input], vec![output])
            }
            Self::Output { input, .. } => it.inputs.push(input),
        }
        it
    }
}

impl Operands {
    fn read(&mut self, input: Value, norm: impl Into<Option<Norm>>) {
        self.inputs.push(input);
        self.vectors.extend(norm.into().map(|norm| norm.weight));
    }
}
