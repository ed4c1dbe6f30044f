//! Which kernels a model needs, over steps of every size.

use std::collections::HashSet;
use std::ops::Range;

use hone_gpu::{Arena, launches, sweep};
use hone_graph::{CacheFormat, Entry, Graph, MAX_OUTPUTS, Workload, parallel, random_step};
use hone_tune::Parameter;

use super::planner::Stage;
use crate::driver::Chip;
use crate::features::Features;
use crate::launch::Launch;
use crate::memory_needs::MAX_ROWS;
use crate::model::Model;
use crate::pending_step::copy_words;
use crate::scratch::Scratch;
use crate::shape::shape_of;
use crate::sliding_window::Windows;
use crate::weights::Weights;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Candidates {
    Defaults,
    /// Every setting of every stage.
    All,
}

/// A launch of each kernel that `graph` needs on a card of this architecture and size.
pub fn kernels(
    graph: Graph,
    format: CacheFormat,
    (architecture, multiprocessors): (u32, usize),
    candidates: Candidates,
) -> Vec<Launch> {
    let mut model = without_gpu(graph, format, architecture, multiprocessors);
    let mut all = model.launches_outside_steps();
    let rounds = match candidates {
        Candidates::Defaults => vec![Default::default()],
        Candidates::All => sweep(&model.usual_stages(), settings),
    };
    for settings in rounds {
        model.base.settings = settings;
        all.extend(launches(&model.usual_stages()).cloned());
    }
    let mut seen = HashSet::new();
    all.retain(|it| seen.insert((it.variant.clone(), it.entry, it.shared_bytes)));
    all
}

fn without_gpu(
    graph: Graph,
    format: CacheFormat,
    architecture: u32,
    multiprocessors: usize,
) -> Model {
    let chip = Chip { architecture, multiprocessors, shared_bytes_per_multiprocessor: 100 << 10 };
    let graph = graph.with_padded_heads().into_owned();
    let weights = Weights::lay_out(&graph, &mut Arena::of_bytes(256));
    let (base, features) = (hone_gpu::Model::new(graph, format, MAX_ROWS[0]), Features::ALL);
    let mut model = Model { base, chip, features, weights, scratch: Scratch::default(), tables: 0 };
    model.lay_out_scratch(model.max_rows, 256);
    model
}

/// Every combination.
fn settings(parameters: &[Parameter]) -> Vec<Vec<u32>> {
    parameters.iter().fold(vec![Vec::new()], |settings, parameter| {
        let extend = |setting: &Vec<u32>| {
            parameter
                .values
                .iter()
                .map(|&value| [&setting[..], &[value]].concat())
                .collect::<Vec<_>>()
        };
        settings.iter().flat_map(extend).collect()
    })
}

impl Model {
    /// A launch of each kernel that runs outside of steps.
    pub fn launches_outside_steps(&self) -> Vec<Launch> {
        let copier = self.graph.sliding_caches().take(1).map(|cache| Windows::copier(cache.heads));
        self.weights.repackers().into_iter().chain(copier).chain([copy_words(0, 0, 1)]).collect()
    }

    /// A stage of each kind that any step can have.
    pub fn usual_stages(&self) -> Vec<Stage> {
        let max_rows = self.max_rows;
        // While each row can be an output, every count matters. Larger steps choose their kernels by
        // the blocks of 32 rows that they fill, and from 1,024 on by those of 128.
        let decodes = (1..=MAX_OUTPUTS).map(|sequences| (sequences, 1, 0));
        let borders = (MAX_OUTPUTS..1024).step_by(32).chain((1024..=max_rows).step_by(128));
        let prefills =
            borders.flat_map(|rows| [rows, rows + 1]).map(|rows| (1, rows.min(max_rows), 0));
        let (deep, drafts) = ([(1, 1, 4096), (3, 1, 4096)], [(1, 2, 0), (MAX_OUTPUTS, 2, 0)]);
        let workloads = decodes.chain(prefills).chain(deep).chain(drafts);
        let workloads =
            workloads.map(|(sequences, rows_each, depth)| Workload { sequences, rows_each, depth });
        let plans = parallel::map(&Vec::from_iter(workloads), parallel::cores(), |&it| {
            distinct(self.plan_entries(it))
        });
        distinct(plans.into_iter().flatten())
    }

    /// The stages of every entry and of the streamed ops.
    fn plan_entries(&self, workload: Workload) -> Vec<Stage> {
        let mut step = random_step(workload, self.graph.vocabulary());
        step.spans[0].outputs[0].hidden = true;
        let mut plan = |entry: Entry, ops: &[Range<usize>]| {
            step.entry = entry;
            let shape = shape_of(&step, &self.split_attention(&step));
            Vec::from_iter(ops.iter().flat_map(|ops| self.plan(shape, ops.clone())))
        };
        let streamed = Vec::from_iter(self.graph.streamed().map(|op| self.graph.group(op)));
        let mut stages = plan(Entry::DECODE, &streamed);
        stages.extend(self.graph.entries().flat_map(|it| plan(it, &[self.graph.entry(it)])));
        stages
    }
}

fn distinct(stages: impl IntoIterator<Item = Stage>) -> Vec<Stage> {
    let mut seen = HashSet::new();
    let is_new = |stage: &Stage| {
        let kernels = stage.launches.iter().map(|launch| launch.variant.clone());
        seen.insert((stage.name.clone(), kernels.collect::<Vec<_>>()))
    };
    stages.into_iter().filter(is_new).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A kernel that is not precompiled is compiled in mid-step, which stalls every stream.
    #[test]
    fn every_steps_kernels_are_precompiled() {
        let mut random = fastrand::Rng::with_seed(1);
        // A tiny model fills a few multiprocessors as a real one fills a GPU.
        for (preset, multiprocessors) in
            [("tiny-qwen35moe", 8), ("tiny-gemma4", 48), ("tiny-nemotron_h_moe", 3)]
        {
            let graph = hone_testkit::preset_graph(preset, "q4_k_m");
            let model = without_gpu(graph, CacheFormat::K8V4, 90, multiprocessors);
            let stages = model.usual_stages();
            let precompiled: HashSet<_> = launches(&stages).map(|launch| &launch.variant).collect();
            for _ in 0..300 {
                let (sequences, rows) = (1 << random.u32(..7), 1 << random.u32(..13));
                let sequences = random.usize(1..=sequences);
                let rows_each = (random.usize(..=rows) / sequences).max(1);
                let workload = Workload { sequences, rows_each, depth: random.usize(..3000) };
                for Launch { variant, .. } in launches(&model.plan_entries(workload)) {
                    assert!(precompiled.contains(variant), "{preset}, {workload:?}: {variant}");
                }
            }
        }
    }
}
