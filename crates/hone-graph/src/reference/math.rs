//! The ops that treat each row alone, and the functions that they are made of.

use std::ops::Range;

use hone_weights::Tensor;

use crate::{Activation, Experts, Ffn, Graph, Norm, Router, Scoring};

/// One vector for each row of the step.
pub type Rows = Vec<Vec<f32>>;

pub type Rounding = fn(&mut [f32]);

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
        // Not `max`, which would swallow a NaN.
        Activation::ReluSquared => x * x * f32::from(x > 0.0),
        Activation::Sigmoid => sigmoid(x),
    }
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

/// The chosen experts with their weights, best first. The lower number wins a tie. `bias` holds
/// the router's, if it has one.
pub fn route(router: Router, logits: &[f32], bias: &[f32]) -> Vec<(usize, f32)> {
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
    chosen.into_iter().zip(weights).map(|(expert, it)| (expert, it * router.total)).collect()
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

pub(super) fn scale(rows: &mut Rows, factor: f32) {
    rows.iter_mut().flatten().for_each(|x| *x *= factor);
}

pub(super) fn normalise(graph: &Graph, norm: Norm, input: &[Vec<f32>]) -> Rows {
    input.iter().map(|x| rms_norm(graph, norm, x)).collect()
}

pub(super) fn add(residual: &mut Rows, change: &Rows) {
    residual.iter_mut().flatten().zip(change.iter().flatten()).for_each(|(x, y)| *x += y);
}

pub(super) fn multiply(matrix: &Tensor, input: &[Vec<f32>], round: Rounding) -> Rows {
    multiply_rows(matrix, 0..matrix.rows(), input, round)
}

fn multiply_rows(matrix: &Tensor, rows: Range<usize>, input: &[Vec<f32>], round: Rounding) -> Rows {
    let (mut output, mut input) = (vec![Vec::new(); input.len()], input.to_vec());
    input.iter_mut().for_each(|x| round(x));
    for index in rows {
        let weights = row(matrix, index);
        output.iter_mut().zip(&input).for_each(|(output, x)| output.push(dot(&weights, x)));
    }
    output
}

/// Runs slice `expert` of the matrices, of which a dense layer has one.
pub(super) fn ffn(
    graph: &Graph,
    ffn: Ffn,
    expert: usize,
    input: &[Vec<f32>],
    round: Rounding,
) -> Rows {
    let slice = |rows: usize| expert * rows..(expert + 1) * rows;
    let (up, down) = (&graph[ffn.up], &graph[ffn.down]);
    let mut hidden = multiply_rows(up, slice(down.columns()), input, round);
    let gates =
        ffn.gate.map(|gate| multiply_rows(&graph[gate], slice(down.columns()), input, round));
    let mut gates = gates.iter().flatten().flatten();
    for x in hidden.iter_mut().flatten() {
        *x = match gates.next() {
            Some(&gate) => *x * activate(ffn.activation, gate),
            None => activate(ffn.activation, *x),
        };
    }
    multiply_rows(down, slice(up.columns()), &hidden, round)
}

pub(super) fn experts(
    graph: &Graph,
    experts: Experts,
    norm: Norm,
    source: &[Vec<f32>],
    round: Rounding,
) -> Rows {
    let (router, input) = (experts.router, &normalise(graph, norm, source));
    let mut output: Rows = input.iter().map(|x| vec![0.0; x.len()]).collect();
    let mut mix_in = |layer: Ffn, expert: usize, shares: Vec<(usize, f32)>| {
        let rows: Rows = shares.iter().map(|&(row, _)| input[row].clone()).collect();
        for ((row, share), result) in
            shares.into_iter().zip(ffn(graph, layer, expert, &rows, round))
        {
            output[row].iter_mut().zip(result).for_each(|(sum, x)| *sum += share * x);
        }
    };
    let mut shares = vec![Vec::new(); graph[router.weight].rows()];
    let bias = router.bias.map_or_else(Vec::new, |bias| graph[bias].to_f32());
    let routed = normalise(graph, router.norm.unwrap_or(norm), source);
    for (row, logits) in multiply(&graph[router.weight], &routed, round).iter().enumerate() {
        for (expert, share) in route(router, logits, &bias) {
            shares[expert].push((row, share));
        }
    }
    for (expert, shares) in shares.into_iter().enumerate().filter(|(_, it)| !it.is_empty()) {
        mix_in(experts.routed, expert, shares);
    }
    if let Some(shared) = experts.shared {
        let gates = shared.gate.map(|gate| multiply(&graph[gate], &routed, round));
        let share = |row: usize| (row, gates.as_ref().map_or(1.0, |gates| sigmoid(gates[row][0])));
        mix_in(shared.ffn, 0, (0..input.len()).map(share).collect());
    }
    output
}
