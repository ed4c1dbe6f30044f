//! The ops that treat each row alone, for every tensor type.

use hone_graph::{
    Activation, CacheFormat, Experts, Ffn, Graph, LmHead, Pairing, Router, Scoring, Value,
};
use hone_weights::Tensor;
use hone_weights::TensorType::{self, *};

use super::test_model::{TestModel, VOCABULARY, heads};
use super::{Load, Trial, tolerance};

/// Both sides of the usual tile sizes, and more than a step has outputs.
const ROW_COUNTS: [usize; 9] = [1, 2, 3, 4, 5, 8, 17, 33, 83];
/// For the graphs that are large.
const FEW_ROWS: [usize; 3] = [1, 4, 19];

/// `HONE_TENSOR_TYPES` narrows the sweeps to some names, for slow emulators.
fn named_kinds() -> Option<Vec<TensorType>> {
    let names = std::env::var("HONE_TENSOR_TYPES").ok()?;
    Some(names.split(',').map(|name| TensorType::named(name).expect("a tensor type")).collect())
}

fn kinds() -> Vec<TensorType> {
    named_kinds().unwrap_or(TensorType::ALL.into())
}

/// Whole blocks, but for small blocks no multiple of 64.
fn ragged(kind: TensorType, width: usize) -> usize {
    if kind.block_len() > 32 { width.next_multiple_of(kind.block_len()) } else { width }
}

/// The ops before an attention run on all of a step's rows. Its result goes unused.
fn finish_after_all_rows(mut model: TestModel, x: Value) -> Graph {
    model.attend(x, heads([1, 1, 64], 64, Pairing::Halves));
    model.finish(x, F32)
}

fn check(load: Load, name: String, graph: &Graph, row_counts: &[usize]) {
    let allowed = graph.weights().iter().map(|tensor| match tensor.kind() {
        F32 | F16 => tolerance::F16,
        Bf16 => tolerance::COARSE,
        _ => tolerance::INT8,
    });
    let tolerance = allowed.fold(0.0, f64::max);
    Trial { name, graph, format: CacheFormat::F16, tolerance }.check(load, |driver| {
        for &rows in row_counts {
            driver.sequence(0).tokens.clear();
            driver.extend(&[(0, rows)]);
        }
        driver.feed(1, &[0, VOCABULARY as u32 - 1]);
    });
}

/// One table of each type as both the embedding and the head.
pub fn embeddings(load: Load) {
    for kind in kinds() {
        let mut model = TestModel::new(ragged(kind, 288));
        let table = model.matrix(kind, &[model.width, VOCABULARY], 2.0);
        let (x, norm) = (model.g.embed(table, 1.0), model.norm(model.width));
        let graph = model.finish_with(x, LmHead { norm: Some(norm), weight: table, cap: None });
        check(load, format!("tied {kind} embedding"), &graph, &ROW_COUNTS);
    }
}

pub fn projections(load: Load) {
    let there_and_back = |width: usize, branches: &[(TensorType, usize, TensorType); 3]| {
        let mut model = TestModel::new(width);
        let (x, norm) = (model.embed(1.0), model.norm(width));
        let weights = branches.map(|(kind, rows, _)| model.matrix(kind, &[width, rows], 1.0));
        for (value, (.., kind)) in model.g.project(x, norm, weights).into_iter().zip(branches) {
            let back = model.matrix(*kind, &[value.width, width], 1.0);
            model.g.add_projection(x, value, back);
        }
        finish_after_all_rows(model, x)
    };
    for kind in kinds() {
        let branches = [(kind, ragged(kind, 160), kind), (kind, 32, F16), (kind, 64, F16)];
        let graph = there_and_back(ragged(kind, 96), &branches);
        check(load, format!("{kind} projections"), &graph, &ROW_COUNTS);

        // Long enough for kernels to split a row.
        let mut model = TestModel::new(32);
        let (x, norm, long) = (model.embed(1.0), model.norm(32), ragged(kind, 4128));
        let (out, back) =
            (model.matrix(F16, &[32, long], 1.0), model.matrix(kind, &[long, 32], 1.0));
        let [value] = model.g.project(x, norm, [out]);
        model.g.add_projection(x, value, back);
        check(load, format!("long {kind} rows"), &model.finish(x, F32), &FEW_ROWS);
    }
    for branches in [
        [(Q4K, 96, Q5_0), (Q6K, 32, Q8_0), (Q8_0, 64, F32)],
        [(F32, 32, Q4_0), (Q5K, 256, Q6K), (Bf16, 32, F16)],
    ] {
        check(load, format!("mixed {branches:?}"), &there_and_back(256, &branches), &ROW_COUNTS);
    }
}

/// Each type alone, then mixes that real files have. The rarer types share FFNs, to save compiling.
fn ffn_kinds() -> impl Iterator<Item = [TensorType; 3]> {
    let mixed = [[Q4K, Q4K, Q6K], [Q4K, Q5K, Q5_0], [Q8_0, F16, Q4K]];
    let rare = [[Iq2Xxs, Iq1M, Q2K], [Iq1S, Iq2Xs, Iq3Xxs], [Iq2S, Affine6, Affine8]];
    let is_named = named_kinds().is_some();
    let alone = kinds().into_iter().filter(move |it| is_named || !rare.as_flattened().contains(it));
    alone.map(|kind| [kind; 3]).chain(mixed).chain(rare)
}

/// Matrices with factors of their own: a gate and an up that are halves of one tensor, and a stack
/// of downs that lie apart.
fn scaled_ffn(
    model: &mut TestModel,
    kind: TensorType,
    activation: Activation,
    count: usize,
) -> Ffn {
    const HIDDEN: usize = 64;
    let (width, random) = (model.width, &mut model.random);
    let inward = random.matrix("", kind, &[width, 2 * HIDDEN, count]).scaled(&[1.3]);
    let half = |first| inward.as_ref()?.part("", first..first + HIDDEN);
    let downs: Vec<_> = (0..count).map(|_| random.matrix("", kind, &[HIDDEN, width])).collect();
    let down = Tensor::stack("", &downs).and_then(|it| it.scaled(&random.normals(count, 1.5, 0.4)));
    let [gate, up, down] = [half(0), half(HIDDEN), down].map(|it| model.add(it.expect("a fit")));
    Ffn { gate: (activation != Activation::ReluSquared).then_some(gate), up, down, activation }
}

pub fn ffns(load: Load) {
    for (number, kinds) in ffn_kinds().enumerate() {
        let mut model = TestModel::new(ragged(kinds[0], 96));
        let x = model.embed(1.0);
        model.add_ffn(x, kinds, ragged(kinds[2], 160));
        // Every other one follows the last mixer, and so runs on the output rows alone.
        let graph =
            if number % 2 == 0 { finish_after_all_rows(model, x) } else { model.finish(x, F32) };
        check(load, format!("{kinds:?} FFN"), &graph, &ROW_COUNTS);
    }
    for (kind, activation) in
        [(F16, Activation::Gelu), (F16, Activation::ReluSquared), (Q4_0, Activation::ReluSquared)]
    {
        let mut model = TestModel::new(96);
        let (x, norm) = (model.embed(1.0), model.norm(96));
        let ffn = scaled_ffn(&mut model, kind, activation, 1);
        model.g.add_ffn(x, x, norm, ffn);
        check(
            load,
            format!("{kind} FFN with {activation:?}"),
            &finish_after_all_rows(model, x),
            &ROW_COUNTS,
        );
    }
}

pub fn experts(load: Load) {
    // The routed types, the router's, the expert count, how many are used, and the shared type.
    let of_each_type = ffn_kinds().map(|kinds| (kinds, F32, 5, 2, None, &FEW_ROWS[..]));
    let others = [
        ([Q4K, Q4K, Q6K], F32, 3, 1, Some(Q8_0), &ROW_COUNTS[..]),
        ([Q8_0; 3], F32, 256, 8, Some(Q4_0), &ROW_COUNTS),
        ([Q8_0; 3], F32, 512, 10, Some(Q8_0), &FEW_ROWS),
        ([F16; 3], F16, 7, 3, Some(F32), &ROW_COUNTS),
        ([Q4_0; 3], Q8_0, 4, 4, Some(Q5_0), &FEW_ROWS),
    ];
    for (number, setting) in of_each_type.chain(others).enumerate() {
        let (kinds, router, count, used, shared, row_counts) = setting;
        let mut model = TestModel::new(ragged(kinds[0], 96));
        let (x, norm, router) = model.embed_routed(router, count, used);
        let routed = model.ffn(kinds, ragged(kinds[2], if count > 8 { 32 } else { 96 }), &[count]);
        let shared = shared.map(|kind| model.ffn([kind; 3], 64, &[]));
        let shared_gate = shared.map(|_| model.matrix(F32, &[model.width], 1.0));
        model.add_experts(
            x,
            norm,
            Router { shared_gate, ..Router::softmax(router, used) },
            routed,
            shared,
        );
        let graph =
            if number % 4 != 3 { finish_after_all_rows(model, x) } else { model.finish(x, F32) };
        check(load, format!("{used} of {count} {kinds:?} experts"), &graph, row_counts);
    }

    // All scores tie, so the lowest numbers are chosen.
    let mut model = TestModel::new(96);
    let (x, norm) = (model.embed(0.5), model.norm(96));
    let (router, routed) = (model.matrix(F32, &[96, 70], 0.0), model.ffn([F16; 3], 32, &[70]));
    model.add_experts(x, norm, Router::softmax(router, 14), routed, None);
    check(load, "tied experts".into(), &finish_after_all_rows(model, x), &FEW_ROWS);

    // Gemma's: in a branch of their own, with a norm for the router alone.
    let mut model = TestModel::new(96);
    let (x, router_norm, weight) = model.embed_routed(F32, 6, 2);

    let routed = scaled_ffn(&mut model, F16, Activation::Gelu, 6);
    let (branch, norm) = (model.g.zeros(96), model.norm(96));
    let routes = model.g.route(x, router_norm, Router::softmax(weight, 2));
    model.g.add_experts(branch, x, norm, Experts { routes, routed, shared: None });
    model.g.add_normed(x, branch, norm, 1.0);
    check(load, "experts in a branch".into(), &finish_after_all_rows(model, x), &ROW_COUNTS);

    // Nemotron's and Liquid's. A bias of two outweighs any score, so the choice stays clear.
    for bias in [None, Some([0.0, 2.0, 0.0, 0.0, 2.0, 2.0])] {
        let mut model = TestModel::new(96);
        let (x, norm, weight) = model.embed_routed(F32, 6, 3);
        let name = format!("sigmoid experts with the bias {bias:?}");
        let bias = bias.map(|bias| model.add(Tensor::from_f32("", &[6], &bias)));
        let router =
            Router { scoring: Scoring::Sigmoid, bias, total: 2.5, ..Router::softmax(weight, 3) };
        let [routed, ffn] =
            [6, 1].map(|it| scaled_ffn(&mut model, F16, Activation::ReluSquared, it));
        model.add_experts(x, norm, router, routed, bias.map(|_| ffn));
        check(load, name, &finish_after_all_rows(model, x), &ROW_COUNTS);
    }
}

/// One router's choices for two layers of experts, neither of which follows it or reads its input.
pub fn routing(load: Load) {
    let mut model = TestModel::new(96);
    let (x, norm, weight) = model.embed_routed(F32, 6, 2);
    let shared_gate = Some(model.matrix(F32, &[96], 1.0));
    let routes = model.g.route(x, norm, Router { shared_gate, ..Router::softmax(weight, 2) });
    model.add_ffn(x, [F16; 3], 64);
    for has_shared in [true, false] {
        let (routed, norm) = (model.ffn([F16; 3], 64, &[6]), model.norm(96));
        let shared = has_shared.then(|| model.ffn([F16; 3], 32, &[]));
        model.g.add_experts(x, x, norm, Experts { routes, routed, shared });
    }
    check(load, "routing apart".into(), &finish_after_all_rows(model, x), &ROW_COUNTS);
}

/// Gates and what they multiply pass their limits about a third of the time. The dense FFN has
/// no biases, and is wide enough for a split.
pub fn clamped_swiglu(load: Load) {
    for (kind, width) in [(F16, 96), (TensorType::Mxfp4, 1056)] {
        let mut model = TestModel::new(width);
        let (x, norm, weight) = model.embed_routed(F32, 4, 2);
        let [routed, dense] = [4, 1].map(|count| {
            let [gate, up] = [(); 2].map(|()| model.matrix(kind, &[width, 64, count], 8.0));
            let down = model.matrix(kind, &[64, width, count], 0.03);
            Ffn { gate: Some(gate), up, down, activation: Activation::ClampedSwiglu }
        });
        routed.matrices().zip([64, 64, width]).for_each(|(it, rows)| model.bias(it, &[rows, 4]));
        model.add_experts(x, norm, Router::softmax(weight, 2), routed, None);
        model.g.add_ffn(x, x, norm, dense);
        let graph = finish_after_all_rows(model, x);
        check(load, format!("{kind} with the clamped SwiGLU"), &graph, &ROW_COUNTS);
    }
}

/// Gates and what they multiply are about as large as their caps.
pub fn capped_swiglu(load: Load) {
    let mut model = TestModel::new(256);
    let (x, norm, weight) = model.embed_routed(F32, 4, 2);
    let [gate, up] = [4.0, 25.0].map(|gain| model.matrix(Q4_0, &[256, 64, 4], gain));
    let down = model.matrix(Q4_0, &[64, 256, 4], 0.05);
    let routed = Ffn { gate: Some(gate), up, down, activation: Activation::CappedSwiglu };
    model.add_experts(x, norm, Router::softmax(weight, 2), routed, None);
    check(load, "the capped SwiGLU".into(), &finish_after_all_rows(model, x), &ROW_COUNTS);
}

/// A bias on each kind of matmul, some of whose matrices also have a factor.
pub fn biases(load: Load) {
    for kind in [F16, Q4_0] {
        let mut model = TestModel::new(96);
        let (x, norm, weight) = model.embed_routed(F32, 4, 3);
        // It outweighs any logit, so the choice stays clear.
        let bias = model.add(Tensor::from_f32("", &[4], &[0.5, -9.0, 0.0, -0.7]));
        model.g.bias(weight, bias);
        let [routed, shared, dense] = [4, 1, 1].map(|count| {
            let ffn = scaled_ffn(&mut model, kind, Activation::Silu, count);
            ffn.matrices().zip([64, 64, 96]).for_each(|(it, rows)| model.bias(it, &[rows, count]));
            ffn
        });
        model.add_experts(x, norm, Router::softmax(weight, 3), routed, Some(shared));
        model.g.add_ffn(x, x, norm, dense);
        let [plain, out, back] =
            [[96, 32], [96, 4128], [4128, 96]].map(|it| model.matrix(kind, &it, 1.0));
        let head = model.head(kind);
        for (matrix, rows) in [(out, 4128), (back, 96), (head.weight, VOCABULARY)] {
            model.bias(matrix, &[rows]);
        }
        let [unbiased, value] = model.g.project(x, norm, [plain, out]);
        model.g.add_projection(x, value, back);
        model.add_back(x, unbiased, 1.0);
        model.attend(x, heads([1, 1, 64], 64, Pairing::Halves));
        check(load, format!("{kind} with biases"), &model.finish_with(x, head), &ROW_COUNTS);
    }
}

/// A scaled embedding, norms of whole rows and of groups, each kind of gate, and capped logits.
pub fn norms_and_gates(load: Load) {
    for on_all_rows in [false, true] {
        let mut model = TestModel::new(96);
        let table = model.matrix(F16, &[96, VOCABULARY], 2.0);
        let x = model.g.embed(table, 5.0);
        let [wide, change, of_heads] = model.project(x, [192, 192, 3]);
        let norm = model.norm(48);
        model.g.add_normed_groups(wide, change, 48, norm, 0.7);
        let weight = model.matrix(F16, &[96, 96], 1.0);
        let [of_elements] = model.g.project(x, None, [weight]);
        for (part, gate, activation) in
            [(1, of_elements, Activation::Gelu), (0, of_heads, Activation::Sigmoid)]
        {
            let (gated, norm) = (model.g.gate(wide, [part, 2], gate, activation), model.norm(96));
            model.g.add_normed(x, gated, norm, 0.9);
        }
        if on_all_rows {
            model.attend(x, heads([1, 1, 64], 64, Pairing::Halves));
        }
        let head = LmHead { cap: Some(1.5), ..model.head(F32) };
        check(
            load,
            format!("norms and gates, {on_all_rows}"),
            &model.finish_with(x, head),
            &ROW_COUNTS,
        );
    }
}

/// As in real models: a residual beyond f16's range, gates whose exponential overflows, and
/// hidden values that fit f16 one by one but not summed.
pub fn large_activations(load: Load) {
    for kind in [F16, Q4_0, Q4K] {
        let mut model = TestModel::new(256);
        let (x, norm) = (model.embed(5e4), model.norm(256));
        let [gate, up, down] = [60.0, 40.0, 30.0].map(|gain| model.matrix(kind, &[256, 256], gain));
        model.g.add_ffn(
            x,
            x,
            norm,
            Ffn { gate: Some(gate), up, down, activation: Activation::Silu },
        );
        let [out, back] = [1e4, 5.0].map(|gain| model.matrix(kind, &[256, 256], gain));
        let [value] = model.g.project(x, norm, [out]);
        model.g.add_projection(x, value, back);
        check(load, format!("large {kind} activations"), &model.finish(x, kind), &FEW_ROWS);
    }
}
