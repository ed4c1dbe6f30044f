//! The ops that join results from several depths.

use hone_graph::DepthMix;
use hone_graph::reference::math::softmax;

use crate::memory::Rows;
use crate::op_context::OpContext;
use crate::rowwise::for_each_row;
use crate::simd::math::{soft_cap, vectors, vectors_mut};
use crate::simd::{Simd, at_level};

/// The mix for query number `query`.
pub fn mix(cx: &mut OpContext, mix: &DepthMix, query: usize, sources: &[&Rows], output: &mut Rows) {
    let (level, width) = (cx.setting.level, mix.width());
    let query = vectors(&cx.weights.vector(mix.queries)[query * width..][..width]);
    for_each_row(cx, output, &|row, output| {
        let [mut scales, mut shares] = [[0.0; DepthMix::MAX_SOURCES]; 2];
        at_level!(level, |s| {
            for (at, source) in sources.iter().enumerate() {
                let (mut squares, mut dot) = (s.splat(0.0), s.splat(0.0));
                for (x, query) in vectors(source.row(row)).iter().zip(query) {
                    squares = s.mul_add(s.load(x), s.load(x), squares);
                    dot = s.mul_add(s.load(x), s.load(query), dot);
                }
                scales[at] = (s.sum(squares) / width as f32 + mix.epsilon).sqrt().recip();
                shares[at] = s.sum(dot) * scales[at] / (width as f32).sqrt();
            }
            softmax(&mut shares[..sources.len()]);
            output.fill(0.0);
            for (at, source) in sources.iter().enumerate() {
                let factor = s.splat(shares[at] * scales[at]);
                for (sum, x) in vectors_mut(output).iter_mut().zip(vectors(source.row(row))) {
                    s.store(s.mul_add(s.load(x), factor, s.load(sum)), sum);
                }
            }
        });
    });
}

pub fn blend(cx: &mut OpContext, inputs: [&Rows; 2], gates: [&Rows; 2], output: &mut Rows) {
    let level = cx.setting.level;
    for_each_row(cx, output, &|row, output| {
        let [[own, other], [forget, take]] =
            [inputs, gates].map(|it| it.map(|it| vectors(it.row(row))));
        at_level!(level, |s| {
            for (at, output) in vectors_mut(output).iter_mut().enumerate() {
                let kept = s.sub(s.splat(1.0), soft_cap(s, 1.0, s.load(&forget[at])));
                let taken = s.mul(soft_cap(s, 1.0, s.load(&take[at])), s.load(&other[at]));
                s.store(s.mul_add(kept, s.load(&own[at]), taken), output);
            }
        });
    });
}
