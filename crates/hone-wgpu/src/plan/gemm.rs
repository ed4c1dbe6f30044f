//! Matmuls with many tokens, in `gemm.wgsl` or `gemm_mma.wgsl`.

use hone_gpu::{activation_code, parameter};

use super::matmul::{CODEBOOK_BYTES, Input, Matmul, Routing, Target};
use super::planner::{Planner, Sorting};
use crate::chip::{Chip, Feature, MOST_THREADS};
use crate::launch::{Binding, words};
use crate::shaders::Variant;
use crate::tensor_types::Format;
use crate::tile_size::{RUN, TILE_ROWS};

pub const LEAST_TILE_TOKENS: usize = 32;
/// More would not fit in registers.
const MOST_TILE_RESULTS: usize = 256 * 128;
/// The same for a warp with fragments.
const MOST_WARP_RESULTS: usize = 160 * 32;
/// Fragments take this many columns at a time.
const ROUND: usize = 4 * RUN;

/// What a workgroup takes.
struct Tiling {
    tokens: usize,
    /// For each target: the kernel, and its rows.
    kernels: Vec<(Variant, usize)>,
}

impl Planner<'_> {
    pub fn gemm(&mut self, matmul: Matmul) {
        let Matmul { batch, input, columns, targets, adds } = matmul;
        let (graph, weights) = (&self.model.graph, &self.model.weights);
        let Tiling { tokens, kernels } = match self.chip.has_fragments() {
            true => self.tile_in_registers(&matmul),
            false => self.tile_in_workgroup_memory(&matmul),
        };
        let (packed, scales) = self.pack(input, batch.tokens() / batch.spread(), columns);
        let (sorting, batches) =
            batch.routing.map(|it| self.sort(it, batch.tokens(), tokens)).unzip();
        let batches = batches.unwrap_or(batch.tokens().div_ceil(tokens));
        let mut overlaps = false;
        for (target, (kernel, rows)) in targets.iter().zip(kernels) {
            let kernel = kernel.with("TOKENS", tokens).reading(&[graph[target.weight].kind()]);
            for (index, part) in weights[target.weight].parts.iter().enumerate() {
                let gate = target.gate().map(|gate| weights[gate].parts[index].address);
                let parameters = words![
                    batch.tokens(),
                    columns / RUN,
                    packed,
                    scales,
                    part.address,
                    part.rows.len(),
                    target.output + part.rows.start,
                    weights[target.weight].height,
                    adds,
                    sorting.map(|it| it.batches),
                    sorting.map(|it| it.order),
                    batch.spread(),
                    part.experts.start,
                    part.experts.len(),
                    gate,
                ];
                let grid = [batches * part.rows.len().div_ceil(rows), 1, 1];
                let results = (1 + usize::from(gate.is_some())) * grid[0] * tokens * rows;
                let launch = kernel.clone().launch(grid, parameters).costing(2 * results * columns);
                let launch = launch.overlapping(std::mem::replace(&mut overlaps, true));
                self.push(launch.binding(Binding::Weights { shard: part.shard }));
            }
        }
    }

    /// Few tokens take smaller tiles, unless compiling another kernel costs more than it saves.
    fn tile_tokens(&self, Matmul { batch, .. }: &Matmul, most: usize) -> usize {
        // An expert may well have a quarter more than the average.
        let each = batch.routing.map_or(batch.rows, |it| 5 * batch.tokens() / (4 * it.experts));
        let enough = if self.chip.is_frugal { most } else { each.next_power_of_two() };
        enough.clamp(LEAST_TILE_TOKENS, most)
    }

    fn tile_in_workgroup_memory(&mut self, matmul: &Matmul) -> Tiling {
        let (chip, side) = (self.chip, if self.chip.matrix == 16 { 128 } else { 64 });
        let choices: &[usize] = if chip.has(Feature::Matrices) { &[0, 1] } else { &[] };
        let [most_tokens, mut rows, mut depth, via_halves, matrices] = self.tune([
            parameter("tokens", side, &[32, 64, 128, 256]),
            parameter("rows", side, &[64, 128, 256]),
            parameter("columns", side / 2, &[32, 64]),
            parameter("via halves", usize::from(chip.converts_slowly), &[0, 1]),
            // Narrow ones have never been timed, and are known to lose on some of Intel's GPUs.
            parameter("matrices", usize::from(chip.matrix > 0), choices),
        ]);
        let chip = match self.stage_chip() {
            chip if matrices == 0 => chip.without(Feature::Matrices),
            chip if chip.narrow_matrix > 0 => Chip { matrix: 16, ..chip },
            chip => chip,
        };
        let mut tokens = self.tile_tokens(matmul, most_tokens);
        let bytes = |tokens: usize, rows: usize, depth: usize| {
            let pitch = if chip.matrix > 0 { 2 * depth + 16 } else { 4 * depth + 16 };
            (tokens + rows) * pitch + 8 * tokens + 32 * chip.matrix.pow(2) + CODEBOOK_BYTES
        };
        rows = rows.min(MOST_TILE_RESULTS / tokens);
        while bytes(tokens, rows, depth) > chip.workgroup_bytes {
            match depth {
                64 => depth = 32,
                _ if tokens > rows => tokens /= 2,
                _ => rows /= 2,
            }
        }
        let kernel = chip.for_tiles(self.kernel("gemm")).with("VIA_HALVES", via_halves);
        let kernel = kernel.with("NARROW", chip.narrow_matrix);
        let kernel = kernel.with("ROWS", rows).with("DEPTH", depth);
        Tiling { tokens, kernels: vec![(kernel, rows); matmul.targets.len()] }
    }

    fn tile_in_registers(&mut self, matmul: &Matmul) -> Tiling {
        let is_routed = matmul.batch.routing.is_some();
        let usual_tokens = if is_routed || self.chip.is_frugal { 96 } else { 128 };
        let [most_tokens, warps, streams, quads] = self.tune([
            parameter("tokens", usual_tokens, &[64, 96, 128, 160]),
            parameter("warps", 8, &[4]),
            parameter("tiles", 4, &[2, 8]),
            parameter("quads", 1 + usize::from(is_routed), &[1, 2]),
        ]);
        let tokens = self.tile_tokens(matmul, most_tokens);
        let room = self.chip.fragment_bytes(warps) - 8 * tokens - CODEBOOK_BYTES;
        let quads = quads.min(room / (128 * (tokens + 1)));
        let streams = streams.min(1 << (MOST_WARP_RESULTS / (TILE_ROWS * tokens)).ilog2());
        let kernel = self.fragment_kernel("gemm_mma", warps).with("QUADS", quads);
        let kernel = kernel.with("ROUTED", is_routed);
        let of_target = |target: &Target| {
            // Floats take too many registers for more.
            let is_quantised = Format::of(self.model.graph[target.weight].kind()).is_quantised();
            let (streams, is_gated) =
                (if is_quantised { streams } else { 2 }, target.gate().is_some());
            let kernel = kernel.clone().with("STREAMS", streams).with("GATED", is_gated);
            let kernel = kernel.with("ACTIVATION", activation_code(target.activation.unzip().0));
            (kernel, warps * streams * TILE_ROWS / (1 + usize::from(is_gated)))
        };
        Tiling { tokens, kernels: matmul.targets.iter().map(of_target).collect() }
    }

    /// Returns where the halves and their scales are.
    fn pack(&mut self, input: Input, rows: usize, width: usize) -> (usize, usize) {
        let packed = self.temporaries.take(rows * width.next_multiple_of(ROUND) / 2);
        let scales = self.temporaries.take(rows);
        let ((gains, epsilon), (activation, gate)) =
            (self.gains(input.norm), input.activation.unzip());
        let (gate, activation) = (gate.flatten(), activation_code(activation));
        let parameters = words![width, input.at, gains, epsilon, gate, activation, packed, scales];
        // With few rows at work at a time, each is still in a cache when it is read again.
        let threads = (width / 32).next_power_of_two().clamp(64, MOST_THREADS);
        let kernel = self.kernel("activations_to_f16").with("THREADS", threads);
        let kernel = kernel.with("FOR_FRAGMENTS", self.chip.has_fragments());
        self.push(kernel.launch([rows, 1, 1], parameters));
        (packed, scales)
    }

    /// Orders the choices by expert, beside the packing of the input, unless an earlier matmul
    /// has done so. Returns how many batches there can be.
    fn sort(&mut self, routing: Routing, choices: usize, size: usize) -> (Sorting, usize) {
        let Routing { routes, experts, sorting, .. } = routing;
        let count = most_batches(choices, experts, size);
        if let Some((earlier, _)) = self.sorted.filter(|it| it.1 == size) {
            return (earlier, count);
        }
        self.sorted = Some((sorting, size));
        let parameters = words![routes, choices, sorting.order, size, sorting.batches, count];
        let kernel = self.kernel("sort_experts").with("EXPERTS", room_for(experts));
        self.push(kernel.launch([1; 3], parameters).overlapping(true));
        (sorting, count)
    }
}

/// Each expert's last batch may be short.
pub fn most_batches(choices: usize, experts: usize, batch_size: usize) -> usize {
    choices / batch_size + experts.min(choices)
}

/// Rounded up, so that few kernels serve all models.
pub fn room_for(experts: usize) -> usize {
    experts.next_power_of_two().max(64)
}
