//! Encoders: graphs that take whole spans, keep nothing, and return rows.

use hone_graph::Pairing::Halves;
use hone_graph::{
    Activation, Attention, Builder, CacheFormat, DeviceError, Entry, Ffn, Graph, LayerNorm,
    MAX_ENCODER_ROWS, MAX_ENCODER_SPANS, Mask, Norm, Output, Pooling, Span, Step, Value, Weight,
};
use hone_weights::TensorType::{F16, F32};

use super::driver::{Driver, Observed};
use super::test_model::{TestModel, heads};
use super::{Load, Trial, tolerance};
use crate::python::digest;

/// More than the processor takes at once, and no power of two.
const MAX_ROWS: usize = 600;
const POSITIONS: usize = 200;
const PATCH_WIDTH: usize = 96;
/// Four heads of 72.
const IMAGE_WIDTH: usize = 288;

impl TestModel {
    fn encoder(width: usize) -> Self {
        let mut model = Self::new(width);
        model.g = Builder::encoder(MAX_ROWS);
        model
    }

    fn layer_norm(&mut self, x: Value) -> Value {
        let (weight, bias) = (self.vector(x.width, 1.0, 0.2), self.vector(x.width, 0.0, 0.2));
        self.g.layer_norm(x, LayerNorm { weight, bias: Some(bias), epsilon: 1e-12 })
    }

    fn biased(&mut self, shape: [usize; 2], gain: f32) -> Weight {
        let matrix = self.matrix(F16, &shape, gain);
        self.bias(matrix, &shape[1..]);
        matrix
    }

    fn add_mlp(&mut self, residual: Value, input: Value, hidden: usize) {
        let up = self.biased([input.width, hidden], 1.0);
        let down = self.biased([hidden, residual.width], 1.0);
        let ffn = Ffn { gate: None, up, down, activation: Activation::GeluErf };
        self.g.add_ffn(residual, input, None, ffn);
    }

    fn add_attention(&mut self, residual: Value, input: Value, attention: Attention) {
        let weights = [attention.heads, attention.kv_heads, attention.kv_heads]
            .map(|count| self.matrix(F16, &[input.width, count * attention.head_size], 1.3));
        let qkv = self.g.project(input, None, weights);
        let mixed = self.g.attend(qkv, attention);
        self.add_back(residual, mixed, 2.0);
    }

    fn finish_encoder(mut self, x: Value, pooling: Pooling) -> Graph {
        self.g.output(x, pooling);
        self.g.finish().expect("a well-formed graph")
    }
}

fn bert(layers: usize, pooling: Pooling) -> Graph {
    let mut model = TestModel::encoder(96);
    let x = model.embed(1.0);
    for (axis, rows) in [POSITIONS, 2].into_iter().enumerate() {
        let table = model.matrix(F16, &[x.width, rows], 8.0);
        model.g.add_positions(x, table, axis);
    }
    let mut x = model.layer_norm(x);
    for _ in 0..layers {
        let attention = Attention { mask: Mask::Bidirectional, ..heads([3, 3, 32], 0, Halves) };
        model.add_attention(x, x, attention);
        x = model.layer_norm(x);
        model.add_mlp(x, x, 64);
        x = model.layer_norm(x);
    }
    model.finish_encoder(x, pooling)
}

/// Layers of two shapes, which cannot share a cache.
fn causal_encoder() -> Graph {
    let mut model = TestModel::encoder(64);
    let x = model.embed(1.0);
    for shape in [[4, 2, 64], [2, 1, 48], [4, 2, 64]] {
        let norm = model.norm(x.width);
        let input = model.g.rms_norm(x, norm);
        model.add_attention(x, input, heads(shape, shape[2], Halves));
    }
    model.finish_encoder(x, Pooling::None)
}

/// Has every op of an encoder, and an entry that projects merged rows.
pub fn image_encoder() -> Graph {
    let mut model = TestModel::encoder(IMAGE_WIDTH);
    let [patches, x] = model.g.inputs([PATCH_WIDTH, IMAGE_WIDTH]);
    let (inward, table) =
        (model.biased([PATCH_WIDTH, x.width], 1.0), model.matrix(F32, &[x.width, 16], 8.0));
    model.g.add_projection(x, patches, inward);
    model.g.add_positions(x, table, 2);

    let mut attention = Attention { mask: Mask::Bidirectional, ..heads([4, 4, 72], 72, Halves) };
    attention.rope.axes = (0..36).map(|pair| 1 + pair / 18).collect();
    // So large an epsilon shows whether padding allows for it.
    attention.norms = [(); 3].map(|()| Some(Norm { epsilon: 0.5, ..model.norm(72) }));
    attention.scale *= 2.0;
    let input = model.layer_norm(x);
    let input = model.g.clamp(input, [-1.0, 1.5]);
    model.add_attention(x, input, attention);
    let input = model.layer_norm(x);
    model.add_mlp(x, input, 48);
    model.g.output(x, Pooling::None);

    model.g.entry(Entry::PROJECT);
    let (merged, y) = (model.g.input(PATCH_WIDTH), model.g.zeros(32));
    let table = model.matrix(F32, &[y.width, 16], 2.0);
    model.g.add_positions(y, table, 1);
    model.add_mlp(y, merged, 64);
    let weights = [(); 2].map(|()| model.matrix(F16, &[y.width, y.width], 1.0));
    let [z] = model.g.project(y, None, [weights[0]]);
    model.g.add_projection(y, z, weights[1]);
    model.finish_encoder(y, Pooling::Mean)
}

/// Submits all steps before it collects any. A span's rows must not depend on its step.
fn encode<const N: usize>(driver: &mut Driver, steps: [Vec<Span>; N]) {
    let (Trial { name, graph, .. }, entry) = (driver.trial, driver.entry);
    let steps = steps.map(|spans| Step { entry, ..Step::encode(spans) });
    for step in &steps {
        driver.device.submit(step.clone()).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
    for step in &steps {
        let output = driver.device.collect().unwrap_or_else(|error| panic!("{name}: {error}"));
        let (value, pooling) = graph.output(entry).expect("an encoder");
        let count = step.pooled_rows(pooling).len();
        assert_eq!(output.values.len(), count * value.width, "{name}: wrong number of values");
        let mut rows = output.values.chunks(value.width);
        for (number, Span { tokens, embeddings, .. }) in step.spans.iter().enumerate() {
            let input = digest((entry, tokens, embeddings.first().map(|it| it.to_bits())));
            let (len, total) = (tokens.len(), step.rows());
            for row in 0..if pooling == Pooling::None { len } else { 1 } {
                driver.seen.push(Observed {
                    place: format!("row {row} of {len} in span {number} of a step of {total}"),
                    subject: digest((input, row)),
                    values: rows.next().expect("a counted row").into(),
                });
            }
        }
    }
}

/// Its second half is of another type.
fn text(driver: &mut Driver, len: usize) -> Span {
    let rope_positions = (0..len).map(|row| [row, 2 * row / len, 0].map(|it| it as u32)).collect();
    Span { rope_positions, ..Span::of_tokens(driver.tokens(len)) }
}

fn texts(driver: &mut Driver, lens: &[usize]) -> Vec<Span> {
    lens.iter().map(|&len| text(driver, len)).collect()
}

/// The format is one that an encoder must ignore.
fn trial<'a>(name: &str, graph: &'a Graph, tolerance: f64) -> Trial<'a> {
    Trial { name: name.into(), graph, format: CacheFormat::K8V4, tolerance }
}

pub fn text_encoders(load: Load) {
    for (name, graph) in [("bert", bert(2, Pooling::None)), ("causal encoder", causal_encoder())] {
        trial(name, &graph, tolerance::COARSE).check(load, |driver| {
            assert_eq!(driver.device.max_rows(), MAX_ROWS);
            let spans = texts(driver, &[5, 1, POSITIONS, 17]);
            encode(driver, [spans.clone()]);
            encode(driver, [spans[1..2].into(), spans[..1].into()]);
        });
    }
}

pub fn pooling(load: Load) {
    for pooling in [Pooling::Mean, Pooling::First, Pooling::Last] {
        let graph = &bert(0, pooling);
        trial(&format!("pooling {pooling:?}"), graph, tolerance::F16).check(load, |driver| {
            let mut lens = [1; MAX_ENCODER_SPANS];
            (lens[1], lens[2], lens[200]) = (POSITIONS, 3, 144);
            let (most, few) = (texts(driver, &lens), texts(driver, &[9]));
            encode(driver, [most, few]);

            let wanted = vec![Output::default()];
            for spans in [
                texts(driver, &[POSITIONS + 1]),
                texts(driver, &[1; MAX_ENCODER_SPANS + 1]),
                texts(driver, &[POSITIONS, POSITIONS, POSITIONS, 1]),
                vec![Span { position: 1, ..text(driver, 2) }],
                vec![Span { outputs: wanted, ..text(driver, 2) }],
                vec![Span::default()],
            ] {
                let result = driver.device.submit(Step::encode(spans));
                assert!(matches!(result, Err(DeviceError::InvalidStep(_))), "{result:?}");
            }
        });
    }
}

pub fn image_encoders(load: Load) {
    let graph = &image_encoder();
    trial("image encoder", graph, tolerance::COARSE).check(load, |driver| {
        let image = |driver: &mut Driver, [down, across]: [u32; 2]| {
            let width = graph.input_width(driver.entry).expect("an input");
            let rows = driver.random.normals((down * across) as usize * width, 0.0, 1.0);
            let rope_positions = (0..down * across).map(|at| [0, at / across, at % across]);
            Span { rope_positions: rope_positions.collect(), ..Span::of_rows(rows, width) }
        };
        let spans = vec![image(driver, [2, 3]), image(driver, [9, 11])];
        encode(driver, [spans]);
        driver.entry = Entry::PROJECT;
        let steps = [[16, 37], [1, 1]].map(|size| vec![image(driver, size)]);
        encode(driver, steps);
    });
}

/// Not among the cases, since the reference takes long.
pub fn the_longest_span(load: Load) {
    let mut model = TestModel::new(32);
    model.g = Builder::encoder(MAX_ENCODER_ROWS);
    let x = model.g.input(model.width);
    let attention = Attention { mask: Mask::Bidirectional, ..heads([1, 1, 32], 32, Halves) };
    model.add_attention(x, x, attention);
    model.add_mlp(x, x, 64);
    let graph = &model.finish_encoder(x, Pooling::None);
    trial("the longest span", graph, tolerance::COARSE).check(load, |driver| {
        let rows = driver.random.normals(MAX_ENCODER_ROWS * x.width, 0.0, 1.0);
        encode(driver, [vec![Span::of_rows(rows, x.width)]]);
    });
}

/// Inputs at which a kernel that is nearly right is far off.
pub fn encoder_extremes(load: Load) {
    // The approximation of GELU by `tanh` differs most in the tail, and a fitted one far outside.
    let mut model = TestModel::encoder(64);
    let [x, gate] = model.g.inputs([64; 2]);
    let gated = model.g.gate(x, [0, 1], gate, Activation::GeluErf);
    let gelu = (model.finish_encoder(gated, Pooling::None), [(-2.8, 0.1), (0.0, 2.0), (0.0, 1e5)]);

    // Squares of these lose the variance, and the epsilon swamps that of the last.
    let mut model = TestModel::encoder(4 * IMAGE_WIDTH);
    let (x, weight) = (model.g.input(model.width), model.vector(model.width, 1.0, 0.2));
    let normed = model.g.layer_norm(x, LayerNorm { weight, bias: None, epsilon: 1e-5 });
    let norm = (model.finish_encoder(normed, Pooling::None), [(1e3, 1.0), (0.0, 0.0), (0.0, 1e-3)]);

    for (name, (graph, inputs)) in [("exact GELU", gelu), ("layer norm", norm)] {
        trial(name, &graph, tolerance::F16).check(load, |driver| {
            let width = graph.input_width(driver.entry).expect("an input");
            let spans = inputs.map(|(mean, deviation)| {
                Span::of_rows(driver.random.normals(2 * width, mean, deviation), width)
            });
            encode(driver, [spans.into()]);
        });
    }
}
