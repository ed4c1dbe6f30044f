//! Routed experts: choice by choice for a few rows, and sorted into tiles for many.

use hone_graph::{Experts, Norm, Op, Router, Routes, Scoring, Value, Weight};

use super::gemm::{LEAST_TILE_TOKENS, most_batches, room_for};
use super::matmul::{Batch, Fusion, Input, Routing, Target};
use super::planner::{Planner, Sorting};
use crate::launch::{Word, words};

/// Tiles pay once an expert has more choices than this on average.
const MOST_CHOICES_EACH: usize = 4;
/// A lane that chooses among more would run out of registers.
const MOST_LANE_EXPERTS: usize = 32;

/// What is left to do of a router.
pub struct PendingRouter {
    /// Its matmuls, if they are to join the shared expert's.
    targets: Vec<Target>,
    /// What `route.wgsl` and `fused_routing.wgsl` take of it: its logits, bias, scoring and total.
    settings: [u32; 4],
}

impl Planner<'_> {
    pub fn route(
        &mut self,
        input: (Value, Option<Norm>),
        router: Router,
        routes: Routes,
        next: Option<&Op>,
    ) {
        let logits = self.temporaries.take(self.rows * routes.count);
        let shared_gate = router.shared_gate.zip(routes.shared_gate.map(|it| self.at(it)));
        let targets = [(router.weight, logits)].into_iter().chain(shared_gate);
        let mut targets = Vec::from_iter(targets.map(|(weight, at)| Target::new(weight, at)));
        let (bias, is_sigmoid) =
            (router.bias.map(|it| self.vector(it)), router.scoring == Scoring::Sigmoid);
        let settings = [logits.word(), bias.word(), is_sigmoid.word(), router.total.word()];
        let next = match next {
            Some(&Op::AddExperts { residual, input, norm, experts }) => {
                Some((residual, (input, norm), experts))
            }
            _ => None,
        };
        if next.is_none_or(|(_, theirs, experts)| theirs != input || experts.shared.is_none()) {
            let input = Input::new(self.at(input.0), input.1);
            self.multiply(Batch::dense(self.rows), input, &std::mem::take(&mut targets), false);
        }
        let Some((residual, input, experts)) = next else { return self.choose(routes, settings) };
        self.experts(residual, input, experts, Some(PendingRouter { targets, settings }));
    }

    fn choose(&mut self, routes: Routes, settings: [u32; 4]) {
        self.begin_plain("routing");
        let sizes = words![routes.count, routes.used, self.at(routes.choices)];
        let kernel = self.kernel("route").with("EXPERTS", room_for(routes.count));
        self.push(kernel.launch([self.rows, 1, 1], [&settings[..], &sizes].concat()));
    }

    pub fn experts(
        &mut self,
        residual: Value,
        (input, norm): (Value, Option<Norm>),
        layer: Experts,
        router: Option<PendingRouter>,
    ) {
        let (Experts { routed, shared, .. }, rows, width) = (layer, self.rows, input.width);
        let (Routes { count: experts, used, .. }, routes) =
            (layer.routes, self.at(layer.routes.choices));
        let (dense, choices) = (Batch::dense(rows), rows * used);
        let input = Input::new(self.at(input), norm);
        let mut take = |words| self.temporaries.take(words);
        let most = most_batches(choices, experts, LEAST_TILE_TOKENS);
        let [inward, outward] =
            [(); 2].map(|()| Sorting { order: take(choices), batches: take(4 * most) });
        let (results, shared_results) = (take(choices * width), shared.map(|_| take(rows * width)));
        if let Some((shared, output)) = shared.zip(shared_results) {
            let hidden =
                self.ffn_up(dense, input, shared, router.as_ref().map_or(&[], |it| &it.targets));
            self.multiply(dense, hidden, &[Target::new(shared.down, output)], false);
        }

        let (chip, weights) = (self.chip, &self.model.weights);
        let is_whole = |weight: Weight| weights[weight].parts.len() == 1;
        // A frugal chip fuses few layers, since each tensor type would take two more kernels.
        let may_fuse = !dense.is_tiled && (!chip.is_frugal || shared.is_some());
        let lanes = if chip.subgroup > 0 { chip.smallest_subgroup } else { 0 };
        let chooses = may_fuse
            && (used <= lanes && experts <= MOST_LANE_EXPERTS * lanes)
            && (is_whole(routed.up) && self.can_fuse_gate(routed));
        let is_tiled = dense.is_tiled && choices > MOST_CHOICES_EACH * experts;
        let batch = |spread, sorting, fusion| {
            let routing = Routing { routes, used, experts, spread, sorting, fusion };
            Batch { rows, is_tiled, routing: Some(routing) }
        };

        let (next, settings) = (self.stages.len(), router.map(|it| it.settings));
        settings.filter(|_| !chooses).into_iter().for_each(|it| self.choose(layer.routes, it));
        let fusion = settings.filter(|_| chooses).map(Fusion::Route);
        let hidden = self.ffn_up(batch(used, inward, fusion), input, routed, &[]);
        // It needs nothing of the shared expert's second half.
        self.walk.stages[next].launches[0].overlaps = shared.is_some();

        let gates = layer.routes.shared_gate.map(|it| self.at(it));
        if may_fuse && is_whole(routed.down) && self.model.graph.bias(routed.down).is_none() {
            let mixing = [used.word(), shared_results.word(), gates.word()];
            let target = Target::new(routed.down, self.at(residual));
            return self.multiply(
                batch(1, outward, Some(Fusion::Combine(mixing))),
                hidden,
                &[target],
                true,
            );
        }
        self.multiply(batch(1, outward, None), hidden, &[Target::new(routed.down, results)], false);
        self.begin_plain("combining");
        let parameters =
            words![self.at(residual), width, results, routes, used, shared_results, gates];
        self.push(
            self.kernel("combine_experts").launch([rows, width.div_ceil(256), 1], parameters),
        );
    }
}
