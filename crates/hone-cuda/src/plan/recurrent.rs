//! The recurrent layers: Mamba-2, and those that are made of a plain convolution.

use hone_gpu::{Address, Fields};
use hone_graph::{Cost, Mamba, Recurrent, TAPS, Value};

use super::planner::Planner;
use crate::launch::Variant;
use crate::model::Model;
use crate::recurrent_layout::{Pass, pending_len};

/// The rows that a thread of `convolution.cu` takes at once.
const RUN: usize = 8;

/// The settings and arguments of `convolution.cu`.
struct Convolution {
    kind: &'static str,
    taps: usize,
    channels: usize,
    heads: usize,
    varying_groups: usize,
    inputs: [Address; 3],
    /// The filters, their biases, the steps' biases and the decays.
    weights: [Address; 4],
    output: Address,
}

impl Planner<'_> {
    pub fn recurrent(&mut self, inputs: &[Value], layer: &Recurrent, number: usize, output: Value) {
        let (graph, weights, shape) = (&self.model.graph, &self.model.weights, self.shape);
        let offsets = [Recurrent::state_len, pending_len]
            .map(|len| graph.states().take(number).map(len).sum::<usize>());
        let replay =
            Pass { rows: shape.replayed_rows, spans: shape.replayed_spans, replays: true, offsets };
        let passes =
            [replay, Pass { rows: self.rows, spans: shape.spans, replays: false, offsets }];
        let passes = &passes[usize::from(replay.rows == 0)..];
        let inputs: [Address; 4] =
            std::array::from_fn(|index| inputs.get(index).map_or(0, |&it| self.at(it)));
        let (kind, taps, filters, varying_groups) = match layer {
            Recurrent::DeltaNet(net) => return self.delta_net(inputs, net, passes, output),
            Recurrent::Mamba(mamba) => return self.mamba(inputs, mamba, passes, output),
            Recurrent::ShortConv(conv) => {
                let kind = if conv.gated { "SHORT" } else { "PLAIN" };
                (kind, conv.taps, weights.vector(conv.convolution), conv.varying_groups)
            }
            Recurrent::Delay { .. } => ("DELAY", 2, 0, 0),
        };
        let [b, c, x, _] = inputs;
        let convolution = Convolution {
            kind,
            taps,
            channels: output.width,
            heads: 0,
            varying_groups,
            inputs: [b, x, c],
            weights: [filters, 0, 0, 0],
            output: self.at(output),
        };
        passes.iter().for_each(|&pass| self.convolve(&convolution, pass));
    }

    fn convolve(&mut self, convolution: &Convolution, pass: Pass) {
        let &Convolution { kind, taps, channels, heads, inputs, weights, output, .. } = convolution;
        let floats = channels * (2 * pass.rows + 2 * pass.spans * (taps - 1));
        self.begin_plain(&format!("convolve {taps}x{channels}"), floats);
        let kernel = Variant::of("convolution.cu").with("KIND", kind).with("TAPS", taps);
        let kernel = kernel.with("CHANNELS", channels).with("HEADS", heads);
        let kernel = kernel.with("GROUPS", convolution.varying_groups);
        let grid =
            [pass.rows.div_ceil(RUN * pass.spans), (channels + heads).div_ceil(128), pass.spans];
        let launch = kernel.launch("convolve_channels", grid, 128).wide([self.model.tables]);
        let launch = launch.wide(inputs).wide(pass.offsets).wide([pass.replays.into()]);
        self.push(launch.wide(weights).wide([output, self.model.scratch.recurrent.gates]));
    }

    fn mamba(&mut self, inputs: [Address; 4], mamba: &Mamba, passes: &[Pass], output: Value) {
        let (Model { weights, tables, .. }, scratch) = (self.model, &self.model.scratch.recurrent);
        let (Mamba { heads, groups, head_size, state_size, .. }, [gate, channels, steps, _]) =
            (*mamba, inputs);
        let convolution = Convolution {
            kind: "MAMBA",
            taps: TAPS,
            channels: mamba.channels(),
            heads,
            varying_groups: 0,
            inputs: [channels, steps, 0],
            weights: [mamba.convolution, mamba.convolution_bias, mamba.step_bias, mamba.decay]
                .map(|it| weights.vector(it)),
            output: scratch.mixed,
        };
        // A block's columns share their group's B and C.
        let columns = if (output.width / groups).is_multiple_of(32) { 32 } else { 16 };
        let kernel = Variant::of("mamba.cu").with("HEADS", heads).with("GROUPS", groups);
        let kernel = kernel.with("HEAD_SIZE", head_size).with("STATE_SIZE", state_size);
        let kernel = kernel.with("COLUMNS", columns);

        for &pass in passes {
            self.convolve(&convolution, pass);
            let state_len = output.width * state_size;
            let floats = 2 * pass.spans * state_len + pass.rows * (mamba.channels() + output.width);
            let (bytes, operations) = ((4 * floats) as f64, (5 * pass.rows * state_len) as f64);
            let name = format!("mamba {heads}x{head_size}x{state_size} {}", self.size_class());
            self.begin(name, [], Cost { bytes, operations }, (0, 0));
            let grid = [pass.spans, output.width / columns, 1];
            let launch = kernel.launch("scan_mamba", grid, 4 * columns);
            let launch = launch
                .wide([*tables, scratch.mixed, scratch.gates, weights.vector(mamba.skip)])
                .wide([scratch.results, pass.offsets[0] + mamba.history_len()]);
            self.push(launch.ints([pass.replays.into()]));
        }

        self.begin_plain("gate groups", 3 * self.rows * output.width);
        let launch = kernel.launch("gate_groups", [self.rows, groups, 1], 128);
        let launch = launch.wide([
            scratch.results,
            gate,
            weights.vector(mamba.norm.weight),
            self.at(output),
        ]);
        self.push(launch.floats([mamba.norm.epsilon]));
    }
}
