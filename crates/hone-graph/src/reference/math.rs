//! The ops that keep nothing between steps, and the functions that they are made of.

use hone_weights::Tensor;

use crate::{
    Activation, Experts, Ffn, Graph, LayerNorm, Norm, Router, Scoring, SpanFilter, Weight,
};

/// One vector for each row of the step.
pub type Rows = Vec<Vec<f32>>;

pub type Rounding = fn(&mut [f32]);

/// The slice of a matrix that is no stack.
pub(super) const WHOLE: [usize; 2] = [0, 1];

pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

pub fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

pub fn activate(activation: Activation, x: f32) -> f32 {
    match activation {
        Activation::Silu => silu(x),
        Activation::Gelu => {
            let inner = (2.0 / std::f32::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
            x * (1.0 + inner.tanh()) / 2.0
        }
        Activation::GeluErf => (f64::from(x) * normal_cdf(x.into())) as f32,
        // Not `max`, which would swallow a NaN.
        Activation::ReluSquared => x * x * f32::from(x > 0.0),
        Activation::Sigmoid => sigmoid(x),
        Activation::ClampedSwiglu => {
            let x = x.clamp(f32::MIN, Activation::SWIGLU_LIMIT);
            x * sigmoid(Activation::SWIGLU_SLOPE * x)
        }
        Activation::CappedSwiglu => soft_cap(Activation::GATE_CAP, x) * sigmoid(x),
    }
}

fn soft_cap(cap: f32, x: f32) -> f32 {
    cap * (x / cap).tanh()
}

/// `x` through the activation of its `gate`.
fn apply_gate(activation: Activation, gate: f32, x: f32) -> f32 {
    let limit = Activation::SWIGLU_LIMIT;
    let x = match activation {
        Activation::ClampedSwiglu => x.clamp(-limit, limit) + 1.0,
        Activation::CappedSwiglu => soft_cap(Activation::UP_CAP, x),
        _ => x,
    };
    x * activate(activation, gate)
}

/// By the series `x + x³/3 + x⁵/(3·5) + …`, whose terms never cancel.
fn normal_cdf(x: f64) -> f64 {
    if x.is_nan() || x.abs() > 7.0 {
        return f64::from(x > 0.0);
    }
    let terms = (1..)
        .scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    let sum: f64 = terms.take_while(|term| term.abs() > 1e-17).sum();
    0.5 + sum * (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt()
}

pub fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    // Several sums side by side, since the tuner waits for this on whole layers.
    let product = |a: &f32, b: &f32| f64::from(*a) * f64::from(*b);
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let sums = a.iter().zip(b).fold([0.0; 8], |sums: [f64; 8], (a, b)| {
        std::array::from_fn(|lane| sums[lane] + product(&a[lane], &b[lane]))
    });
    a_rest.iter().zip(b_rest).map(|(a, b)| product(a, b)).chain(sums).sum::<f64>() as f32
}

pub fn softmax(scores: &mut [f32]) {
    let best = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    scores.iter_mut().for_each(|score| *score = (*score - best).exp());
    let total: f32 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= total);
}

/// What the experts are chosen by, the highest first.
pub fn selection_scores(logits: &[f32], bias: &[f32]) -> Vec<f32> {
    let rank = |(expert, &product): (usize, &f32)| match bias.get(expert) {
        Some(bias) => sigmoid(product) + bias,
        None => product,
    };
    logits.iter().enumerate().map(rank).collect()
}

/// A row of [`crate::Routes::choices`], best first. The lower number wins a tie. `bias` holds the
/// router's, if it has one.
pub fn route(router: Router, logits: &[f32], bias: &[f32]) -> Vec<f32> {
    let scores = selection_scores(logits, bias);
    let better = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
    let mut chosen: Vec<usize> = (0..scores.len()).collect();
    chosen.select_nth_unstable_by(router.used - 1, better);
    chosen.truncate(router.used);
    chosen.sort_unstable_by(better);
    let log_score = |&expert: &usize| match router.scoring {
        Scoring::Softmax => logits[expert],
        Scoring::Sigmoid => -softplus(-logits[expert]),
    };
    let mut weights: Vec<f32> = chosen.iter().map(log_score).collect();
    softmax(&mut weights);
    let choice =
        |(expert, weight): (usize, f32)| [f32::from_bits(expert as u32), weight * router.total];
    chosen.into_iter().zip(weights).flat_map(choice).collect()
}

/// The experts in such a row, with their weights.
pub fn choices(row: &[f32]) -> impl Iterator<Item = (usize, f32)> {
    row.as_chunks().0.iter().map(|&[expert, weight]| (expert.to_bits() as usize, weight))
}

pub(super) fn row(tensor: &Tensor, index: usize) -> Vec<f32> {
    let mut values = vec![0.0; tensor.columns()];
    tensor.decode_row(index, &mut values);
    values
}

pub(super) fn scale_to_unit(x: &[f32], weights: &[f32], epsilon: f32) -> Vec<f32> {
    let scale = (dot(x, x) / x.len() as f32 + epsilon).sqrt().recip();
    x.iter().zip(weights).map(|(x, weight)| x * scale * weight).collect()
}

/// In groups as long as the norm.
pub fn rms_norm(graph: &Graph, norm: Norm, x: &[f32]) -> Vec<f32> {
    let weights = graph[norm.weight].to_f32();
    x.chunks(weights.len()).flat_map(|x| scale_to_unit(x, &weights, norm.epsilon)).collect()
}

pub(super) fn layer_norm(graph: &Graph, norm: LayerNorm, x: &[f32]) -> Vec<f32> {
    let mean = x.iter().copied().map(f64::from).sum::<f64>() / x.len() as f64;
    let centred = Vec::from_iter(x.iter().map(|x| x - mean as f32));
    let mut normed = scale_to_unit(&centred, &graph[norm.weight].to_f32(), norm.epsilon);
    let bias = norm.bias.map_or_else(Vec::new, |bias| graph[bias].to_f32());
    normed.iter_mut().zip(bias).for_each(|(x, bias)| *x += bias);
    normed
}

pub(super) fn mean(rows: &[Vec<f32>]) -> Vec<f32> {
    let sum = |column: usize| rows.iter().map(|row| f64::from(row[column])).sum::<f64>();
    (0..rows[0].len()).map(|column| (sum(column) / rows.len() as f64) as f32).collect()
}

pub(super) fn scale(rows: &mut Rows, factor: f32) {
    rows.iter_mut().flatten().for_each(|x| *x *= factor);
}

pub(super) fn normalise(graph: &Graph, norm: Norm, input: &[Vec<f32>]) -> Rows {
    input.iter().map(|x| rms_norm(graph, norm, x)).collect()
}

pub(super) fn add(residual: &mut Rows, change: &Rows) {
    residual.iter_mut().flatten().zip(change.iter().flatten()).for_each(|(x, y)| *x += y);
}

/// By slice `expert` of `count`.
pub(super) fn multiply(
    graph: &Graph,
    matrix: Weight,
    [expert, count]: [usize; 2],
    input: &[Vec<f32>],
    round: Rounding,
) -> Rows {
    let (mut output, mut input) = (vec![Vec::new(); input.len()], input.to_vec());
    input.iter_mut().for_each(|x| round(x));
    let rows = graph[matrix].rows() / count;
    for index in expert * rows..(expert + 1) * rows {
        let (weights, bias) =
            (row(&graph[matrix], index), graph.bias(matrix).map_or(0.0, |it| it[index]));
        output.iter_mut().zip(&input).for_each(|(output, x)| output.push(dot(&weights, x) + bias));
    }
    output
}

pub(super) fn ffn(
    graph: &Graph,
    ffn: Ffn,
    slice: [usize; 2],
    input: &[Vec<f32>],
    round: Rounding,
) -> Rows {
    let mut hidden = multiply(graph, ffn.up, slice, input, round);
    let gates = ffn.gate.map(|gate| multiply(graph, gate, slice, input, round));
    let mut gates = gates.iter().flatten().flatten();
    for x in hidden.iter_mut().flatten() {
        *x = match gates.next() {
            Some(&gate) => apply_gate(ffn.activation, gate, *x),
            None => activate(ffn.activation, *x),
        };
    }
    multiply(graph, ffn.down, slice, &hidden, round)
}

pub(super) fn experts(
    graph: &Graph,
    experts: Experts,
    input: &Rows,
    (routes, shared_gates): (&Rows, Option<&Rows>),
    round: Rounding,
) -> Rows {
    let mut output: Rows = input.iter().map(|x| vec![0.0; x.len()]).collect();
    let mut mix_in = |layer: Ffn, slice: [usize; 2], shares: Vec<(usize, f32)>| {
        let rows: Rows = shares.iter().map(|&(row, _)| input[row].clone()).collect();
        for ((row, share), result) in shares.into_iter().zip(ffn(graph, layer, slice, &rows, round))
        {
            output[row].iter_mut().zip(result).for_each(|(sum, x)| *sum += share * x);
        }
    };
    let mut shares = vec![Vec::new(); experts.routes.count];
    for (row, chosen) in routes.iter().enumerate() {
        choices(chosen).for_each(|(expert, share)| shares[expert].push((row, share)));
    }
    for (expert, shares) in shares.into_iter().enumerate().filter(|(_, it)| !it.is_empty()) {
        mix_in(experts.routed, [expert, experts.routes.count], shares);
    }
    if let Some(shared) = experts.shared {
        let share = |row: usize| (row, shared_gates.map_or(1.0, |gates| sigmoid(gates[row][0])));
        mix_in(shared, WHOLE, (0..input.len()).map(share).collect());
    }
    output
}

/// The rows of one span.
pub fn convolve(
    graph: &Graph,
    filter: SpanFilter,
    input: &[Vec<f32>],
    changes: &[Vec<f32>],
) -> Rows {
    let (base, width, groups) = (graph[filter.base].to_f32(), input[0].len(), filter.groups());
    let element = |row: usize, channel: usize| {
        let term = |tap: usize| {
            let change = changes[row][tap * groups + channel / (width / groups)];
            (base[tap * width + channel] + change) * input[row - tap][channel]
        };
        (0..filter.taps.min(row + 1)).map(term).sum()
    };
    (0..input.len()).map(|row| (0..width).map(|channel| element(row, channel)).collect()).collect()
}
