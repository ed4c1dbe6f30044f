//! Products with weights: row by row for a few tokens, and in tiles for many.

use hone_graph::{Activation, Cost, Ffn, Norm, Weight};
use hone_tune::Parameter;

use super::{Planner, Rows, parameter};
use crate::Variant;

/// With more tokens than this, tiles are faster.
const MOST_VECTOR_ROWS: usize = 16;
/// What one codebook takes of workgroup memory.
pub const CODEBOOK_BYTES: usize = 1024;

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
    pub sorting: Sorting,
    pub fusion: Option<Fusion>,
}

/// Where `sort.wgsl` may write.
#[derive(Clone, Copy)]
pub struct Sorting {
    pub order: usize,
    pub batches: usize,
}

/// What `vector.wgsl` does besides the product, with the parameters that it takes for that.
#[derive(Clone, Copy)]
pub enum Fusion {
    Choosing([u32; 5]),
    Mixing([u32; 4]),
}

#[derive(Clone, Copy)]
pub struct Input {
    pub at: usize,
    pub norm: Option<Norm>,
    /// Still to be applied, with the gate if there is one. Only tiles can do that.
    pub activation: Option<(Activation, Option<usize>)>,
}

#[derive(Clone, Copy)]
pub struct Target {
    pub weight: Weight,
    pub output: usize,
    /// Applied to the result, or to that of the gate. Of tiles, only fragments can do that.
    pub activation: Option<(Activation, Option<Weight>)>,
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

    pub fn fusion(self) -> Option<Fusion> {
        self.routing.and_then(|it| it.fusion)
    }

    /// How many tokens are added up to one row of results.
    pub fn mixed(self) -> usize {
        let mixing = self.routing.filter(|it| matches!(it.fusion, Some(Fusion::Mixing(_))));
        mixing.map_or(1, |it| it.used)
    }

    pub fn tokens(self) -> usize {
        self.rows * self.routing.map_or(1, |it| it.used)
    }

    pub fn spread(self) -> usize {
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

    pub fn gate(self) -> Option<Weight> {
        self.activation.and_then(|(_, gate)| gate)
    }
}

/// A stage that is yet to be opened.
pub struct Product<'a> {
    name: String,
    cost: Cost,
    pub batch: Batch,
    pub input: Input,
    pub columns: usize,
    pub targets: &'a [Target],
    pub adds: bool,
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
        let (tokens, width) = (batch.tokens(), self.model.weights[ffn.up].height);
        let up = Target::new(ffn.up, self.temporaries.take(tokens * width));
        let gate = ffn.gate.map(|gate| Target::new(gate, self.temporaries.take(tokens * width)));
        let hidden = Input::new(up.output, None);
        let can_activate = !batch.is_tiled || self.chip.has_fragments() && ffn.gate.is_some();
        if can_activate && self.gate_lies_alike(ffn) {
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

    /// Whether one dispatch can take a part of the gate with each part of the other matrix.
    pub(super) fn gate_lies_alike(&self, Ffn { gate, up, .. }: Ffn) -> bool {
        let (graph, weights) = (&self.model.graph, &self.model.weights);
        let shards = |weight: Weight| weights[weight].parts.iter().map(|part| part.shard);
        gate.is_none_or(|gate| {
            graph[gate].kind() == graph[up].kind() && shards(gate).eq(shards(up))
        })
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

    pub(super) fn begin_product<const N: usize>(
        &mut self,
        it: &Product,
        parameters: [Parameter; N],
    ) -> [usize; N] {
        let Target { weight, output, .. } = it.targets[0];
        let rows = it.batch.tokens() / it.batch.mixed();
        let result = (output, rows * self.model.weights[weight].height);
        self.begin(it.name.clone(), parameters, Some(it.cost), result)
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
}
