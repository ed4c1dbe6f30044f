//! The layers that carry a state from row to row.

use hone_gpu::parameter;
use hone_graph::{Activation, Recurrent, Value};

use super::planner::Planner;
use crate::chip::MOST_THREADS;
use crate::launch::{Binding, Launch, PoolKind, words};
use crate::shaders::Variant;
use crate::state_layout::{Heads, item_words};

/// The rows that one thread of `convolve.wgsl` takes, unless the history is longer.
const BLOCK: usize = 8;
/// From this many rows on, DeltaNet pays for three more dispatches by spreading each head's work.
const LONG_ROWS: usize = 33;
/// The rows that one workgroup of `delta_chunk_inputs.wgsl` takes.
const RECORD_ROWS: usize = 8;

/// The parameters of `recurrent_scan.wgsl`, for a kernel that takes the pool in quads.
fn in_quads(parameters: &[u32], output: usize) -> Vec<u32> {
    [&[parameters[0] / 4], &parameters[1..], &[output as u32]].concat()
}

impl Planner<'_> {
    pub fn recurrent(&mut self, inputs: &[Value], layer: &Recurrent, state: usize, output: Value) {
        let at: Vec<usize> = inputs.iter().map(|&input| self.at(input)).collect();
        let mut parameters =
            words![item_words(layer), self.sections.spans, self.sections.snapshots];
        let has_long_spans = self.shape.longest_span >= LONG_ROWS && self.chip.subgroup > 0;
        let launches = match *layer {
            Recurrent::DeltaNet(net) => {
                let heads = Heads::of_delta_net(&net);
                parameters.extend(heads.parameters(at[0]));
                let [filters, decays, biases, gains] =
                    [net.convolution, net.decay, net.alpha_bias, net.norm.weight]
                        .map(|it| self.vector(it));
                let (no_biases, epsilon) = (None::<usize>, net.norm.epsilon);
                parameters.extend(words![
                    at[1], at[2], at[3], filters, no_biases, decays, biases, gains, epsilon
                ]);
                match has_long_spans {
                    true => self.long_delta_net(heads, parameters, output),
                    false if self.shape.longest_span == 1 && !self.shape.replays => {
                        vec![self.delta_row(heads, parameters, output)]
                    }
                    false => vec![self.scan(heads, true, parameters, output)],
                }
            }
            Recurrent::Mamba(it) => {
                let heads = Heads::of_mamba(&it);
                parameters.extend(heads.parameters(at[1]));
                parameters.extend(words![at[0], at[2], at[2]]);
                let vectors =
                    [it.convolution, it.convolution_bias, it.decay, it.step_bias, it.skip];
                parameters.extend(vectors.map(|it| self.vector(it) as u32));
                parameters.extend(words![it.norm.epsilon]);
                vec![self.scan(heads, false, parameters, output)]
            }
            Recurrent::ShortConv(it) => {
                let filters = self.vector(it.convolution);
                let input = at[if it.gated { 2 } else { 0 }];
                let gates = it.gated.then(|| (at[0], at[1])).unzip();
                parameters.extend(words![it.width, it.taps - 1, input, gates.0, gates.1, filters]);
                parameters
                    .extend(words![(it.varying_groups > 0).then(|| at[1]), it.varying_groups]);
                vec![self.convolve(parameters, it.taps - 1, output)]
            }
            Recurrent::Delay { width } => {
                let (history, none) = (1_usize, None::<usize>);
                parameters.extend(words![width, history, at[0], none, none, none, none, none]);
                vec![self.convolve(parameters, history, output)]
            }
        };
        let is_sigmoid = matches!(layer, Recurrent::DeltaNet(it) if it.gate == Activation::Sigmoid);
        for mut launch in launches {
            let variant = launch.variant.with("SIGMOID_GATE", is_sigmoid);
            launch.variant = variant.with("SHARDS", self.shape.shards[PoolKind::States as usize]);
            self.push(launch.binding(Binding::Pool { pool: PoolKind::States, layer: state }));
        }
        let results = self.rows_of(output);
        match layer {
            Recurrent::Mamba(it) => self.normalise(results, results, it.norm, it.groups, None),
            Recurrent::DeltaNet(net) if has_long_spans => {
                let (len, (gains, epsilon)) =
                    (self.rows * output.width, self.gains(Some(net.norm)));
                let kernel = self.kernel("gated_norm").with("SIZE", net.head_size);
                let kernel = kernel.with("SIGMOID_GATE", is_sigmoid);
                let parameters = words![len, results.at, at[1], gains, epsilon];
                self.push(kernel.launch([len.div_ceil(1024), 1, 1], parameters));
            }
            _ => {}
        }
    }

    /// Without the norm and the gate.
    fn long_delta_net(&mut self, heads: Heads, parameters: Vec<u32>, output: Value) -> Vec<Launch> {
        let Heads { count, key: size, .. } = heads;
        self.begin_op(format!("{} long prefill", self.signature()), output);
        let [threads, chunk] =
            self.tune([parameter("threads", 128, &[64, 256]), parameter("rows", 16, &[8])]);
        let (records, spans) =
            (self.temporaries.take(self.rows * count * (3 * size + 4)), self.shape.spans);
        let short = self.scan_kernel(heads, true, [2, RECORD_ROWS]).with("LONG_ROWS", LONG_ROWS);
        let short =
            short.launch([count, spans, 1], [parameters.clone(), words![self.at(output)]].concat());
        let recording =
            self.kernel("delta_chunk_inputs").with("SIZE", size).with("CHUNK", RECORD_ROWS);
        let recording = recording.with("LONG_ROWS", LONG_ROWS).launch(
            [count, self.shape.longest_span.div_ceil(RECORD_ROWS), spans],
            in_quads(&parameters, records),
        );
        let state = self.kernel("delta_state").with("SIZE", size).with("LONG_ROWS", LONG_ROWS);
        let state = state.with("THREADS", threads).with("CHUNK", chunk).launch(
            [8 * size / threads, count, spans],
            words![parameters[0], parameters[1], count, records, self.at(output)],
        );
        vec![short, recording.overlapping(true), state.costing(8 * self.rows * count * size * size)]
    }

    fn delta_row(&mut self, heads: Heads, parameters: Vec<u32>, output: Value) -> Launch {
        let Heads { count, key: size, .. } = heads;
        self.begin_op(format!("{} one row", self.signature()), output);
        let [threads] = self.tune([parameter("threads", 512, &[128, 256])]);
        let kernel = self.kernel("delta_row").with("THREADS", threads.min(size * size / 16));
        let parameters = in_quads(&parameters, self.at(output));
        kernel.with("SIZE", size).launch([count, self.shape.spans, 1], parameters)
    }

    fn scan_kernel(&self, heads: Heads, is_delta: bool, [parts, chunk]: [usize; 2]) -> Variant {
        let kernel =
            self.kernel("recurrent_scan").with("KEY", heads.key).with("VALUE", heads.value);
        kernel.with("DELTA", is_delta).with("PARTS", parts).with("CHUNK", chunk)
    }

    fn scan(
        &mut self,
        heads: Heads,
        is_delta: bool,
        parameters: Vec<u32>,
        output: Value,
    ) -> Launch {
        let Heads { count, key, value, .. } = heads;
        let is_single = self.shape.longest_span == 1 && !self.chip.is_frugal;
        let phase = if is_single { "decode" } else { "prefill" };
        self.begin_op(format!("{} {phase}", self.signature()), output);
        let [parts, chunk] = self.tune([
            parameter("parts", if value > 64 { 2 } else { 4 }, &[2, 4]),
            if is_single { parameter("rows", 1, &[]) } else { parameter("rows", 8, &[4, 16]) },
        ]);
        let parts = parts.min(1 << (MOST_THREADS / value).ilog2());
        let room = (self.chip.workgroup_bytes - 16 * value * parts) / (8 * (key + value) + 180);
        self.scan_kernel(heads, is_delta, [parts, chunk.min(room)])
            .launch([count, self.shape.spans, 1], [parameters, words![self.at(output)]].concat())
            .costing(8 * self.rows * count * key * value)
    }

    fn convolve(&mut self, parameters: Vec<u32>, history: usize, output: Value) -> Launch {
        self.begin_plain("convolution");
        let block = BLOCK.max(history);
        let grid =
            [output.width.div_ceil(64), self.shape.longest_span.div_ceil(block), self.shape.spans];
        self.kernel("convolve")
            .with("BLOCK", block)
            .launch(grid, [parameters, words![self.at(output)]].concat())
    }
}
