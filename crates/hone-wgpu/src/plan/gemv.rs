//! Matmuls with a few tokens, in `gemv.wgsl`.

use hone_gpu::{activation_code, parameter};
use hone_weights::TensorType;

use super::matmul::{CODEBOOK_BYTES, Fusion, Matmul, Target};
use super::planner::Planner;
use crate::launch::{Binding, words};
use crate::tensor_types::Format;
use crate::tile_size::{RUN, TILE_ROWS};
use crate::weights::Part;

/// In one dispatch.
const SEGMENTS: usize = 4;
/// A byte of weights takes about as long as this many operations.
const OPERATIONS_A_BYTE: usize = 32;

impl Planner<'_> {
    pub fn gemv(&mut self, matmul: Matmul) {
        let Matmul { batch, input, columns, targets, adds } = matmul;
        let (graph, weights, chip) = (&self.model.graph, &self.model.weights, self.chip);
        let is_quantised = |it: &Target| Format::of(graph[it.weight].kind()).is_quantised();
        let shares_weights = batch.rows > 1 && batch.routing.is_none();
        // An H100's best for whole steps, which favour one setting for all matmuls. Timing each
        // alone does not show that.
        let [threads, streams, ahead] = match columns.min(weights[targets[0].weight].height) {
            _ if shares_weights => [128, 2, 1],
            4096.. => [256, 2, 4],
            _ => [256, 1, 2],
        };
        let usual_threads = if chip.is_frugal { 64 } else { 128 };
        let usual_ahead = if shares_weights || chip.is_frugal { 1 } else { 2 };
        let usual_tokens = if shares_weights && !chip.is_frugal { 4 } else { 1 };
        let [arithmetic, pinned, threads, streams, ahead, together] = self.tune([
            // Integers round the input, which only a measured gain justifies.
            self.arithmetic(targets.iter().any(is_quantised), 1).or_try(2),
            parameter("pinned", 0, &[1]).or_try(1),
            parameter("threads", usual_threads, &[64, 128, 256, 512]).or_try(threads),
            parameter("tiles", 2, &[1, 4]).or_try(streams),
            parameter("runs ahead", usual_ahead, &[1, 2, 4, 8]).or_try(ahead),
            parameter("tokens", usual_tokens, if shares_weights { &[2, 4, 8] } else { &[] }),
        ]);
        // A setting that does not suit the shape or the chip becomes the nearest that does.
        let streams =
            if targets.iter().any(|it| it.gate().is_some()) { streams.max(2) } else { streams };
        let room = (chip.workgroup_bytes - SEGMENTS * CODEBOOK_BYTES) / (20 * threads);
        let together = together.min(1 << room.ilog2());
        let ahead = ahead.min(room / together).min((columns * batch.mixed()).div_ceil(4 * threads));
        let kernel = self.with_arithmetic(self.kernel("gemv"), arithmetic).with("THREADS", threads);
        let kernel = kernel.with("STREAMS", streams).with("AHEAD", ahead).with("TOKENS", together);
        let kernel = kernel.with("PINNED", pinned);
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
                groups += part.rows.len().div_ceil(TILE_ROWS * streams / matrices);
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
