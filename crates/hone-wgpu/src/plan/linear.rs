//! Linear layers and FFNs: by GEMV for a few tokens, and by GEMM for many.

use hone_gpu::activation_code;
use hone_graph::{Activation, Cost, Ffn, Weight};

use super::matmul::{Batch, Input, Matmul, Routing, Target};
use super::planner::{Planner, Rows, phase};
use crate::launch::words;

impl Planner<'_> {
    /// The first half of an FFN. Other matmuls with the same input may come along.
    pub fn ffn_up(&mut self, batch: Batch, input: Input, ffn: Ffn, others: &[Target]) -> Input {
        let (tokens, width) = (batch.tokens(), self.model.weights[ffn.up].height);
        let up = Target::new(ffn.up, self.temporaries.take(tokens * width));
        let gate = ffn.gate.map(|gate| Target::new(gate, self.temporaries.take(tokens * width)));
        let hidden = Input::new(up.output, None);
        let can_activate = !batch.is_tiled || self.chip.has_fragments() && ffn.gate.is_some();
        if can_activate && self.can_fuse_gate(ffn) {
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
    /// Biases come after the dispatch, and so too late for a gate. Matmuls leave out the
    /// clamped SwiGLU, whose one family has biases.
    pub fn can_fuse_gate(&self, Ffn { gate, up, activation, .. }: Ffn) -> bool {
        let (graph, weights) = (&self.model.graph, &self.model.weights);
        let shards = |weight: Weight| weights[weight].parts.iter().map(|part| part.shard);
        gate.is_none_or(|gate| {
            let is_biased = graph.bias(gate).or(graph.bias(up)).is_some();
            let is_alike = graph[gate].kind() == graph[up].kind() && shards(gate).eq(shards(up));
            is_alike && !is_biased && activation != Activation::ClampedSwiglu
        })
    }

    /// One stage. If it `adds`, the outputs keep what they hold.
    pub fn multiply(&mut self, batch: Batch, input: Input, targets: &[Target], adds: bool) {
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
        let name =
            format!("{what} {columns}x{height} {kinds} {}", phase(batch.rows, batch.is_tiled));
        let Target { weight, output, .. } = targets[0];
        self.begin(
            name,
            Some(cost),
            (output, batch.tokens() / batch.mixed() * weights[weight].height),
        );
        let is_biased = |it: &Target| graph.bias(it.weight).is_some();
        let before_bias =
            |it: &Target| Target { activation: it.activation.filter(|_| !is_biased(it)), ..*it };
        let unbiased = Vec::from_iter(targets.iter().map(before_bias));
        let matmul = Matmul { batch, input, columns, targets: &unbiased, adds };
        if batch.is_tiled {
            self.gemm(matmul)
        } else {
            self.gemv(matmul)
        }
        for &Target { weight, output, activation } in targets.iter().filter(|it| is_biased(it)) {
            let (width, routes) = (weights[weight].height, batch.routing.map(|it| it.routes));
            let activation = activation_code(activation.unzip().0);
            let parameters = words![output, width, self.vector(weight), routes, activation];
            let grid = [batch.tokens(), width.div_ceil(64), 1];
            self.push(self.kernel("add_bias").launch(grid, parameters));
        }
    }
}
