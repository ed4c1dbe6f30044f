//! What a model needs over steps of every size: its kernels, and its scratch memory.

use std::collections::BTreeSet;

use hone_gpu::{Result, launches, sweep};
use hone_graph::{
    CacheFormat, DeviceError, Graph, MAX_OUTPUTS, Workload, random_step, whole_scratch_limit,
};
use hone_tune::candidates;

use super::ops::Plan;
use crate::adapter_kind::AdapterKind;
use crate::chip::Chip;
use crate::model::Model;
use crate::receipt::counting_kernel;
use crate::shaders::Variant;
use crate::shape::{Shape, shape_of};

/// A step must be able to hold a row for every output.
const LEAST_ROWS: usize = MAX_OUTPUTS;

impl Model {
    /// Steps are as large as they can be while most of what the weights leave is for context.
    pub fn fit(graph: Graph, format: CacheFormat, chip: Chip, memory: usize) -> Result<Self> {
        let rows = graph.encoder_rows().unwrap_or(chip.most_rows);
        let mut model = Self::lay_out(graph.with_padded_heads().into_owned(), format, chip, rows);
        let modest = whole_scratch_limit(memory.saturating_sub(model.weights.bytes()))
            .min(chip.binding_bytes);
        loop {
            let plans = model.shapes(model.max_rows, 0).map(|shape| model.plan_entry(shape));
            model.scratch_words = plans.map(|plan| plan.scratch_words).max().unwrap_or(0);
            let is_least = model.max_rows <= LEAST_ROWS || model.graph.is_encoder();
            if 4 * model.scratch_words <= modest || is_least {
                break;
            }
            model = Self::lay_out(model.base.graph, format, chip, model.base.max_rows / 2);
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

    pub fn usual_shapes(&self) -> impl Iterator<Item = Shape> {
        let sizes = [1, 2, 4, 8, 16, 32, 64, 512, self.max_rows].map(|it| it.min(self.max_rows));
        sizes.into_iter().flat_map(|rows| self.shapes(rows, 0).chain(self.shapes(rows, 1 << 15)))
    }

    /// What steps of the usual sizes launch.
    pub fn usual_variants(&self) -> BTreeSet<Variant> {
        let stages = Vec::from_iter(self.usual_shapes().flat_map(|it| self.plan_entry(it).stages));
        launches(&stages).map(|launch| launch.variant.clone()).collect()
    }

    /// For each entry, of one span that samples as many of its rows as it may.
    fn shapes(&self, rows_each: usize, depth: usize) -> impl Iterator<Item = Shape> + use<> {
        let step = random_step(Workload { sequences: 1, rows_each, depth }, 1);
        let shape = shape_of(&self.graph, &step, [1; 3]);
        let shape = Shape { outputs: rows_each.min(MAX_OUTPUTS), wants_hidden: true, ..shape };
        Vec::from_iter(self.graph.entries().map(|entry| Shape { entry, ..shape })).into_iter()
    }

    fn plan_entry(&self, shape: Shape) -> Plan {
        self.plan(shape, self.graph.entry(shape.entry), &|_| false)
    }
}

/// What a model takes of a device with `memory` bytes, apart from its context.
pub fn fixed_bytes(
    graph: &Graph,
    format: CacheFormat,
    kind: AdapterKind,
    memory: usize,
) -> Result<usize> {
    let model = Model::fit(graph.clone(), format, kind.usual_chip(), memory)?;
    Ok(model.bytes() + model.graph.scratch_page_bytes())
}

/// The kernels that a model runs on a chip; if it `sweeps`, under each value of each parameter,
/// and with pools that have outgrown one buffer.
pub fn variants(
    graph: Graph,
    format: CacheFormat,
    chip: Chip,
    sweeps: bool,
) -> Result<BTreeSet<Variant>> {
    let mut model = Model::fit(graph, format, chip, usize::MAX)?;
    let mut variants = model.usual_variants();
    let on_pools = variants.clone().into_iter().filter(|it| sweeps && it.shards() > 0);
    variants.extend(on_pools.map(|it| it.with("SHARDS", 2_usize)));
    variants.extend([chip.peak_kernel(), Variant::of("peak_bandwidth"), counting_kernel()]);
    let shapes = [1, 4, model.max_rows].into_iter().flat_map(|rows| model.shapes(rows, 0).take(1));
    let stages = Vec::from_iter(shapes.flat_map(|shape| model.plan_entry(shape).stages));
    for settings in sweep(&stages, candidates).into_iter().skip(1).filter(|_| sweeps) {
        model.base.settings = settings;
        variants.extend(model.usual_variants());
    }
    Ok(variants)
}
