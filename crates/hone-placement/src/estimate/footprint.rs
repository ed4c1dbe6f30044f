//! All that estimates need of a model, read off its graph and small enough to build in.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use hone_catalog::{Quant, look_up};
use hone_graph::{CacheFormat, Cost, Entry, Graph, Op, Workload};
use hone_models::Checkpoint;
use serde::{Deserialize, Serialize};

use super::curve::Curve;
use crate::{CudaSizes, MemoryNeeds};

/// Sliding windows end at powers of two.
const DEPTHS: [usize; 8] = [0, 127, 511, 1023, 2047, 4095, 1 << 16, 1 << 17];
const ROWS: [usize; 6] = [1, 4, 16, 64, 512, 4096];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    pub shape: Shape,
    pub weight_bytes: usize,
    /// The n-gram table, which is in the file besides the weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ngram_bytes: Option<usize>,
    pub needs: MemoryNeeds,
    /// Whether attention multiplies floats, and not bytes.
    pub float_cache: bool,
    pub head_size: usize,
    /// The parameters in plain floats, in blocks of 32 and in larger blocks.
    pub parameters_by_block: [usize; 3],
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub architecture: String,
    pub parameters: usize,
    /// Those that one token is multiplied by.
    pub active_parameters: usize,
    pub layers: usize,
    pub width: usize,
    pub vocabulary: usize,
    pub context_length: usize,
}

/// The ops that run at one rate, together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub kind: Kind,
    /// They run only on the rows whose logits are wanted.
    pub outputs_only: bool,
    /// The host may take them from a GPU.
    pub hostable: bool,
    pub calls: usize,
    /// With no context.
    pub bytes_by_rows: Curve,
    /// For one row.
    pub bytes_by_depth: Curve,
    pub operations_by_depth: Curve,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Matmul,
    Experts,
    Attention,
    /// Recurrences, convolutions and whatever else works on floats.
    Other,
}

impl Footprint {
    pub fn has_experts(&self) -> bool {
        self.stages.iter().any(|stage| stage.kind == Kind::Experts)
    }

    pub fn file_bytes(&self) -> usize {
        self.weight_bytes + self.ngram_bytes.unwrap_or(0)
    }

    /// Built in, so it needs no file.
    pub fn in_catalog(quant: &Quant) -> &'static Self {
        static ALL: LazyLock<HashMap<String, Footprint>> = LazyLock::new(|| {
            let figures = serde_json::from_str(include_str!("../../data/footprints.json"));
            let mut all: HashMap<String, Footprint> = figures.expect("tested figures");
            for (name, model) in &mut all {
                model.needs.has_experts = model.has_experts();
                model.needs.encoder_bytes =
                    look_up(name).map_or(0, |it| it.0.encoder_bytes as usize);
            }
            all
        });
        &ALL[&quant.name]
    }

    /// `cuda` is `None` if CUDA lacks a kernel for the model.
    pub fn of(
        checkpoint: &Checkpoint,
        graph: &Graph,
        format: CacheFormat,
        cuda: Option<CudaSizes>,
    ) -> Self {
        let stages = stages(graph, format);
        let mut parameters_by_block = [0; 3];
        for tensor in graph.weights() {
            let class = [1, 32].partition_point(|&len| len < tensor.kind().block_len());
            parameters_by_block[class] += tensor.rows() * tensor.columns();
        }
        let key = |name: &str| {
            let key = format!("{}.{name}", checkpoint.architecture());
            checkpoint.metadata().integer(&key).unwrap_or(0) as usize
        };
        let matmuls = stages.iter().filter(|it| it.kind <= Kind::Experts);
        Self {
            shape: Shape {
                architecture: checkpoint.architecture().into(),
                parameters: parameters_by_block.iter().sum(),
                active_parameters: matmuls.map(|it| it.operations_by_depth.at(0) / 2).sum(),
                layers: key("block_count").saturating_sub(key("nextn_predict_layers")),
                width: key("embedding_length"),
                vocabulary: graph.vocabulary(),
                context_length: checkpoint.context_length(),
            },
            weight_bytes: graph.weight_bytes(),
            ngram_bytes: graph.ngram_table().map(|it| it.parts.iter().map(|it| it.size()).sum()),
            needs: MemoryNeeds::of(graph, format, cuda),
            float_cache: format == CacheFormat::F16,
            head_size: graph.caches().map(|cache| cache.head_size).max().unwrap_or(1),
            parameters_by_block,
            stages,
        }
    }
}

/// Ops are told apart by how their costs behave, so a new op needs no line here. A router counts
/// as one op with its experts.
fn stages(graph: &Graph, format: CacheFormat) -> Vec<Stage> {
    let cost = |group: &[Op], rows_each, depth| {
        let costs = group
            .iter()
            .map(|op| graph.cost(op, Workload { sequences: 1, rows_each, depth }, format));
        let (bytes, operations) = (costs.clone().map(|it| it.bytes), costs.map(|it| it.operations));
        Cost { bytes: bytes.sum(), operations: operations.sum() }
    };
    let (mut groups, mut outputs_only) = (BTreeMap::<_, Vec<&[Op]>>::new(), false);
    for (at, hostable) in graph.entry(Entry::DECODE).zip(hone_split::hostable(graph)) {
        let op @ [first, ..] = &graph.ops()[graph.group(at)] else { continue };
        outputs_only |= matches!(first, Op::KeepOutputRows { .. });
        let kind = match cost(op, 1, 0) {
            lone if cost(op, 1, 64).operations > lone.operations => Kind::Attention,
            _ if first.dense_matrices().is_empty() => Kind::Other,
            lone if cost(op, 64, 0).bytes > 1.01 * lone.bytes => Kind::Experts,
            _ => Kind::Matmul,
        };
        groups.entry((kind, outputs_only, hostable)).or_default().push(op);
    }
    let stage = |((kind, outputs_only, hostable), ops): (_, Vec<&[Op]>)| {
        let costs = |rows, depth| ops.iter().map(move |op| cost(op, rows, depth));
        let bytes = |rows, depth| costs(rows, depth).map(|it| it.bytes as usize).sum();
        let operations = |depth| costs(1, depth).map(|it| it.operations as usize).sum();
        Stage {
            kind,
            outputs_only,
            hostable,
            calls: ops.len(),
            bytes_by_rows: Curve::of(ROWS, |rows| bytes(rows, 0)),
            bytes_by_depth: Curve::of(DEPTHS, |depth| bytes(1, depth)),
            operations_by_depth: Curve::of(DEPTHS, operations),
        }
    };
    groups.into_iter().map(stage).collect()
}
