//! Products with weights: row by row for a few tokens, and in tiles for many.

use hone_graph::{Activation, Cost, Ffn, Norm, Weight};
use hone_tune::Parameter;
use hone_weights::TensorType;

use super::{Planner, Rows, activation_code, parameter};
use crate::Variant;
use crate::format::{Format, RUN, TILE_ROWS};
use crate::launch::{Binding, words};
use crate::weights::Part;

/// With more tokens than this, tiles are faster.
const MOST_VECTOR_ROWS: usize = 16;
/// In one dispatch of `vector.wgsl`.
const SEGMENTS: usize = 4;
pub const LEAST_TILE_TOKENS: usize = 32;
/// More would not fit in registers.
const MOST_TILE_RESULTS: usize = 256 * 128;
/// A byte of weights takes about as long as this many operations.
const OPERATIONS_A_BYTE: usize = 32;
/// What one codebook takes of workgroup memory.
const CODEBOOK_BYTES: usize = 1024;

/// The tokens of a product.
#[derive(Clone, Copy)]
pub struct Batch {
    pub rows: usize,
    pub is_tiled: bool,
    pub routing: Option<Routing>,
}

/// Makes each choice of an expert a token.
#[derive(Clone, Copy)]
pub struct Routing {
    pub routes: usize,
    pub used: usize,
    pub experts: usize,
    /// This many consecutive choices share a row of input.
    pub spread: usize,
    /// Where `sort.wgsl` may write.
    pub order: usize,
    pub batches: usize,
}

#[derive(Clone, Copy)]
pub struct Input {
    at: usize,
    norm: Option<Norm>,
    /// Still to be applied, with the gate if there is one. Only tiles can do that.
    activation: Option<(Activation, Option<usize>)>,
}

#[derive(Clone, Copy)]
pub struct Target {
    weight: Weight,
    output: usize,
    /// Applied to the result, or to that of the gate. Tiles cannot do that.
    activation: Option<(Activation, Option<Weight>)>,
}

impl Batch {
    pub fn dense(rows: usize) -> Self {
        Self { rows, is_tiled: rows > MOST_VECTOR_ROWS, routing: None }
    }

    pub fn phase(self) -> &'static str {
        match self.rows {
            _ if self.is_tiled => "prefill",
            1 => "decode",
            _ => "batch",
        }
    }

    fn tokens(self) -> usize {
        self.rows * self.routing.map_or(1, |it| it.used)
    }

    fn spread(self) -> usize {
        self.routing.map_or(1, |it| it.spread)
    }
}

impl Input {
    pub fn new(at: usize, norm: Option<Norm>) -> Self {
        Self { at, norm, activation: None }
    }
}

impl Target {
    pub fn new(weight: Weight, output: usize) -> Self {
        Self { weight, output, activation: None }
    }

    fn gate(self) -> Option<Weight> {
        self.activation.and_then(|(_, gate)| gate)
    }
}

/// A stage that is yet to be opened.
struct Product<'a> {
    name: String,
    cost: Cost,
    batch: Batch,
    input: Input,
    columns: usize,
    targets: &'a [Target],
    adds: bool,
}

impl Planner<'_> {
    /// The first half of an FFN. Other products with the same input may come along.
    pub(super) fn expand(
        &mut self,
        batch: Batch,
        input: Input,
        ffn: Ffn,
        others: &[Target],
    ) -> Input {
        let (graph, weights) = (&self.model.graph, &self.model.weights);
        let (tokens, width) = (batch.tokens(), weights[ffn.up].height);
        let up = Target::new(ffn.up, self.temporaries.take(tokens * width));
        let gate = ffn.gate.map(|gate| Target::new(gate, self.temporaries.take(tokens * width)));
        let shards = |weight: Weight| weights[weight].parts.iter().map(|part| part.shard);
        let lies_alike = |gate: Weight| {
            graph[gate].kind() == graph[ffn.up].kind() && shards(gate).eq(shards(ffn.up))
        };
        let hidden = Input::new(up.output, None);
        if !batch.is_tiled && ffn.gate.is_none_or(lies_alike) {
            let fused = Target { activation: Some((ffn.activation, ffn.gate)), ..up };
            self.multiply(batch, input, &[&[fused], others].concat(), false);
            return hidden;
        }
        self.multiply(batch, input, &[&[up], gate.as_slice(), others].concat(), false);
        let Some(gate) = gate.filter(|_| !batch.is_tiled) else {
            return Input {
                activation: Some((ffn.activation, gate.map(|it| it.output))),
                ..hidden
            };
        };
        let [up, gate] = [up, gate].map(|it| Rows { at: it.output, width });
        self.gate(tokens, up, gate, ffn.activation, up);
        hidden
    }

    /// One stage. If it `adds`, the outputs keep what they hold.
    pub(super) fn multiply(&mut self, batch: Batch, input: Input, targets: &[Target], adds: bool) {
        let (graph, weights) = (&self.model.graph, &self.model.weights);
        let all = || targets.iter().flat_map(|it| [it.weight].into_iter().chain(it.gate()));
        let columns = graph[targets[0].weight].columns();
        let height: usize = all().map(|it| weights[it].height).sum();
        let kinds = Vec::from_iter(all().map(|it| graph[it].kind().to_string())).join("+");
        let (what, touched) = match batch.routing {
            Some(Routing { used, experts, .. }) => {
                let missed = (1.0 - used as f64 / experts as f64).powi(batch.rows as i32);
                (format!("experts {used}/{experts}"), 1.0 - missed)
            }
            None => ("product".into(), 1.0),
        };
        let cost = Cost {
            bytes: touched * all().map(|it| graph[it].size()).sum::<usize>() as f64,
            operations: (2 * batch.tokens() * columns * height) as f64,
        };
        let name = format!("{what} {columns}x{height} {kinds} {}", batch.phase());
        let product = Product { name, cost, batch, input, columns, targets, adds };
        if batch.is_tiled { self.multiply_tiles(product) } else { self.multiply_rows(product) }
    }

    fn begin_product<const N: usize>(
        &mut self,
        it: &Product,
        parameters: [Parameter; N],
    ) -> [usize; N] {
        let Target { weight, output, .. } = it.targets[0];
        let result = (output, it.batch.tokens() * self.model.weights[weight].height);
        self.begin(it.name.clone(), parameters, Some(it.cost), result)
    }

    fn multiply_rows(&mut self, product: Product) {
        let Product { batch, input, columns, targets, adds, .. } = product;
        let (graph, weights, chip) = (&self.model.graph, &self.model.weights, self.chip);
        let is_quantised = |it: &Target| Format::of(graph[it.weight].kind()).is_quantised();
        let shares_weights = batch.rows > 1 && batch.routing.is_none();
        let [threads, streams, ahead, together, arithmetic] = self.begin_product(
            &product,
            [
                parameter("threads", if chip.is_frugal { 64 } else { 128 }, &[64, 128, 256]),
                parameter("tiles", 2, &[1, 4]),
                parameter(
                    "runs ahead",
                    if shares_weights || chip.is_frugal { 1 } else { 2 },
                    &[1, 2, 4],
                ),
                parameter(
                    "tokens",
                    if shares_weights && !chip.is_frugal { 4 } else { 1 },
                    if shares_weights { &[2, 4, 8] } else { &[] },
                ),
                // Integers round the input, which only a measured gain justifies.
                self.arithmetic(targets.iter().any(is_quantised), 1),
            ],
        );
        // A setting that does not suit the shape or the chip becomes the nearest that does.
        let streams =
            if targets.iter().any(|it| it.gate().is_some()) { streams.max(2) } else { streams };
        let room = (chip.workgroup_bytes - SEGMENTS * CODEBOOK_BYTES) / (20 * threads);
        let together = together.min(1 << room.ilog2());
        let ahead = ahead.min(room / together).min(columns.div_ceil(4 * threads));
        let kernel =
            self.with_arithmetic(self.kernel("vector"), arithmetic).with("THREADS", threads);
        let kernel = kernel.with("STREAMS", streams).with("AHEAD", ahead).with("TOKENS", together);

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
        for segments in alike.flat_map(|it| it.chunks(SEGMENTS)) {
            let (shard, output_gap, experts) = setting(&segments[0]);
            let mut kinds: Vec<TensorType> =
                segments.iter().map(|it| graph[it.0.weight].kind()).collect();
            kinds.sort();
            kinds.dedup();
            let (gains, epsilon) = self.gains(input.norm);
            let mut parameters = words![
                batch.tokens(),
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
            parameters.resize(len, 0);
            let grid = [groups, batch.tokens().div_ceil(together), 1];
            let launch = kernel.clone().reading(&kinds).launch(grid, parameters);
            self.push(
                launch
                    .binding(Binding::Weights { shard })
                    .costing(OPERATIONS_A_BYTE * bytes * grid[1]),
            );
        }
    }

    /// How bytes are multiplied: 0 as floats, 1 as floats made by way of halves, 2 as integers.
    /// `guess` is the default for a chip that converts slowly.
    pub(super) fn arithmetic(&self, has_bytes: bool, guess: usize) -> Parameter {
        let default = if has_bytes && self.chip.converts_slowly { guess } else { 0 };
        parameter("arithmetic", default, if has_bytes { &[0, 1, 2] } else { &[] })
    }

    pub(super) fn with_arithmetic(&self, kernel: Variant, arithmetic: usize) -> Variant {
        let prefers_halves = arithmetic == 1 || arithmetic == 2 && self.chip.converts_slowly;
        kernel.with("VIA_HALVES", prefers_halves).with("INTEGERS", arithmetic == 2)
    }

    fn multiply_tiles(&mut self, product: Product) {
        let Product { batch, input, columns, targets, adds, .. } = product;
        let (graph, weights, chip) = (&self.model.graph, &self.model.weights, self.chip);
        let side = if chip.matrix == 16 { 128 } else { 64 };
        let [most_tokens, mut rows, mut depth, via_halves] = self.begin_product(
            &product,
            [
                parameter("tokens", side, &[32, 64, 128, 256]),
                parameter("rows", side, &[64, 128, 256]),
                parameter("columns", side / 2, &[32, 64]),
                parameter("via halves", usize::from(chip.converts_slowly), &[0, 1]),
            ],
        );
        let each = batch.tokens().div_ceil(batch.routing.map_or(1, |it| it.experts));
        // Few tokens take smaller tiles, unless compiling another kernel costs more than it saves.
        let enough = if chip.is_frugal { most_tokens } else { each.next_power_of_two() };
        let mut tokens = enough.clamp(LEAST_TILE_TOKENS, most_tokens);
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
        let kernel = self.tile_kernel("tiles").with("VIA_HALVES", via_halves);
        let kernel = kernel.with("TOKENS", tokens).with("ROWS", rows).with("DEPTH", depth);

        let (packed, scales) = self.pack(input, batch.tokens() / batch.spread(), columns);
        let batches = match batch.routing {
            Some(routing) => self.sort(routing, batch.tokens(), tokens),
            None => batch.tokens().div_ceil(tokens),
        };
        for target in targets {
            for part in &weights[target.weight].parts {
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
                    batch.routing.map(|it| it.batches),
                    batch.routing.map(|it| it.order),
                    batch.spread(),
                    part.experts.start,
                    part.experts.len(),
                ];
                let grid = [batches * part.rows.len().div_ceil(rows), 1, 1];
                let launch =
                    kernel.clone().reading(&[graph[target.weight].kind()]).launch(grid, parameters);
                let launch = launch.costing(2 * grid[0] * tokens * rows * columns);
                self.push(launch.binding(Binding::Weights { shard: part.shard }));
            }
        }
    }

    /// Returns where the halves and their scales are.
    fn pack(&mut self, input: Input, rows: usize, width: usize) -> (usize, usize) {
        let (packed, scales) =
            (self.temporaries.take(rows * width / 2), self.temporaries.take(rows));
        let ((gains, epsilon), (activation, gate)) =
            (self.gains(input.norm), input.activation.unzip());
        let (gate, activation) = (gate.flatten(), activation_code(activation));
        let parameters = words![width, input.at, gains, epsilon, gate, activation, packed, scales];
        self.push(self.kernel("pack").launch([rows, 1, 1], parameters));
        (packed, scales)
    }
}
