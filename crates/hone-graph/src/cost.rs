//! What an op costs, and a name for its shape.

use crate::{CacheFormat, Graph, Indexer, Mask, Op, Recurrent, Weight, Workload};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// The least traffic of weights, pages and state. Activations are taken to stay in cache.
    pub bytes: f64,
    /// A multiply-add counts as two.
    pub operations: f64,
}

impl Graph {
    /// Experts are taken to be chosen evenly.
    pub fn cost(&self, op: &Op, work: Workload, format: CacheFormat) -> Cost {
        let rows = work.rows() as f64;
        let mut cost = Cost::default();
        let mut multiply = |weight: Weight, read_share: f64, used_share: f64| {
            let tensor = &self[weight];
            cost.bytes += read_share * tensor.size() as f64;
            let biases = self.bias(weight).unwrap_or_default();
            cost.bytes += read_share * size_of_val(biases) as f64;
            let each_row = 2 * tensor.rows() * tensor.columns() + biases.len();
            cost.operations += rows * used_share * each_row as f64;
        };
        op.dense_matrices().into_iter().for_each(|weight| multiply(weight, 1.0, 1.0));
        match op {
            Op::AddExperts { experts, .. } => {
                let used = experts.routes.used as f64 / experts.routes.count as f64;
                let touched = 1.0 - (1.0 - used).powf(rows);
                experts.routed.matrices().for_each(|it| multiply(it, touched, used));
            }
            Op::Attend { attention, .. } => {
                let visible = work.depth - attention.first_seen(work.depth) + work.rows_each;
                let token_bytes =
                    attention.cache_format(format).token_bytes(attention.cache_shape());
                let earlier = work.depth as f64 + (work.rows_each + 1) as f64 / 2.0;
                let later = (work.rows_each - 1) as f64 / 2.0
                    * f64::from(attention.mask == Mask::Bidirectional);
                let window = attention.window.map_or(f64::INFINITY, |window| window as f64);
                let (seen, sizes) = (
                    earlier.min(window) + later.min(window),
                    attention.head_size + attention.value_size,
                );
                cost.bytes = (work.sequences * visible * attention.kv_heads * token_bytes) as f64;
                cost.operations = 2.0 * rows * seen * (attention.heads * sizes) as f64;
                if let Some(indexer) = attention.indexer {
                    let (blocks, chosen) =
                        (Indexer::blocks_at(work.depth), indexer.tokens_at(work.depth));
                    let share = chosen as f64 / (work.depth + 1) as f64;
                    cost.bytes *= (share * work.rows_each as f64).min(1.0);
                    cost.bytes += (work.sequences * blocks * 2 * indexer.size()) as f64;
                    cost.operations *= share;
                    cost.operations += 2.0 * rows * (blocks * indexer.queries.width) as f64;
                }
            }
            Op::Recurrent { layer, .. } => {
                let operations = match layer {
                    Recurrent::DeltaNet(net) => 7 * (net.state_len() - net.history_len()),
                    Recurrent::Mamba(mamba) => 5 * mamba.width() * mamba.state_size,
                    Recurrent::ShortConv(conv) => 2 * (conv.taps + 1) * conv.width,
                    Recurrent::Delay { .. } => 0,
                };
                cost.bytes = (2 * work.sequences * layer.state_len() * size_of::<f32>()) as f64;
                cost.operations = rows * operations as f64;
            }
            _ => {}
        }
        cost
    }

    /// Equal for ops that run alike, such as `ffn 2048x8192 Q4_K+Q4_K+Q6_K`.
    pub fn signature(&self, op: &Op, format: CacheFormat) -> String {
        let matrices = |name: &str, shape: String, weights: &[Weight]| {
            let kinds: Vec<_> = weights.iter().map(|&it| self[it].kind().to_string()).collect();
            format!("{name} {}x{shape} {}", self[weights[0]].columns(), kinds.join("+"))
        };
        let dense = op.dense_matrices();
        let all_rows = || dense.iter().map(|&it| self[it].rows()).sum::<usize>().to_string();
        match op {
            Op::Embed { .. } => "embed".into(),
            Op::EmbedNgrams { .. } => "n-grams".into(),
            Op::AddToStreams(_) => "add to streams".into(),
            Op::MixStreams { .. } => "mix streams".into(),
            Op::CompareStreams { .. } => "compare streams".into(),
            Op::MixDepths(_) => "mix depths".into(),
            Op::Blend { .. } => "blend".into(),
            Op::ClipHeads { .. } => "clip heads".into(),
            Op::MixProfiles { .. } => "mix profiles".into(),
            Op::Zeros { .. } => "zeros".into(),
            Op::Input { .. } => "input".into(),
            Op::AddNormed { .. } => "norm".into(),
            Op::Gate { .. } => "gate".into(),
            Op::Concat { .. } => "join".into(),
            Op::StoreKv { .. } => "append".into(),
            Op::KeepOutputRows { .. } => "keep".into(),
            Op::AddPositions { .. } => "positions".into(),
            Op::LayerNorm { .. } => "layer norm".into(),
            Op::Clamp { .. } => "clamp".into(),
            Op::AddConvolution { .. } => "span convolution".into(),
            Op::Slice { .. } => "slice".into(),
            Op::Output { .. } => "output".into(),
            Op::Project { .. } => matrices("project", all_rows(), &dense),
            Op::AddProjection { .. } => matrices("add", all_rows(), &dense),
            Op::Route { .. } => matrices("route", all_rows(), &dense),
            Op::Logits { .. } => matrices("logits", all_rows(), &dense),
            Op::AddFfn { ffn, .. } => matrices("ffn", self[ffn.up].rows().to_string(), &dense),
            Op::AddExperts { experts, .. } => {
                let (hidden, routes) = (self[experts.routed.down].columns(), experts.routes);
                let shape = format!("{hidden} {}/{}", routes.used, routes.count);
                matrices("experts", shape, &experts.routed.matrices().collect::<Vec<_>>())
            }
            Op::Attend { attention: it, .. } => {
                let (heads, format) = (it.heads, it.cache_format(format));
                let window = it.window.map_or(String::new(), |window| format!(" last {window}"));
                let sizes = Vec::from_iter(it.sizes().map(|size| size.to_string()));
                let mask = if it.mask == Mask::Causal { "" } else { " bidirectional" };
                let mask = if it.indexer.is_some() { " sparse" } else { mask };
                let mask = if it.distance_bias.is_some() { " biased" } else { mask };
                format!(
                    "attention {heads}/{}x{} {format}{window}{mask}",
                    it.kv_heads,
                    sizes.join("+")
                )
            }
            Op::Recurrent { layer, .. } => match layer {
                Recurrent::DeltaNet(net) => {
                    format!("deltanet {}/{}x{}", net.value_heads, net.key_heads, net.head_size)
                }
                Recurrent::Mamba(it) => {
                    format!("mamba {}/{}x{}x{}", it.heads, it.groups, it.head_size, it.state_size)
                }
                Recurrent::ShortConv(conv) => format!("convolution {}x{}", conv.taps, conv.width),
                Recurrent::Delay { .. } => "delay".into(),
            },
        }
    }
}
