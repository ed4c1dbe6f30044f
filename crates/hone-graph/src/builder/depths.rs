//! Recording the ops that join results from several depths.

use super::{Builder, VECTOR};
use crate::{DepthMix, Op, Value, Weight};

impl Builder {
    /// Returns a mix for each of `count` queries.
    pub fn mix_depths(
        &mut self,
        sources: &[Value],
        (queries, count): (Weight, usize),
        epsilon: f32,
    ) -> Vec<Value> {
        assert!((1..=DepthMix::MAX_QUERIES).contains(&count));
        if sources.len() > DepthMix::MAX_SOURCES {
            self.problem(format!(
                "over {} blocks of layers cannot be mixed",
                DepthMix::MAX_SOURCES
            ));
        }
        let width = sources[0].width;
        self.expect_run(width, VECTOR);
        self.expect_shape(queries, &[width, count]);
        sources.iter().for_each(|&source| self.expect_width(source, width));
        let outputs = Vec::from_iter((0..count).map(|_| self.value(width)));
        let mix = DepthMix { sources: sources.into(), queries, epsilon, outputs: outputs.clone() };
        self.ops.push(Op::MixDepths(mix));
        outputs
    }

    pub fn blend(&mut self, inputs: [Value; 2], gates: [Value; 2]) -> Value {
        let output = self.value(inputs[0].width);
        self.expect_run(output.width, VECTOR);
        inputs.into_iter().chain(gates).for_each(|it| self.expect_width(it, output.width));
        self.ops.push(Op::Blend { inputs, gates, output });
        output
    }
}
