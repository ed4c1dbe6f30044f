//! The recurrent layers, one token at a time.

use super::math::{activate, dot, rms_norm, scale_to_unit, sigmoid, silu, softplus};
use super::{Reference, Rows};
use crate::{DeltaNet, Graph, Mamba, Recurrent, Snapshot, Step, Weight};

impl Reference {
    pub(super) fn recurrent(
        &mut self,
        step: &Step,
        inputs: &[&Rows],
        layer: &Recurrent,
        number: usize,
        snapshots: &mut [Snapshot],
    ) -> Rows {
        let mut snapshots = snapshots.iter_mut();
        let mut output = Rows::new();
        for (span, rows) in step.spans_with_rows() {
            let recurrent_states =
                &mut self.sequences.entry(span.slot).or_default().recurrent_states;
            let mut state = match recurrent_states.remove(&number) {
                Some(mut kept) if span.position > 0 => kept.swap_remove(span.accepted_drafts),
                _ => vec![0.0; layer.state_len()],
            };
            let mut states = Vec::new();
            for (index, row) in rows.enumerate() {
                let inputs: Vec<&[f32]> = inputs.iter().map(|it| &it[row][..]).collect();
                output.push(advance(&self.graph, layer, &mut state, &inputs));
                if span.snapshots.contains(&index) {
                    snapshots.next().expect("one for each named row").0.extend(&state);
                }
                if index + 1 + span.drafts >= span.tokens.len() {
                    states.push(state.clone());
                }
            }
            recurrent_states.insert(number, states);
        }
        output
    }
}

fn advance(graph: &Graph, layer: &Recurrent, state: &mut [f32], inputs: &[&[f32]]) -> Vec<f32> {
    match (layer, inputs) {
        (Recurrent::DeltaNet(net), &[qkv, gate, alpha, beta]) => {
            delta_net(graph, net, state, [qkv, gate, alpha, beta])
        }
        (Recurrent::Mamba(layer), &[gate, xbc, steps]) => {
            mamba(graph, layer, state, [gate, xbc, steps])
        }
        (Recurrent::ShortConv(conv), &[b, c, x]) => {
            product(c, &convolve(graph, conv.convolution, state, &product(b, x)))
        }
        (Recurrent::ShortConv(conv), &[x]) => convolve(graph, conv.convolution, state, x),
        (Recurrent::ShortConv(conv), &[x, changes]) => {
            let (window, group) = ([state, x].concat(), conv.width / conv.varying_groups);
            let mut filtered = convolve(graph, conv.convolution, state, x);
            for (age, earlier) in window.chunks(conv.width).rev().enumerate() {
                for (channel, sum) in filtered.iter_mut().enumerate() {
                    *sum += changes[channel / group * conv.taps + age] * earlier[channel];
                }
            }
            filtered
        }
        (Recurrent::Delay { .. }, &[input]) => {
            let previous = state.to_vec();
            state.copy_from_slice(input);
            previous
        }
        _ => unreachable!("the builder counts a layer's inputs"),
    }
}

fn product(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}

/// Filters each channel's history and input, and takes the input into the history.
fn convolve(graph: &Graph, filters: Weight, history: &mut [f32], input: &[f32]) -> Vec<f32> {
    let window = [history, input].concat();
    history.copy_from_slice(&window[input.len()..]);
    let filter = |(channel, taps): (usize, &[f32])| {
        taps.iter().zip(window.chunks(input.len())).map(|(tap, x)| tap * x[channel]).sum()
    };
    graph[filters].to_f32().chunks(window.len() / input.len()).enumerate().map(filter).collect()
}

fn mamba(
    graph: &Graph,
    mamba: &Mamba,
    state: &mut [f32],
    [gate, xbc, steps]: [&[f32]; 3],
) -> Vec<f32> {
    let Mamba { heads, groups, head_size, state_size, .. } = *mamba;
    let (history, matrices) = state.split_at_mut(mamba.history_len());
    let [bias, decays, step_biases, skips, norm] =
        [mamba.convolution_bias, mamba.decay, mamba.step_bias, mamba.skip, mamba.norm.weight]
            .map(|weight| graph[weight].to_f32());
    let mixed = convolve(graph, mamba.convolution, history, xbc);
    let mixed: Vec<f32> = mixed.iter().zip(bias).map(|(x, bias)| silu(x + bias)).collect();
    let vectors: Vec<&[f32]> = mixed[mamba.width()..].chunks(state_size).collect();

    let mut output = Vec::new();
    for (head, matrix) in matrices.chunks_mut(state_size * head_size).enumerate() {
        let (x, group) = (&mixed[head * head_size..][..head_size], head / (heads / groups));
        let (b, c) = (vectors[group], vectors[groups + group]);
        let step = softplus(steps[head] + step_biases[head]);
        let decay = (decays[head] * step).exp();
        let mut result: Vec<f32> = x.iter().map(|x| skips[head] * x).collect();
        for (index, row) in matrix.chunks_mut(head_size).enumerate() {
            for ((kept, x), result) in row.iter_mut().zip(x).zip(&mut result) {
                *kept = decay * *kept + step * x * b[index];
                *result += *kept * c[index];
            }
        }
        output.extend(result);
    }
    let gated: Vec<f32> = output.iter().zip(gate).map(|(x, &gate)| x * silu(gate)).collect();
    let groups = gated.chunks(gated.len() / groups).zip(norm.chunks(gated.len() / groups));
    groups.flat_map(|(x, weights)| scale_to_unit(x, weights, mamba.norm.epsilon)).collect()
}

fn delta_net(
    graph: &Graph,
    net: &DeltaNet,
    state: &mut [f32],
    [qkv, gate, alpha, beta]: [&[f32]; 4],
) -> Vec<f32> {
    let size = net.head_size;
    let (history, matrices) = state.split_at_mut(net.history_len());
    let mixed = convolve(graph, net.convolution, history, qkv);
    let mixed: Vec<f32> = mixed.into_iter().map(silu).collect();
    let heads: Vec<&[f32]> = mixed.chunks(size).collect();
    let unit = |head: &[f32], length: f32| -> Vec<f32> {
        let scale = length / (dot(head, head) + net.norm.epsilon).sqrt();
        head.iter().map(|x| x * scale).collect()
    };
    let read = |matrix: &[f32], key: &[f32]| -> Vec<f32> {
        let column = |j| key.iter().zip(matrix.chunks(size)).map(|(k, row)| k * row[j]).sum();
        (0..size).map(column).collect()
    };

    let (decays, biases) = (graph[net.decay].to_f32(), graph[net.alpha_bias].to_f32());
    let mut output = Vec::new();
    for (head, matrix) in matrices.chunks_mut(size * size).enumerate() {
        let query = unit(heads[net.key_head(head)], (size as f32).sqrt().recip());
        let key = unit(heads[net.key_heads + net.key_head(head)], 1.0);
        let value = heads[2 * net.key_heads + head];
        let decay = (decays[head] * softplus(alpha[head] + biases[head])).exp();
        matrix.iter_mut().for_each(|x| *x *= decay);
        let recalled = read(matrix, &key);
        let strength = sigmoid(beta[head]);
        for (row, k) in matrix.chunks_mut(size).zip(&key) {
            for (j, x) in row.iter_mut().enumerate() {
                *x += k * strength * (value[j] - recalled[j]);
            }
        }
        let result = rms_norm(graph, net.norm, &read(matrix, &query));
        let gates = gate[head * size..].iter().map(|&gate| activate(net.gate, gate));
        output.extend(result.iter().zip(gates).map(|(x, gate)| x * gate));
    }
    output
}
