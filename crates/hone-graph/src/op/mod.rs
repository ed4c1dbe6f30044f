//! The ops that models are made of. `reference` spells out what each one computes.

mod attention;
mod ffn;
mod norm;
mod recurrent;

pub use self::attention::{Attention, Pairing, Rope};
pub use self::ffn::{Activation, Experts, Ffn, Router, Scoring, SharedExpert};
pub use self::norm::{Head, Norm};
pub use self::recurrent::{DeltaNet, Mamba, Recurrent, ShortConv, TAPS};
use crate::{Value, Weight};

/// One fused op over every row of a step. A device may run it as one kernel or several.
#[derive(Clone, Debug)]
pub enum Op {
    /// `output = table[token] * scale`
    Embed { table: Weight, scale: f32, output: Value },
    /// Starts a branch that later ops add to.
    Zeros { output: Value },
    /// Opens the draft entry with the hidden states that the spans bring.
    Input { output: Value },
    /// `output = weight · norm(input)`, for each pair. The weights may differ in type.
    Project { input: Value, norm: Option<Norm>, outputs: Vec<(Weight, Value)> },
    /// `residual += weight · input`
    AddProjection { residual: Value, input: Value, weight: Weight },
    /// `residual = (residual + norm(input)) * scale`. A shorter norm takes the row in groups.
    AddNormed { residual: Value, input: Value, norm: Norm, scale: f32 },
    /// `residual += ffn(norm(input))`. The two values are usually the same.
    AddFfn { residual: Value, input: Value, norm: Norm, ffn: Ffn },
    /// `residual += experts(norm(input))`. The two values are usually the same.
    AddExperts { residual: Value, input: Value, norm: Norm, experts: Experts },
    /// `output = input[first..] * activation(gate)`. A shorter gate has one element for each head.
    Gate { input: Value, first: usize, gate: Value, activation: Activation, output: Value },
    /// Both inputs after their norms, end to end.
    Concat { inputs: [(Value, Norm); 2], output: Value },
    /// Appends each row's key and value to a cache that only the draft entry attends to.
    StoreKv { kv: [Value; 2], attention: Attention, cache: usize },
    /// Appends each row's `kv` key and value to cache number `cache`, unless an earlier layer
    /// has done so, and attends to it causally. Sliding layers number their caches apart.
    Attend {
        query: Value,
        kv: Option<[Value; 2]>,
        attention: Attention,
        cache: usize,
        output: Value,
    },
    /// Runs each sequence's rows in order through its recurrent state number `state`.
    Recurrent { inputs: Vec<Value>, layer: Recurrent, state: usize, output: Value },
    /// Keeps only the step's output rows of these values. Later ops run on those rows alone.
    KeepOutputRows { values: Vec<Value> },
    /// An entry's last op.
    Logits { input: Value, head: Head },
}

impl Op {
    /// Every value that the op reads or writes. One may come twice.
    pub fn values(&self) -> Vec<Value> {
        let read = match self {
            Self::Embed { .. } | Self::Zeros { .. } | Self::Input { .. } => Vec::new(),
            Self::Project { input, .. }
            | Self::AddProjection { input, .. }
            | Self::AddNormed { input, .. }
            | Self::AddFfn { input, .. }
            | Self::AddExperts { input, .. }
            | Self::Logits { input, .. } => vec![*input],
            Self::Gate { input, gate, .. } => vec![*input, *gate],
            Self::Concat { inputs, .. } => inputs.map(|(input, _)| input).to_vec(),
            Self::StoreKv { kv, .. } => kv.to_vec(),
            Self::Attend { query, kv, .. } => {
                [query].into_iter().chain(kv.iter().flatten()).copied().collect()
            }
            Self::Recurrent { inputs: values, .. } | Self::KeepOutputRows { values } => {
                values.clone()
            }
        };
        read.into_iter().chain(self.residual()).chain(self.outputs()).collect()
    }

    /// The value that the op adds to.
    pub fn residual(&self) -> Option<Value> {
        match self {
            Self::AddProjection { residual, .. }
            | Self::AddNormed { residual, .. }
            | Self::AddFfn { residual, .. }
            | Self::AddExperts { residual, .. } => Some(*residual),
            Self::Embed { .. }
            | Self::Zeros { .. }
            | Self::Input { .. }
            | Self::Project { .. }
            | Self::Gate { .. }
            | Self::Concat { .. }
            | Self::StoreKv { .. }
            | Self::Attend { .. }
            | Self::Recurrent { .. }
            | Self::KeepOutputRows { .. }
            | Self::Logits { .. } => None,
        }
    }

    /// The values that the op creates.
    pub fn outputs(&self) -> Vec<Value> {
        match self {
            Self::Project { outputs, .. } => outputs.iter().map(|&(_, output)| output).collect(),
            Self::Embed { output, .. }
            | Self::Zeros { output }
            | Self::Input { output }
            | Self::Gate { output, .. }
            | Self::Concat { output, .. }
            | Self::Attend { output, .. }
            | Self::Recurrent { output, .. } => vec![*output],
            Self::AddProjection { .. }
            | Self::AddNormed { .. }
            | Self::AddFfn { .. }
            | Self::AddExperts { .. }
            | Self::StoreKv { .. }
            | Self::KeepOutputRows { .. }
            | Self::Logits { .. } => Vec::new(),
        }
    }

    pub fn attention(&self) -> Option<&Attention> {
        match self {
            Self::StoreKv { attention, .. } | Self::Attend { attention, .. } => Some(attention),
            Self::Embed { .. }
            | Self::Zeros { .. }
            | Self::Input { .. }
            | Self::Project { .. }
            | Self::AddProjection { .. }
            | Self::AddNormed { .. }
            | Self::AddFfn { .. }
            | Self::AddExperts { .. }
            | Self::Gate { .. }
            | Self::Concat { .. }
            | Self::Recurrent { .. }
            | Self::KeepOutputRows { .. }
            | Self::Logits { .. } => None,
        }
    }

    /// The matrices that every row is multiplied by. Routed experts are not among them.
    pub fn dense_matrices(&self) -> Vec<Weight> {
        match self {
            Self::Project { outputs, .. } => outputs.iter().map(|&(weight, _)| weight).collect(),
            Self::AddProjection { weight, .. } => vec![*weight],
            Self::Logits { head, .. } => vec![head.weight],
            Self::AddFfn { ffn, .. } => ffn.matrices().collect(),
            Self::AddExperts { experts, .. } => {
                let shared = experts.shared.iter().flat_map(|it| it.ffn.matrices().chain(it.gate));
                shared.chain([experts.router.weight]).collect()
            }
            Self::Embed { .. }
            | Self::Zeros { .. }
            | Self::Input { .. }
            | Self::AddNormed { .. }
            | Self::Gate { .. }
            | Self::Concat { .. }
            | Self::StoreKv { .. }
            | Self::Attend { .. }
            | Self::Recurrent { .. }
            | Self::KeepOutputRows { .. } => Vec::new(),
        }
    }

    /// Those, and the stacks of routed experts.
    pub fn matrices(&self) -> Vec<Weight> {
        let mut matrices = self.dense_matrices();
        if let Self::AddExperts { experts, .. } = self {
            matrices.extend(experts.routed.matrices());
        }
        matrices
    }

    pub fn weights(&self) -> Vec<Weight> {
        let table = if let Self::Embed { table, .. } = self { vec![*table] } else { Vec::new() };
        [table, self.matrices(), self.vectors()].concat()
    }

    /// The small tensors that are used element by element, such as norms.
    pub fn vectors(&self) -> Vec<Weight> {
        match self {
            Self::Project { norm, .. } => norm.iter().map(|norm| norm.weight).collect(),
            Self::AddNormed { norm, .. } | Self::AddFfn { norm, .. } => vec![norm.weight],
            Self::AddExperts { norm, experts: Experts { router, .. }, .. } => {
                let norms = [*norm].into_iter().chain(router.norm);
                norms.map(|norm| norm.weight).chain(router.bias).collect()
            }
            Self::Concat { inputs, .. } => inputs.map(|(_, norm)| norm.weight).to_vec(),
            Self::StoreKv { attention, .. } | Self::Attend { attention, .. } => {
                let norms = attention.norms.into_iter().flatten().map(|norm| norm.weight);
                norms.chain(attention.biases.into_iter().flatten()).collect()
            }
            Self::Recurrent { layer, .. } => layer.vectors(),
            Self::Logits { head, .. } => vec![head.norm.weight],
            Self::Embed { .. }
            | Self::Zeros { .. }
            | Self::Input { .. }
            | Self::AddProjection { .. }
            | Self::Gate { .. }
            | Self::KeepOutputRows { .. } => Vec::new(),
        }
    }
}
