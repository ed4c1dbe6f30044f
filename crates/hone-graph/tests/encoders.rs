//! The reference's encoder ops against numbers that are worked out apart from it.

use hone_graph::reference::Reference;
use hone_graph::reference::math::activate;
use hone_graph::{
    Activation, Attention, Builder, CacheFormat, Device, Ffn, Graph, LayerNorm, Mask, Pairing,
    Pooling, Rope, Span, Step,
};
use hone_weights::Tensor;

const WIDTH: usize = 32;

/// One span for each list, whose rows repeat a pair of numbers.
fn encode(graph: Graph, spans: &[&[[f32; 2]]]) -> Vec<[f32; 2]> {
    let span = |rows: &&[[f32; 2]]| {
        Span::of_rows(rows.iter().flat_map(|pair| pair.repeat(WIDTH / 2)).collect(), WIDTH)
    };
    let step = Step::encode(spans.iter().map(span).collect());
    let output = Reference::new(graph, CacheFormat::K8V4).run(step).unwrap();
    output.values.chunks(WIDTH).map(|row| [row[0], row[1]]).collect()
}

fn filled(name: &str, shape: &[usize], value: f32) -> Tensor {
    Tensor::from_f32(name, shape, &vec![value; shape.iter().product()])
}

fn unmasked(heads: usize, size: usize) -> Attention {
    let plain = Attention::new([heads, heads, size], Rope::new(Vec::new(), Pairing::Halves));
    Attention { mask: Mask::Bidirectional, ..plain }
}

#[test]
fn exact_gelu_has_the_normal_distributions_values() {
    for (x, share) in [(-3.0, 1.349898e-3), (0.0, 0.5), (1.0, 0.8413447), (9.0, 1.0)] {
        let error: f32 = activate(Activation::GeluErf, x) - x * share;
        assert!(error.abs() <= 1e-6 * (x * share).abs(), "at {x}");
    }
    assert!(activate(Activation::GeluErf, f32::NAN).is_nan());
}

#[test]
fn a_layer_norm_centres_and_then_adds_its_bias() {
    let mut g = Builder::encoder(8);
    let [weight, bias] = [2.0, 0.5].map(|it| g.weight(&filled(&it.to_string(), &[WIDTH], it)));
    let x = g.input(WIDTH);
    let normed = g.layer_norm(x, LayerNorm { weight, bias: Some(bias), epsilon: 7.0 });
    g.output(normed, Pooling::None);
    assert_eq!(encode(g.finish().unwrap(), &[&[[13.0, 7.0]]]), [[2.0, -1.0]]);
}

#[test]
fn pooling_takes_each_span_apart() {
    for (pooling, expected) in [
        (Pooling::Mean, [[2.0, 4.0], [7.0, 8.0]]),
        (Pooling::First, [[1.0, 2.0], [7.0, 8.0]]),
        (Pooling::Last, [[3.0, 6.0], [7.0, 8.0]]),
    ] {
        let mut g = Builder::encoder(8);
        let x = g.input(WIDTH);
        g.output(x, pooling);
        let spans: [&[_]; 2] = [&[[1.0, 2.0], [3.0, 6.0]], &[[7.0, 8.0]]];
        assert_eq!(encode(g.finish().unwrap(), &spans), expected);
    }
}

#[test]
fn padding_an_ffn_changes_no_result() {
    let mut g = Builder::encoder(8);
    let up = g.weight(&filled("up", &[WIDTH, 48], 0.5).scaled(&[0.125]).unwrap());
    let [down, bias] = [filled("down", &[48, WIDTH], 0.25), filled("bias", &[48], -4.0)]
        .map(|tensor| g.weight(&tensor));
    g.bias(up, bias);
    let x = g.input(WIDTH);
    // The sigmoid of zero is a half, in the padding too.
    g.add_ffn(x, x, None, Ffn { gate: None, up, down, activation: Activation::Sigmoid });
    g.output(x, Pooling::None);
    let graph = g.finish().unwrap();
    assert_eq!(graph[down].shape(), [64, WIDTH]);
    assert_eq!(encode(graph, &[&[[1.0, 3.0]]]), [[7.0, 9.0]]);
}

#[test]
fn layers_share_one_cache_and_a_row_sees_its_whole_span() {
    let mut g = Builder::encoder(8);
    let (mut x, zeros) = (g.input(WIDTH), g.zeros(WIDTH));
    for _ in 0..3 {
        x = g.attend([zeros, zeros, x], unmasked(4, 8));
    }
    g.output(x, Pooling::None);
    let graph = g.finish().unwrap();
    assert_eq!(graph.caches().count(), 1);
    let spans: [&[_]; 2] = [&[[1.0, 2.0], [3.0, 6.0]], &[[7.0, 8.0]]];
    for graph in [graph.with_padded_heads().into_owned(), graph] {
        assert_eq!(encode(graph, &spans), [[2.0, 4.0], [2.0, 4.0], [7.0, 8.0]]);
    }
}

#[test]
fn what_no_kernel_takes_is_refused_by_name() {
    let refusal = |attention: Attention, bounds| {
        let mut g = Builder::encoder(8);
        let x = g.input(attention.heads * attention.head_size);
        let x = g.clamp(x, bounds);
        let mixed = g.attend([x; 3], attention);
        g.output(mixed, Pooling::None);
        g.finish().unwrap_err().to_string()
    };
    assert!(refusal(unmasked(8, 4), [0.0, 1.0]).contains("heads of 4 are not supported"));
    assert!(refusal(unmasked(1, 32), [f32::NAN, 1.0]).contains("between NaN and 1"));
    let sliding = Attention { window: Some(8), ..unmasked(1, 32) };
    assert!(refusal(sliding, [0.0, 1.0]).contains("an encoder's attention"));
}
