//! Routed experts: choice by choice for a few rows, and sorted into tiles for many.

use hone_graph::{Experts, Norm, Scoring, Value, Weight};

use super::gemm::{LEAST_TILE_TOKENS, most_batches, room_for};
use super::matmul::{Batch, Fusion, Input, Routing, Target};
use super::planner::{Planner, Sorting};
use crate::launch::{Word, words};

/// Tiles pay once an expert has more choices than this on average.
const MOST_CHOICES_EACH: usize = 4;
/// A lane that chooses among more would run out of registers.
const MOST_LANE_EXPERTS: usize = 32;

impl Planner<'_> {
    pub fn experts(&mut self, residual: Value, input: Value, norm: Norm, layer: Experts) {
        let (Experts { router, routed, shared }, rows, width) = (layer, self.rows, input.width);
        let (experts, used) = (self.model.graph[router.weight].rows(), router.used);
        let (dense, choices, at) = (Batch::dense(rows), rows * used, self.at(input));
        let mut take = |words| self.temporaries.take(words);
        let [routes, shares] = [choices; 2].map(&mut take);
        let most = most_batches(choices, experts, LEAST_TILE_TOKENS);
        let [inward, outward] =
            [(); 2].map(|()| Sorting { order: take(choices), batches: take(4 * most) });
        let (products, results) = (take(rows * experts), take(choices * width));
        let shared_results = shared.map(|_| take(rows * width));
        let shared_gate = shared.and_then(|it| it.gate).map(|gate| (gate, take(rows)));

        let input = Input::new(at, Some(norm));
        let deciding = [(router.weight, products)].into_iter().chain(shared_gate);
        let mut deciding: Vec<_> = deciding.map(|(weight, at)| Target::new(weight, at)).collect();
        if shared.is_none() || router.norm.is_some() {
            let input = Input::new(at, router.norm.or(Some(norm)));
            self.multiply(dense, input, &std::mem::take(&mut deciding), false);
        }
        if let Some((shared, output)) = shared.zip(shared_results) {
            let hidden = self.ffn_up(dense, input, shared.ffn, &deciding);
            self.multiply(dense, hidden, &[Target::new(shared.ffn.down, output)], false);
        }

        let (chip, weights) = (self.chip, &self.model.weights);
        let is_whole = |weight: Weight| weights[weight].parts.len() == 1;
        // A frugal chip fuses few layers, since each tensor type would take two more kernels.
        let may_fuse = !dense.is_tiled && (!chip.is_frugal || shared.is_some());
        let lanes = if chip.subgroup > 0 { chip.smallest_subgroup } else { 0 };
        let chooses = may_fuse
            && (used <= lanes && experts <= MOST_LANE_EXPERTS * lanes)
            && (is_whole(routed.up) && self.gate_is_sharded_like_up(routed));
        let is_tiled = dense.is_tiled && choices > MOST_CHOICES_EACH * experts;
        let batch = |spread, sorting, fusion| {
            let routing = Routing { routes, used, experts, spread, sorting, fusion };
            Batch { rows, is_tiled, routing: Some(routing) }
        };

        let bias = router.bias.map(|bias| self.vector(bias));
        let is_sigmoid = router.scoring == Scoring::Sigmoid;
        let next = self.stages.len();
        if !chooses {
            self.begin_plain("routing");
            let parameters =
                words![products, experts, used, bias, is_sigmoid, router.total, routes, shares];
            let kernel = self.kernel("route").with("EXPERTS", room_for(experts));
            self.push(kernel.launch([rows, 1, 1], parameters));
        }
        let route_parameters =
            [shares.word(), products.word(), bias.word(), is_sigmoid.word(), router.total.word()];
        let fusion = chooses.then_some(Fusion::Route(route_parameters));
        let hidden = self.ffn_up(batch(used, inward, fusion), input, routed, &[]);
        // It needs nothing of the shared expert's second half.
        self.walk.stages[next].launches[0].overlaps = shared.is_some();

        let gates = shared_gate.map(|(_, at)| at);
        if may_fuse && is_whole(routed.down) {
            let mixing = [shares.word(), used.word(), shared_results.word(), gates.word()];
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
            words![self.at(residual), width, results, shares, used, shared_results, gates];
        self.push(
            self.kernel("combine_experts").launch([rows, width.div_ceil(256), 1], parameters),
        );
    }
}
