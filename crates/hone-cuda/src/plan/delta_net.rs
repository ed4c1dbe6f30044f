//! Gated DeltaNet: row by row for small steps, and otherwise in chunks.

use hone_gpu::{Address, Fields, activation_code};
use hone_graph::{Cost, DeltaNet, Value};

use super::planner::Planner;
use crate::launch::{Launch, Variant};
use crate::model::Model;
use crate::recurrent_layout::{CHUNK, Pass, SOLUTION_BYTES};

/// The columns of a head's state that one block keeps.
const BLOCK_COLUMNS: usize = 32;
/// The rows for which `delta_rows.cu` has shared memory.
const ROWS_TOGETHER: usize = 12;

impl Planner<'_> {
    pub fn delta_net(
        &mut self,
        inputs: [Address; 4],
        net: &DeltaNet,
        passes: &[Pass],
        output: Value,
    ) {
        let Model { weights, tables, .. } = self.model;
        let (scratch, shape) = (&self.model.scratch.recurrent, self.shape);
        let DeltaNet { key_heads, value_heads, head_size, .. } = *net;
        let [qkv, gate, alpha, beta] = inputs;
        let [by_rows, by_chunks] = ["delta_rows.cu", "delta_chunks.cu"].map(|file| {
            let kernel = Variant::of(file).with("HEAD_SIZE", head_size);
            let kernel = kernel.with("TILED_HEADS", u8::from(net.tiled_heads));
            let kernel = kernel.with("GATE", activation_code(Some(net.gate)));
            kernel.with("KEY_HEADS", key_heads).with("VALUE_HEADS", value_heads)
        });
        let with_layer = |launch: Launch, replays: bool| {
            launch
                .wide([*tables, qkv, alpha, beta])
                .wide(passes[0].offsets)
                .wide([replays.into()])
                .wide([net.convolution, net.decay, net.alpha_bias].map(|it| weights.vector(it)))
                .wide([scratch.mixed])
                .floats([net.norm.epsilon, 0.0])
        };

        let (is_chunked, norm) =
            (shape.chunks > 0 && self.model.features.delta_chunks, weights.vector(net.norm.weight));
        for (index, &Pass { rows, spans, replays, .. }) in passes.iter().enumerate() {
            let floats = 2 * spans * net.state_len() + rows * (net.channels() + output.width);
            let operations = (6 * rows * value_heads * head_size * head_size) as f64;
            let cost = Cost { bytes: 4.0 * floats as f64, operations };
            let name = format!("scan {value_heads}x{head_size} {}", self.size_class());
            if replays || !is_chunked {
                self.begin(name, [], cost, (0, 0));
                // Fewer warps take longer, but leave an SM the registers for more blocks.
                let is_crowded = value_heads * spans > self.model.chip.multiprocessors;
                let columns = if is_crowded { 32 } else { 8 };
                let kernel = by_rows.clone().with("COLUMNS", columns);
                let kernel = kernel.with("ROWS", if rows == spans { 1 } else { ROWS_TOGETHER });
                let threads = 32 * head_size / columns;
                let launch = kernel.launch("delta_rows", [value_heads, spans, 1], threads);
                let launch = with_layer(launch, replays).wide([gate, norm, self.at(output)]);
                self.push(launch.wide([self.model.scratch.counters]).ints([index]));
                continue;
            }
            self.begin_plain("convolve", 2 * rows * net.channels());
            let solve = by_chunks.launch("solve_chunks", [shape.chunks, key_heads, 1], 128);
            self.push(with_layer(solve, false).wide([scratch.solutions]));

            self.begin(name, [], cost, (0, 0));
            let grid = [spans, value_heads * head_size / BLOCK_COLUMNS, 1];
            let stage = CHUNK * (4 * (head_size + 8) + 4 * (BLOCK_COLUMNS + 4)) + SOLUTION_BYTES;
            let scan = by_chunks.launch("scan_chunks", grid, 128).shared(4 * stage);
            self.push(with_layer(scan, false).wide([scratch.solutions, scratch.results]));

            self.begin_plain("gate results", 3 * rows * output.width);
            let heads = rows * value_heads;
            let launch = by_chunks.launch("gate_results", [heads.div_ceil(4), 1, 1], 128);
            let launch = launch.wide([scratch.results, gate, norm, self.at(output)]);
            self.push(launch.floats([net.norm.epsilon]).ints([heads]));
        }
    }
}
