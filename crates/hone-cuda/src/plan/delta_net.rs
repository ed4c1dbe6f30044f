//! Gated DeltaNet: row by row for small steps, and otherwise in chunks.

use hone_gpu::{Address, Fields, activation_code};
use hone_graph::{Cost, DeltaNet, Value};

use super::planner::Planner;
use crate::launch::{Launch, Variant};
use crate::model::Model;
use crate::recurrent_layout::{CHUNK, Pass, SOLUTION_BYTES};

/// The columns of a head's state that one block keeps.
const BLOCK_COLUMNS: usize = 32;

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

        let is_chunked = shape.chunks > 0 && self.model.features.delta_chunks;
        for &Pass { rows, spans, replays, .. } in passes {
            let grid = [spans, value_heads * head_size / BLOCK_COLUMNS, 1];
            let (first, scan, between) = if is_chunked && !replays {
                let stage =
                    CHUNK * (4 * (head_size + 8) + 4 * (BLOCK_COLUMNS + 4)) + SOLUTION_BYTES;
                let scan = by_chunks.launch("scan_chunks", grid, 128).shared(4 * stage);
                (
                    by_chunks.launch("solve_chunks", [shape.chunks, key_heads, 1], 128),
                    scan,
                    scratch.solutions,
                )
            } else {
                let heads = (2 * key_heads + value_heads).div_ceil(4);
                (
                    by_rows.launch("convolve", [rows, heads, 1], 128),
                    by_rows.launch("scan", grid, 128),
                    scratch.gates,
                )
            };
            self.begin_plain("convolve", 2 * rows * net.channels());
            self.push(with_layer(first, replays).wide([between]));
            let cost = Cost {
                bytes: (4 * (2 * spans * net.state_len() + rows * (net.channels() + output.width)))
                    as f64,
                operations: (6 * rows * value_heads * head_size * head_size) as f64,
            };
            self.begin(
                format!("scan {value_heads}x{head_size} {}", self.size_class()),
                [],
                cost,
                (0, 0),
            );
            self.push(with_layer(scan, replays).wide([between, scratch.results]));
        }

        self.begin_plain("gate results", 3 * self.rows * output.width);
        let heads = self.rows * value_heads;
        let launch = by_rows.launch("gate_results", [heads.div_ceil(4), 1, 1], 128);
        let launch =
            launch.wide([scratch.results, gate, weights.vector(net.norm.weight), self.at(output)]);
        self.push(launch.floats([net.norm.epsilon]).ints([heads]));
    }
}
