//! Routed experts that the GPU holds only some of.

use hone_gpu::Fields;
use hone_graph::{Experts, Value};

use super::input::Input;
use super::planner::Planner;
use crate::experts::{FETCHED_WORD, Layer, STACKS};
use crate::launch::Variant;
use crate::weights::repack_some;

/// As in `expert_cache.cu`.
const THREADS: usize = 512;
/// Each of them polls the host's memory.
const MOST_ADDING_BLOCKS: usize = 32;
/// Their loads are several times what the bus carries while one of them is under way.
const FETCHING_BLOCKS: usize = 24;

impl Planner<'_> {
    /// For layer `number` of the [`crate::experts::StackLayout`].
    pub fn cached_experts(
        &mut self,
        number: usize,
        residual: Value,
        input: Input,
        experts: &Experts,
    ) {
        let layout = &self.model.weights.stacks;
        let (layer, rows, first) = (&layout.layers[number], self.rows, number * layout.per_layer);
        let stacks: [_; STACKS] = std::array::from_fn(|at| &layer.stacks[at % layer.stacks.len()]);
        let kernel = Variant::of("expert_cache.cu").with("EXPERTS", layer.count);
        let mailbox = layout.mailbox.unwrap_or_default();
        let fetched = layout.mailbox.map_or(0, |_| layout.most_fetched(layer));
        let fetched = fetched.min(rows * layer.used);

        self.begin_plain("place experts", rows * input.columns);
        let launch = kernel.launch("place_experts", [1; 3], THREADS);
        let launch = launch.wide(stacks.map(|it| it.slice.address));
        let launch = launch.wide(stacks.map(|it| layout.passing(layer, it).tiles.address));
        let launch = launch.wide(stacks.map(|it| it.slice.slice_bytes())).wide([layout.zeros]);
        let launch =
            launch.wide([layout.slots + 8 * first, layout.places, layout.uses + 4 * first]);
        let launch = launch.wide([self.at(experts.routes.choices), layout.handover()]);
        let launch = launch.wide([mailbox.words, mailbox.choices, input.address, mailbox.input]);
        let quads = rows * input.columns / 4;
        self.push(launch.ints([rows * layer.used, quads, number, rows, fetched]));
        if fetched > 0 {
            self.fetch_experts(&kernel, layer, fetched);
        }

        self.experts(residual, input, experts);
        if layout.mailbox.is_some() {
            let quads = rows * residual.width / 4;
            self.begin_plain("add misses", 12 * quads);
            let blocks = quads.div_ceil(THREADS).min(MOST_ADDING_BLOCKS);
            let launch = kernel.launch("add_misses", [blocks, 1, 1], THREADS);
            let launch =
                launch.wide([self.at(residual), mailbox.sums, layout.handover(), mailbox.words]);
            self.push(launch.ints([quads]));
        }
    }

    fn fetch_experts(&mut self, kernel: &Variant, layer: &Layer, most: usize) {
        let layout = &self.model.weights.stacks;
        let stacks: [_; STACKS] = std::array::from_fn(|at| layer.stacks.get(at));
        let launch = kernel.launch("fetch_experts", [FETCHING_BLOCKS, 1, 1], THREADS);
        let launch = launch.wide(stacks.map(|it| it.and_then(|it| it.pinned).unwrap_or(0)));
        let launch =
            launch.wide(stacks.map(|it| it.map_or(0, |it| layout.passing(layer, it).rows)));
        let launch = launch.wide(stacks.map(|it| it.map_or(0, |it| it.expert_bytes() / 16)));
        self.push(launch.wide([layout.handover()]));
        for stack in &layer.stacks {
            let mut passing = layout.passing(layer, stack);
            passing.tiles.slices = most;
            let count = layout.handover() + 4 * FETCHED_WORD;
            self.push(repack_some(&passing.tiles, passing.rows, count));
        }
    }
}
