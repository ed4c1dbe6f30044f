//! Matmuls with a few tokens, in `gemv.wgsl`.

use hone_gpu::{activation_code, parameter};
use hone_weights::TensorType;

use super::matmul::{CODEBOOK_BYTES, Fusion, Matmul, Target};
use super::planner::Planner;
use crate::chip::MOST_THREADS;
use crate::launch::{Binding, words};
use crate::tensor_types::Format;
use crate::tile_size::{RUN, TILE_ROWS};
use crate::weights::Part;

/// In one dispatch.
const SEGMENTS: usize = 4;
const MOST_TEAMS: usize = 16;
/// A byte of weights takes about as long as this many operations.
const OPERATIONS_A_BYTE: usize = 32;

impl Planner<'_> {
    /// An H100's best for whole steps of one row: about one large workgroup for each of its units.
    /// Gives the threads, the runs ahead, the teams, and whether the input is staged once.
    fn few_workgroups(&self, matmul: Matmul, runs: usize) -> [usize; 4] {
        let rows =
            |it: &Target| self.model.weights[it.weight].height << u8::from(it.gate().is_some());
        let pairs = matmul.targets.iter().map(rows).sum::<usize>().div_ceil(2 * TILE_ROWS);
        let each = pairs * matmul.batch.tokens()
            / matmul.batch.mixed()
            / (self.chip.workgroups / 4).max(1);
        let teams = if runs <= MOST_TEAMS { MOST_TEAMS } else { each.clamp(1, MOST_TEAMS) };
        [MOST_THREADS, if teams == 1 { 2 } else { 1 }, 1 << teams.ilog2(), 1]
    }

    pub fn gemv(&mut self, matmul: Matmul) {
        let Matmul { batch, input, columns, targets, adds } = matmul;
        let (graph, weights, chip) = (&self.model.graph, &self.model.weights, self.chip);
        let is_quantised = |it: &Target| Format::of(graph[it.weight].kind()).is_quantised();
        let shares_weights = batch.rows > 1 && batch.routing.is_none();
        let runs = columns * batch.mixed() / RUN;
        let usual = if chip.is_frugal {
            [64, 1, 1, 0]
        } else {
            [128, 2 - usize::from(shares_weights), 1, 0]
        };
        let wide = if shares_weights { [128, 1, 1, 0] } else { self.few_workgroups(matmul, runs) };
        // Each chained workgroup costs a count and a wait.
        let [threads, ahead, teams, stages_once] =
            if chip.chains && batch.rows == 1 { wide } else { usual };
        let usual_tokens = if shares_weights && !chip.is_frugal { 4 } else { 1 };
        let [arithmetic, pinned, threads, streams, ahead, together, teams, stages_once] = self
            .tune([
                // Integers round the input, which only a measured gain justifies.
                self.arithmetic(targets.iter().any(is_quantised), 1).or_try(2),
                parameter("pinned", 0, &[1]).or_try(1),
                parameter("threads", threads, &[64, 128, 256, 512]).or_try(wide[0]),
                parameter("tiles", 2, &[1, 4]),
                parameter("runs ahead", ahead, &[1, 2, 4]).or_try(wide[1]),
                parameter("tokens", usual_tokens, if shares_weights { &[2, 4, 8] } else { &[] }),
                parameter("teams", teams, &[1, 2, 4, 8, 16]).or_try(wide[2]),
                parameter("stage once", stages_once, &[0, 1]).or_try(wide[3]),
            ]);
        // A setting that does not suit the shape or the chip becomes the nearest that does.
        let streams =
            if targets.iter().any(|it| it.gate().is_some()) { streams.max(2) } else { streams };
        let room = chip.workgroup_bytes - SEGMENTS * CODEBOOK_BYTES;
        let together = together.min(1 << (room / (20 * threads)).ilog2());
        let teams = teams.min(threads / chip.subgroup.max(32).max(8 * together)).max(1);
        let slots = threads / teams / 8;
        let run_bytes = if arithmetic == 2 && targets.iter().all(is_quantised) { 64 } else { 160 };
        let room =
            (room / together - 16 * threads * usize::from(run_bytes == 64)) / (run_bytes * slots);
        let ahead = ahead.min(room).min(runs.div_ceil(slots)).max(1);
        let steps = (stages_once * room / ahead).min(runs.div_ceil(slots * ahead)).max(1);
        let kernel = self.with_arithmetic(self.kernel("gemv"), arithmetic).with("THREADS", threads);
        let kernel = kernel.with("STREAMS", streams).with("AHEAD", ahead).with("TOKENS", together);
        let kernel = kernel.with("PINNED", pinned).with("TEAMS", teams).with("STEPS", steps);
        let kernel = kernel.with("LOOPS", chip.is_frugal || runs > slots * ahead);
        let (kernel, extra) = match batch.routing.zip(batch.fusion()) {
            Some((routing, Fusion::Route(extra))) => {
                let each = routing.experts.div_ceil(chip.smallest_subgroup);
                (kernel.with("LANE_EXPERTS", each), Some(extra.to_vec()))
            }
            Some((_, Fusion::Combine(extra))) => (kernel.with("MIXES", true), Some(extra.to_vec())),
            None => (kernel, None),
        };
        let tokens = batch.tokens() / batch.mixed();

        let parts = |target: Target| {
            let gate = move |index: usize| target.gate().map(|it| weights[it].parts[index].address);
            weights[target.weight]
                .parts
                .iter()
                .enumerate()
                .map(move |(at, it)| (target, it, gate(at)))
        };
        let segments: Vec<_> = targets.iter().copied().flat_map(parts).collect();
        let setting = |&(target, part, _): &(Target, &Part, _)| {
            (part.shard, weights[target.weight].height - part.rows.len(), part.experts.clone())
        };
        let kind =
            |(target, ..): &(Target, _, _)| chip.is_frugal.then(|| graph[target.weight].kind());
        let alike = segments.chunk_by(|a, b| setting(a) == setting(b) && kind(a) == kind(b));
        for (index, segments) in alike.flat_map(|it| it.chunks(SEGMENTS)).enumerate() {
            let (shard, output_gap, experts) = setting(&segments[0]);
            let mut kinds: Vec<TensorType> =
                segments.iter().map(|it| graph[it.0.weight].kind()).collect();
            kinds.sort();
            kinds.dedup();
            let (gains, epsilon) = self.gains(input.norm);
            let mut parameters = words![
                tokens,
                columns / RUN,
                input.at,
                gains,
                epsilon,
                adds,
                output_gap,
                batch.routing.map(|it| it.routes),
                batch.spread(),
                experts.start,
                experts.len(),
            ];
            let (mut groups, mut bytes, len) = (0, 0, parameters.len() + 4 * SEGMENTS);
            for &(target, part, gate) in segments {
                let (tensor, matrices) = (&graph[target.weight], 1 + usize::from(gate.is_some()));
                let format = kinds.binary_search(&tensor.kind()).expect("it is listed");
                let activation = activation_code(target.activation.map(|it| it.0));
                let rows = part.rows.len() | activation << 24 | format << 28;
                parameters.extend(words![
                    rows,
                    part.address,
                    gate,
                    target.output + part.rows.start
                ]);
                groups += part.rows.len().div_ceil(TILE_ROWS * streams * teams / matrices);
                bytes += matrices * part.rows.len() * tensor.row_bytes();
            }
            match &extra {
                Some(extra) => parameters.extend(extra),
                None => parameters.resize(len, 0),
            }
            let grid = [groups, tokens.div_ceil(together), 1];
            let launch = kernel.clone().reading(&kinds).launch(grid, parameters);
            let launch = launch.binding(Binding::Weights { shard }).overlapping(index > 0);
            self.push(launch.costing(OPERATIONS_A_BYTE * bytes * batch.mixed() * grid[1]));
        }
    }
}
