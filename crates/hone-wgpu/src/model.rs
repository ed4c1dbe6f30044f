//! A graph as it lies on a chip. All of this is known without a device.

use std::collections::{BTreeSet, HashMap};

use hone_graph::{CacheFormat, DeviceError, Graph, Op, Rope, Workload};

use crate::scratch::Scratch;
use crate::shape::Shape;
use crate::weights::Weights;
use crate::{AdapterKind, Chip, Result, Variant};

/// A step must be able to hold a row for every output.
const LEAST_ROWS: usize = hone_graph::MAX_OUTPUTS;

pub struct Model {
    pub graph: Graph,
    pub format: CacheFormat,
    pub chip: Chip,
    pub weights: Weights,
    pub max_rows: usize,
    pub scratch: Scratch,
    pub scratch_words: usize,
    /// The distinct ones.
    pub ropes: Vec<Rope>,
    /// The tuner's, by the name of a stage.
    pub settings: HashMap<String, Vec<u32>>,
}

impl Model {
    /// Steps are as large as they can be while most of what the weights leave is for context.
    pub fn new(graph: Graph, format: CacheFormat, chip: Chip, memory: usize) -> Result<Self> {
        let mut ropes = Vec::new();
        for attention in graph.all_ops().iter().filter_map(Op::attention) {
            if !ropes.contains(&attention.rope) {
                ropes.push(attention.rope.clone());
            }
        }
        let mut model = Self {
            weights: Weights::lay_out(&graph, chip.shard_bytes),
            max_rows: chip.most_rows,
            scratch: Scratch::lay_out(&graph, chip.most_rows),
            scratch_words: 0,
            settings: HashMap::new(),
            graph,
            format,
            chip,
            ropes,
        };
        let modest = (memory.saturating_sub(model.weights.bytes()) / 3).min(chip.binding_bytes);
        loop {
            let largest = Workload { sequences: 1, rows_each: model.max_rows, depth: 0 };
            let plans = model.entries().map(|it| model.plan(Shape::with_all_outputs(largest, it)));
            model.scratch_words = plans.map(|plan| plan.scratch_words).max().unwrap_or(0);
            if 4 * model.scratch_words <= modest || model.max_rows <= LEAST_ROWS {
                break;
            }
            model.max_rows /= 2;
            model.scratch = Scratch::lay_out(&model.graph, model.max_rows);
        }
        let needed =
            4 * model.weights.shard_words.iter().fold(model.scratch_words, |a, &b| a.max(b));
        if needed > chip.binding_bytes {
            let [needed, most] = [needed, chip.binding_bytes].map(|it| it >> 20);
            return Err(DeviceError::Failed(format!(
                "the model needs {needed} MiB in one buffer, but this GPU allows {most} MiB"
            )));
        }
        Ok(model)
    }

    pub fn bytes(&self) -> usize {
        self.weights.bytes() + 4 * self.scratch_words
    }

    /// Whether each is the draft entry.
    fn entries(&self) -> impl Iterator<Item = bool> + use<> {
        [false].into_iter().chain(self.graph.draft_width().map(|_| true))
    }

    pub fn usual_shapes(&self) -> impl Iterator<Item = Shape> {
        [1, 2, 4, 8, 16, 32, 64, 512, self.max_rows].into_iter().flat_map(move |rows| {
            self.entries().flat_map(|it| [(0, it), (1 << 15, it)]).map(move |(depth, entry)| {
                let workload = Workload { sequences: 1, rows_each: rows.min(self.max_rows), depth };
                Shape::with_all_outputs(workload, entry)
            })
        })
    }

    /// What steps of the usual sizes launch.
    pub fn usual_variants(&self) -> BTreeSet<Variant> {
        let stages = self.usual_shapes().flat_map(|shape| self.plan(shape).stages);
        stages.flat_map(|stage| stage.launches).map(|launch| launch.variant).collect()
    }
}

/// What a model takes of a device with `memory` bytes, apart from its context.
pub fn fixed_bytes(
    graph: &Graph,
    format: CacheFormat,
    kind: AdapterKind,
    memory: usize,
) -> Result<usize> {
    Model::new(graph.clone(), format, kind.usual_chip(), memory).map(|model| model.bytes())
}

/// The kernels that a model runs on a chip; with `candidates`, under each value of each parameter.
pub fn variants(
    graph: Graph,
    format: CacheFormat,
    chip: Chip,
    candidates: bool,
) -> Result<BTreeSet<Variant>> {
    let mut model = Model::new(graph, format, chip, usize::MAX)?;
    let mut variants = model.usual_variants();
    variants.extend([chip.peak_kernel(), Variant::of("copy")]);
    let plans = [1, 4, model.max_rows].map(|rows_each| {
        model.plan(Shape::with_all_outputs(Workload { sequences: 1, rows_each, depth: 0 }, false))
    });
    let settings =
        |stage: crate::plan::Stage| (stage.name, crate::plan::candidates(&stage.parameters));
    let all: Vec<_> = plans.into_iter().flat_map(|plan| plan.stages).map(settings).collect();
    for round in 1..all.iter().map(|it| it.1.len()).max().filter(|_| candidates).unwrap_or(0) {
        let of_round =
            all.iter().filter_map(|(name, it)| Some((name.clone(), it.get(round)?.clone())));
        model.settings = of_round.collect();
        variants.extend(model.usual_variants());
    }
    Ok(variants)
}
