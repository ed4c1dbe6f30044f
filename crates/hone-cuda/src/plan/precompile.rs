//! Which kernels a model needs, over steps of every size.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use hone_graph::{
    CacheFormat, Graph, MAX_OUTPUTS, Output, PAGE_TOKENS, PageId, Sampling, Span, Step, Workload,
};
use hone_tune::Parameter;

use super::{Model, Shape, Stage, launches};
use crate::driver::Chip;
use crate::launch::Launch;
use crate::scratch::{Allotter, Scratch};
use crate::weights::Weights;
use crate::windows::Windows;
use crate::{Variant, cores, side_by_side};

const MOST_ROWS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Candidates {
    Defaults,
    /// Every setting of every stage.
    All,
}

/// The variants that `graph` needs on a mid-sized card of this architecture.
pub fn variants(
    graph: Graph,
    format: CacheFormat,
    architecture: u32,
    candidates: Candidates,
) -> BTreeSet<Variant> {
    let (mut model, rows) = (without_card(graph, format, architecture, 48), MOST_ROWS);
    let mut variants: BTreeSet<_> = model.loading().into_iter().map(|it| it.variant).collect();
    let mut add = |stages: &[Stage]| variants.extend(launches(stages).map(|it| it.variant.clone()));
    let stages = model.survey(rows);
    add(&stages);
    if candidates == Candidates::All {
        let spaces: HashMap<_, _> =
            stages.iter().map(|it| (&it.name, settings(&it.parameters))).collect();
        for round in 0..spaces.values().map(Vec::len).max().unwrap_or(0) {
            let setting = |all: &Vec<Vec<u32>>| all[round % all.len()].clone();
            model.settings =
                spaces.iter().map(|(&name, all)| (name.clone(), setting(all))).collect();
            add(&model.survey(rows));
        }
    }
    variants
}

fn without_card(graph: Graph, format: CacheFormat, architecture: u32, processors: usize) -> Model {
    let chip = Chip { architecture, processors, shared_bytes_per_processor: 100 << 10 };
    let weights = Weights::lay_out(&graph, &mut Allotter(256));
    let scratch = Scratch::lay_out(&graph, MOST_ROWS, &mut Allotter(256));
    Model { graph, format, chip, weights, scratch, tables: 0, settings: HashMap::new() }
}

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
    pub fn loading(&self) -> Vec<Launch> {
        let copier = self.graph.sliding_caches().take(1).map(|cache| Windows::copier(cache.heads));
        self.weights.repackers().into_iter().chain(copier).collect()
    }

    /// A stage of each kind that any step can have.
    pub fn survey(&self, max_rows: usize) -> Vec<Stage> {
        // While each row can be an output, every count matters. Larger steps choose their kernels by
        // the blocks of 32 rows that they fill, and from 1,024 on by those of 128.
        let decodes = (1..=MAX_OUTPUTS).map(|sequences| (sequences, 1, 0));
        let borders = (MAX_OUTPUTS..1024).step_by(32).chain((1024..=max_rows).step_by(128));
        let prefills =
            borders.flat_map(|rows| [rows, rows + 1]).map(|rows| (1, rows.min(max_rows), 0));
        let workloads = decodes.chain(prefills).chain([(1, 1, 4096)]);
        let workloads =
            workloads.map(|(sequences, rows_each, depth)| Workload { sequences, rows_each, depth });
        let plans = side_by_side(&Vec::from_iter(workloads), cores(), |&it| {
            distinct(self.plan_entries(it))
        });
        distinct(plans.into_iter().flatten())
    }

    /// The stages of the ordinary entry, the streamed ops and the draft entry.
    fn plan_entries(&self, workload: Workload) -> Vec<Stage> {
        let shape = |step: &Step| Shape::of(step, &self.divide(step));
        let mut step = random_step(workload, self.graph.vocabulary());
        let ordinary = shape(&step);
        let mut stages = self.plan(ordinary);
        stages.extend(self.graph.streamed().flat_map(|op| self.plan_ops(ordinary, op..op + 1)));
        if self.graph.draft_width().is_some() {
            // A plan reads no hidden state.
            step.spans[0].embeddings = vec![0.0];
            stages.extend(self.plan(shape(&step)));
        }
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

/// The pages of `random_step`.
pub fn workload_pages(Workload { sequences, rows_each, depth }: Workload) -> Range<PageId> {
    0..(sequences * (depth + rows_each).div_ceil(PAGE_TOKENS)) as PageId
}

/// Random tokens in the lowest slots and pages, with a token sampled for each sequence.
pub fn random_step(workload: Workload, vocabulary: usize) -> Step {
    let (mut random, mut pages) = (fastrand::Rng::with_seed(0), workload_pages(workload));
    let (pages_each, rows) = (pages.len() / workload.sequences, workload.rows_each);
    let span = |slot: usize| Span {
        slot,
        position: workload.depth,
        tokens: (0..rows).map(|_| random.u32(..vocabulary as u32)).collect(),
        pages: pages.by_ref().take(pages_each).collect(),
        outputs: vec![Output {
            row: rows - 1,
            sampling: Some(Sampling::GREEDY),
            ..Output::default()
        }],
        ..Span::default()
    };
    Step { spans: (0..workload.sequences).map(span).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A kernel that the survey misses is compiled in mid-step, which stalls every stream.
    #[test]
    fn no_step_needs_a_kernel_that_the_survey_misses() {
        let mut random = fastrand::Rng::with_seed(1);
        // A tiny model fills a few processors as a real one fills a card.
        for (preset, processors) in
            [("tiny-qwen35moe", 8), ("tiny-gemma4", 48), ("tiny-nemotron_h_moe", 3)]
        {
            let graph = hone_testkit::preset_graph(preset, "q4_k_m");
            let model = without_card(graph, CacheFormat::K8V4, 90, processors);
            let stages = model.survey(MOST_ROWS);
            let surveyed: HashSet<_> = launches(&stages).map(|launch| &launch.variant).collect();
            for _ in 0..300 {
                let (sequences, rows) = (1 << random.u32(..7), 1 << random.u32(..13));
                let sequences = random.usize(1..=sequences);
                let rows_each = (random.usize(..=rows) / sequences).max(1);
                let workload = Workload { sequences, rows_each, depth: random.usize(..3000) };
                for Launch { variant, .. } in launches(&model.plan_entries(workload)) {
                    assert!(surveyed.contains(variant), "{preset}, {workload:?}: {variant}");
                }
            }
        }
    }
}
