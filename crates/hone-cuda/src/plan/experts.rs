//! Routed experts: row by row while rows seldom share one, and otherwise grouped by expert.

use hone_gpu::{Address, Fields, parameter};
use hone_graph::{Experts, Router, Routes, Scoring, Value};

use super::matmul::{
    Blocks, HALF_SUMS, Input, Matmul, cost, describe, even_warps, gemm_launch, kernel, resident,
};
use super::planner::Planner;
use crate::launch::Variant;
use crate::scratch::SMALLEST_JOB;

impl Planner<'_> {
    /// Tells whether it has packed the input.
    pub fn route(&mut self, input: Input, router: Router, routes: Routes) -> bool {
        let Router { bias, scoring, used, total, .. } = router;
        let scores = self.model.scratch.ffn.scores;
        let shared_gate = router.shared_gate.map(|it| self.matmul(it, self.shared_gates(routes)));
        let matmuls =
            Vec::from_iter([self.matmul(router.weight, scores)].into_iter().chain(shared_gate));
        match self.goes_row_by_row(routes) {
            true => self.gemv(input, &matmuls, false),
            false => self.multiply(input, &matmuls, false),
        }
        let kernel = Variant::of("routing.cu").with("EXPERTS", routes.count);
        let kernel = kernel.with("SIGMOID_SCORES", u8::from(scoring == Scoring::Sigmoid));
        let kernel = kernel.with("BIASED", u8::from(bias.is_some()));
        self.begin_plain("route", self.rows * routes.count);
        let launch = kernel.launch("route", [self.rows, 1, 1], 32);
        let bias = bias.map_or(0, |bias| self.model.weights.vector(bias));
        self.push(
            launch.wide([scores, bias, self.at(routes.choices)]).ints([used]).floats([total]),
        );
        !self.goes_row_by_row(routes)
    }

    fn goes_row_by_row(&self, routes: Routes) -> bool {
        self.rows * routes.used <= routes.count || !self.model.features.gemm
    }

    pub fn experts(
        &mut self,
        residual: Value,
        (input, is_packed): (Input, bool),
        experts: &Experts,
    ) {
        let (scratch, routes) = (&self.model.scratch.ffn, experts.routes);
        let hidden = self.routed(self.activated(experts.routed, scratch.routed_hidden), routes);
        let shared_hidden = experts.shared.map(|it| self.activated(it, scratch.hidden));
        if self.goes_row_by_row(routes) {
            self.gemv(input, &[hidden].into_iter().chain(shared_hidden).collect::<Vec<_>>(), false);
            return self.mix_experts(residual, experts);
        }
        if !is_packed {
            self.pack_rows(input);
        }
        let kernel = Variant::of("experts.cu").with("EXPERTS", routes.count);
        self.grouped_experts(input, hidden, experts, &kernel);
        if let Some((shared, hidden)) = experts.shared.zip(shared_hidden) {
            self.multiply_packed(input.packed, &[hidden], false);
            self.multiply(
                self.hidden_input(shared),
                &[self.matmul(shared.down, scratch.shared_results)],
                false,
            );
        }
        self.begin_plain("add experts", self.rows * (routes.used + 3) * residual.width);
        let shared_results = experts.shared.map_or(0, |_| scratch.shared_results);
        let launch = kernel.launch("add_experts", [self.rows, 1, 1], 256);
        let launch = launch.wide([self.at(residual), scratch.results, hidden.choices]);
        let launch = launch.wide([shared_results, self.shared_gates(routes)]);
        let adds = self.walk.adds_to(residual);
        self.push(launch.ints([routes.used, residual.width, adds.into()]));
    }

    /// Zero if the shared expert has none.
    fn shared_gates(&self, routes: Routes) -> Address {
        routes.shared_gate.map_or(0, |it| self.at(it))
    }

    fn routed(&self, matmul: Matmul, routes: Routes) -> Matmul {
        Matmul { used: routes.used, choices: self.at(routes.choices), ..matmul }
    }

    fn mix_experts(&mut self, residual: Value, experts: &Experts) {
        let scratch = &self.model.scratch.ffn;
        let routed =
            self.routed(self.matmul(experts.routed.down, self.at(residual)), experts.routes);
        let shared = experts.shared.map(|it| self.matmul(it.down, self.at(residual)));
        let matmuls: Vec<_> = [routed].into_iter().chain(shared).collect();
        let choices = [
            parameter("warps", 8, &[4, 16]),
            parameter("tiles", 1, &[2]),
            parameter("ahead", 1, &[0, 3]),
        ];
        let (adds, epilogue) = (self.walk.adds_to(residual), self.take_epilogue());
        let name =
            format!("mix{} {} {}", epilogue.describe(), describe(&matmuls), self.size_class());
        let result = (routed.output, self.rows * residual.width);
        let [warps, tiles, ahead] = self.begin(name, choices, cost(&matmuls, self.rows), result);

        let items = routed.used * routed.matrix.chunks();
        let routed_warps = even_warps(items, warps);
        let shared_warps = shared
            .map_or(0, |it| it.matrix.chunks().div_ceil(items.div_ceil(routed_warps)).min(warps));
        let (warps, shared) = (routed_warps + shared_warps, shared.unwrap_or(routed));
        let kernel = kernel("gemv.cu", &matmuls, warps, tiles).with("AHEAD", ahead);
        let kernel =
            kernel.with("SHARED_WARPS", shared_warps).with("SHARED_FORMAT", shared.matrix.kind);
        let held = routed.chunk_registers().max(shared.chunk_registers());
        let kernel = kernel.with("RESIDENT", resident(warps, tiles * held + 56));
        let launch = kernel.launch(
            "mix_experts",
            [routed.matrix.tiles_down().div_ceil(tiles), self.rows, 1],
            32 * warps,
        );
        let launch = shared.write(routed.write(launch, tiles, false), tiles, true);
        let launch = launch.wide([scratch.routed_hidden, scratch.hidden, routed.choices]);
        let launch = launch.wide([self.shared_gates(experts.routes)]);
        let launch = launch.ints([routed.matrix.columns, shared.matrix.columns, adds.into()]);
        self.push_with_epilogue(launch, &epilogue);
    }

    /// The input has been packed.
    fn grouped_experts(
        &mut self,
        input: Input,
        hidden: Matmul,
        experts: &Experts,
        kernel: &Variant,
    ) {
        let scratch = &self.model.scratch.ffn;
        let down = self.routed(self.matmul(experts.routed.down, scratch.results), experts.routes);
        let (count, choices) = (down.matrix.slices, self.rows * down.used);
        let typical = (choices / count + 1).next_power_of_two().clamp(SMALLEST_JOB, 64);
        let parameters = [
            HALF_SUMS,
            parameter("rows", typical, &[32, 64, 96, 128]),
            parameter("warps", 4, &[8]),
            parameter("stages", 3, &[2, 4]),
        ];
        let name = format!("grouped {} in {typical}s", describe(&[hidden, down]));
        let result = (down.output, choices * down.matrix.rows);
        let [half_sums, rows, warps, stages] =
            self.begin(name, parameters, cost(&[hidden, down], self.rows), result);
        let jobs = (choices / rows + count).min(choices);
        let launch = kernel.launch("group_choices", [1, 1, 1], 1024);
        self.push(
            launch.wide([down.choices, scratch.order, scratch.jobs]).ints([choices, rows, jobs]),
        );
        let launch = |matmul: &Matmul, packed, fan_out| {
            let blocks = Blocks { warps, rows, stages, half_sums, fan_out };
            let launch = gemm_launch(matmul, packed, blocks, [jobs, 1]);
            launch.wide([scratch.jobs, scratch.order]).ints([0, matmul.matrix.chunks(), 0])
        };
        self.push(launch(&hidden, input.packed, down.used));
        let (columns, packed) = (down.matrix.columns, scratch.packed_routed_hidden);
        self.pack(
            Input { address: hidden.output, columns, norm: 0, epsilon: 0.0, packed },
            choices,
        );
        self.push(launch(&down, packed, 1));
    }
}
