//! Recording the ops on a residual of several streams.

use super::Builder;
use crate::{Norm, Op, Shares, StreamUpdate, Value};

impl Builder {
    pub fn add_to_streams(
        &mut self,
        (streams, count): (Value, usize),
        input: Value,
        shares: Option<Shares>,
    ) {
        self.update_streams(StreamUpdate { streams, count, input, shares, normed: None });
    }

    /// The same, and returns the sums after `norm`.
    pub fn add_to_streams_and_normalise(
        &mut self,
        (streams, count): (Value, usize),
        input: Value,
        shares: Option<Shares>,
        norm: Norm,
    ) -> Value {
        // Files have it flat or by stream.
        let rows = if self.rows(norm.weight) == 1 { 1 } else { count };
        self.expect_shape(norm.weight, &[streams.width / rows, rows]);
        let output = self.value(streams.width);
        let normed = Some((norm, output));
        self.update_streams(StreamUpdate { streams, count, input, shares, normed });
        output
    }

    pub fn mix_streams(&mut self, (input, count): (Value, usize), gates: Value) -> Value {
        self.expect_run(input.width, input.width / count);
        self.expect_width(gates, input.width);
        let output = self.value(input.width / count);
        self.ops.push(Op::MixStreams { input, gates, output });
        output
    }

    pub fn compare_streams(&mut self, inputs: [Value; 2], count: usize) -> Value {
        self.expect_run(inputs[0].width, inputs[0].width / count);
        self.expect_width(inputs[1], inputs[0].width);
        let output = self.value(count);
        self.ops.push(Op::CompareStreams { inputs, output });
        output
    }

    fn update_streams(&mut self, update: StreamUpdate) {
        self.expect_run(update.streams.width, update.width());
        if update.input.width != update.streams.width {
            self.expect_width(update.input, update.width());
        }
        update.shares.into_iter().for_each(|it| self.expect_width(it.logits, update.count));
        self.ops.push(Op::AddToStreams(update));
    }
}
