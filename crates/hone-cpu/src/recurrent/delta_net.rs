//! Gated DeltaNet. A part is one key head, with the value heads that read it.

#![allow(unsafe_code)]

use hone_graph::DeltaNet;
use hone_graph::reference::math::{sigmoid, softplus};

use super::convolution::{HISTORY, history_offsets};
use super::pass::{Input, Pass, matrix_offsets};
use crate::memory::Buffer;
use crate::simd::math::{activate, rms_norm, scale, sum_of_squares, vectors, vectors_mut};
use crate::simd::{Floats, LANES, LINE, Prefetcher, Simd};

fn value_heads(net: &DeltaNet, key_head: usize) -> impl Iterator<Item = usize> {
    (0..net.value_heads).filter(move |&head| net.key_head(head) == key_head)
}

/// The heads of the first input that a key head owns: its query, its key, and its values.
fn own_heads(net: &DeltaNet, key_head: usize) -> impl Iterator<Item = usize> {
    let values = value_heads(net, key_head).map(|head| 2 * net.key_heads + head);
    [key_head, net.key_heads + key_head].into_iter().chain(values)
}

/// The history of each own head, and then each matrix.
pub fn snapshot_offsets(net: &DeltaNet, key_head: usize) -> Vec<usize> {
    let size = net.head_size;
    let history = own_heads(net, key_head)
        .flat_map(|head| history_offsets(HISTORY, net.channels(), head * size..(head + 1) * size));
    let matrices = value_heads(net, key_head)
        .flat_map(|head| matrix_offsets(net.history_len() + head * size * size, size, size));
    history.chain(matrices).collect()
}

impl Pass<'_> {
    #[inline(always)]
    pub(super) fn delta_net<S: Simd>(
        self,
        s: S,
        net: &DeltaNet,
        state: &mut [f32],
        working: &mut Buffer,
    ) {
        let (size, heads) = (net.head_size, 2 + net.value_heads / net.key_heads);
        let (history, matrices) = state.split_at_mut(heads * HISTORY * size);
        let len = self.inputs.len() * size;
        let (mixed, filters) = (working.take(heads * len), self.weights.vector(net.convolution));
        let own = history.chunks_mut(HISTORY * size).zip(mixed.chunks_mut(len));
        for (head, (history, mixed)) in own_heads(net, self.part).zip(own) {
            self.convolve(s, [filters, &[]], (0, head * size..(head + 1) * size), history, mixed);
        }
        let (queries, rest) = mixed.split_at_mut(len);
        let (keys, values) = rest.split_at_mut(len);
        set_length(s, net, queries, (size as f32).sqrt().recip());
        set_length(s, net, keys, 1.0);
        let own = matrices.chunks_mut(size * size).zip(values.chunks_mut(len));
        for (head, (matrix, values)) in value_heads(net, self.part).zip(own) {
            let gates: Vec<_> = self.inputs.iter().map(|it| self.gates(net, head, it)).collect();
            for (column, block) in vectors_mut(matrix).chunks_mut(size).enumerate() {
                recur(s, block, queries, keys, &gates, &mut vectors_mut(values)[column..]);
            }
            for (row, result) in values.chunks_mut(size).enumerate() {
                // SAFETY: this value head is this part's.
                let Some(output) = (unsafe { self.output(row, head * size, size) }) else { break };
                rms_norm(s, result, self.weights.vector(net.norm.weight), net.norm.epsilon);
                let gates = vectors(&self.inputs[row][1][head * size..]);
                for ((output, x), gate) in
                    vectors_mut(output).iter_mut().zip(vectors(result)).zip(gates)
                {
                    s.store(s.mul(s.load(x), activate(s, net.gate, s.load(gate))), output);
                }
            }
        }
    }

    /// How much of the state a row keeps, and how strongly it writes.
    fn gates(self, net: &DeltaNet, head: usize, [.., alpha, beta]: &Input) -> (f32, f32) {
        let step = softplus(alpha[head] + self.weights.vector(net.alpha_bias)[head]);
        ((self.weights.vector(net.decay)[head] * step).exp(), sigmoid(beta[head]))
    }
}

#[inline(always)]
fn set_length<S: Simd>(s: S, net: &DeltaNet, rows: &mut [f32], length: f32) {
    for row in rows.chunks_mut(net.head_size) {
        let factor = length / (sum_of_squares(s, row) + net.norm.epsilon).sqrt();
        scale(row, factor);
    }
}

/// Takes sixteen columns of a matrix through all rows, and replaces their values by the results.
///
/// One pass over the block updates it, reads it with this row's query, and reads it with the next
/// row's key.
#[inline(always)]
fn recur<S: Simd>(
    s: S,
    block: &mut [Floats],
    queries: &[f32],
    keys: &[f32],
    gates: &[(f32, f32)],
    values: &mut [Floats],
) {
    // Independent sums, to cover the latency of an addition.
    const CHAINS: usize = 2;
    let size = block.len();
    let block = block.as_chunks_mut::<CHAINS>().0;
    let count = block.len();
    let prefetcher = &mut Prefetcher::new(block.as_ptr_range().end.cast(), size * LINE, count);
    let mut retrieved = [s.splat(0.0); CHAINS];
    for (lines, key) in block.iter().zip(keys.as_chunks::<CHAINS>().0) {
        prefetcher.step();
        for chain in 0..CHAINS {
            retrieved[chain] =
                s.mul_add(s.load(&lines[chain]), s.splat(key[chain]), retrieved[chain]);
        }
    }
    for (row, &(decay, strength)) in gates.iter().enumerate() {
        let next = (row + 1).min(gates.len() - 1);
        let query = &queries[row * size..].as_chunks::<CHAINS>().0[..count];
        let key = &keys[row * size..].as_chunks::<CHAINS>().0[..count];
        let next_key = &keys[next * size..].as_chunks::<CHAINS>().0[..count];
        let (value, decay) = (&mut values[row * size / LANES], s.splat(decay));
        let error = s.sub(s.load(value), s.mul(decay, s.add(retrieved[0], retrieved[1])));
        let change = s.mul(error, s.splat(strength));
        let mut result = [s.splat(0.0); CHAINS];
        retrieved = result;
        for index in 0..count {
            for chain in 0..CHAINS {
                let line = &mut block[index][chain];
                let x = s.mul_add(s.splat(key[index][chain]), change, s.mul(s.load(line), decay));
                s.store(x, line);
                result[chain] = s.mul_add(x, s.splat(query[index][chain]), result[chain]);
                retrieved[chain] = s.mul_add(x, s.splat(next_key[index][chain]), retrieved[chain]);
            }
        }
        s.store(s.add(result[0], result[1]), value);
    }
}
