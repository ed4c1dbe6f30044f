//! Routed experts: row by row while rows seldom share one, and otherwise grouped by expert.

use hone_gpu::{Address, Fields, parameter};
use hone_graph::{Experts, Op, Router, Routes, Value};

use super::gemm::{Blocks, Gemm, gemm_parameters};
use super::input::Input;
use super::lookahead::{Lookahead, Share};
use super::matmul::{Matmul, cost, describe, even_warps, kernel, resident};
use super::planner::Planner;
use super::routing::Chooser;
use crate::launch::Variant;
use crate::scratch::SMALLEST_JOB;

/// Choosing among more would take shared memory that a ring of weights counts on.
const MOST_FUSED_EXPERTS: usize = 512;

impl Planner<'_> {
    pub fn route(&mut self, input: Input, router: Router, routes: Routes) {
        let scores = self.model.scratch.ffn.scores;
        let shared_gate = router.shared_gate.map(|it| self.matmul(it, self.shared_gates(routes)));
        let matmuls =
            Vec::from_iter([self.matmul(router.weight, scores)].into_iter().chain(shared_gate));
        match self.goes_row_by_row(routes) {
            true => self.gemv(input, &matmuls, false),
            false => self.multiply(input, &matmuls, false),
        }
        let chooser = self.chooser(router, routes);
        // With one row, a launch of its own would take longer than each block's choosing.
        // A cache of experts needs the choices first.
        let fuses = self.rows == 1
            && routes.count <= MOST_FUSED_EXPERTS
            && self.model.weights.stacks.layers.is_empty();
        match fuses.then(|| self.walk.take_experts(routes)).flatten() {
            Some(Op::AddExperts { residual, input, norm, experts }) => {
                self.chooser = chooser;
                self.experts(*residual, self.input(*input, *norm), experts);
                self.chooser = Chooser::default();
            }
            _ => self.choose(chooser, routes),
        }
    }

    fn goes_row_by_row(&self, routes: Routes) -> bool {
        self.rows * routes.used <= routes.count || !self.model.features.gemm
    }

    pub fn experts(&mut self, residual: Value, input: Input, experts: &Experts) {
        let (scratch, routes) = (&self.model.scratch.ffn, experts.routes);
        let hidden = self.routed(self.activated(experts.routed, scratch.routed_hidden), routes);
        let shared_hidden = experts.shared.map(|it| self.activated(it, scratch.hidden));
        if self.goes_row_by_row(routes) {
            self.gemv(input, &[hidden].into_iter().chain(shared_hidden).collect::<Vec<_>>(), false);
            return self.mix_experts(residual, experts);
        }
        let kernel = self.grouped_experts(input, hidden, experts);
        if let Some((shared, hidden)) = experts.shared.zip(shared_hidden) {
            self.multiply(input, &[hidden], false);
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
            parameter("warps", if self.rows > 1 { 4 } else { 8 }, &[4, 8, 16]),
            parameter("tiles", 1, &[2]),
            self.slots_parameter(false),
            parameter("ahead", 1, &[0, 3]),
        ];
        let (adds, epilogue) = (self.walk.adds_to(residual), self.take_epilogue());
        let name =
            format!("mix{} {} {}", epilogue.describe(), describe(&matmuls), self.size_class());
        let result = (routed.output, self.rows * residual.width);
        let [warps, tiles, slots, ahead] =
            self.begin(name, choices, cost(&matmuls, self.rows), result);

        let items = routed.used * routed.matrix.chunks();
        let routed_warps = even_warps(items, warps);
        let shared_warps = shared
            .map_or(0, |it| it.matrix.chunks().div_ceil(items.div_ceil(routed_warps)).min(warps));
        let (warps, shared) = (routed_warps + shared_warps, shared.unwrap_or(routed));
        let kernel =
            kernel("gemv.cu", &matmuls, warps, tiles).with("COLUMNS", routed.matrix.columns);
        let kernel =
            kernel.with("SHARED_WARPS", shared_warps).with("SHARED_FORMAT", shared.matrix.kind);
        let held = routed.chunk_registers().max(shared.chunk_registers());
        let share = Share { warps, tiles, items: items.div_ceil(routed_warps) };
        let lookahead = Lookahead::new(&matmuls, share, slots, ahead);
        let held = if lookahead.slot_bytes > 0 { 12 } else { held };
        let kernel = kernel.with("RESIDENT", resident(warps, tiles * held + 56));
        let launch = kernel.launch(
            "mix_experts",
            [self.rows, routed.matrix.tiles_down().div_ceil(tiles), 1],
            32 * warps,
        );
        let launch = shared.write(routed.write(launch, tiles, false), tiles, true);
        let launch = launch.wide([scratch.routed_hidden, scratch.hidden]);
        let launch = launch.wide([self.shared_gates(experts.routes), routed.choices]);
        let launch = self.chooser.write(launch, routed.used);
        let launch = launch.ints([shared.matrix.columns, adds.into()]);
        self.push_with_epilogue(lookahead.write(launch), &epilogue);
    }

    /// Returns the kernel that reads their results.
    fn grouped_experts(&mut self, input: Input, hidden: Matmul, experts: &Experts) -> Variant {
        let scratch = &self.model.scratch.ffn;
        let down = self.routed(self.matmul(experts.routed.down, scratch.results), experts.routes);
        let (count, choices) = (down.matrix.slices, self.rows * down.used);
        let gemms = [&hidden, &down].map(|it| self.gemm_for(it));
        self.pack_once(input, gemms[0].packing());
        let most = if gemms == [Gemm::Hopper; 2] { 128 } else { 64 };
        let typical = (choices / count + 1).next_power_of_two().clamp(SMALLEST_JOB, most);
        let [kernel_name, matmuls] = [gemms[0].name(), &describe(&[hidden, down])];
        let name = format!("grouped {kernel_name} {matmuls} in {typical}s");
        // The results are a step's largest traffic, and bytes have already rounded them by more.
        let bfloats = gemms[1] != Gemm::Halves;
        let result = (down.output, choices * down.matrix.rows / if bfloats { 2 } else { 1 });
        let parameters = gemm_parameters(&gemms, typical);
        let [half_sums, warps, stages, rows] =
            self.begin(name, parameters, cost(&[hidden, down], self.rows), result);
        let job_rows = input.job_rows(gemms[0].packing(), rows);
        let jobs = (choices / job_rows + count).min(choices);
        let kernel = Variant::of("experts.cu").with("EXPERTS", count);
        let kernel = kernel.with("BFLOATS", u8::from(bfloats));
        let sorters = choices.div_ceil(1024).min(count);
        let launch = kernel.launch("group_choices", [sorters, 1, 1], 1024);
        self.push(
            launch
                .wide([down.choices, scratch.order, scratch.jobs])
                .ints([choices, job_rows, jobs]),
        );
        let tokens = self.rows;
        let launch = |matmul: &Matmul, gemm, input, scatters| {
            let (fan_out, inputs) = if scatters { (0, choices) } else { (down.used, tokens) };
            let blocks = Blocks { gemm, warps, rows, stages, half_sums, fan_out, scatters };
            let launch = blocks.launch(matmul, input, [jobs, 1]);
            let launch = launch.wide([scratch.jobs, scratch.order]);
            launch.ints([inputs, matmul.matrix.chunks(), 0])
        };
        self.push(launch(&hidden, gemms[0], input, false));
        let (address, packed) = (hidden.output, scratch.packed_routed_hidden);
        let input = Input { address, packed, ..self.hidden_input(experts.routed) };
        self.pack(input, gemms[1].packing(), choices);
        self.push(launch(&down, gemms[1], input, true));
        kernel
    }
}
