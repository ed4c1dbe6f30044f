//! Attention in every cache format.

use hone_graph::Pairing::{Adjacent, Halves};
use hone_graph::{Attention, CacheFormat, Graph, Mask, PAGE_TOKENS, PageId, ScaleGrowth, Span};
use hone_weights::Tensor;
use hone_weights::TensorType::{F16, F32};

use super::driver::{Driver, Sequence};
use super::test_model::{TestModel, heads};
use super::{Load, Trial, tolerance};

pub const WIDTH: usize = 64;

/// Prefill, decode and a few rows at a time, alone and mixed, starting and ending inside pages
/// and on their borders.
pub fn ragged_steps(driver: &mut Driver) {
    driver.extend(&[(1, 67)]);
    driver.extend(&[(1, 1)]);
    driver.extend(&[(0, 1), (1, 3)]);
    driver.extend(&[(4, 2), (1, 57), (0, 1)]);
    driver.extend(&[(0, 1), (1, 1), (4, 1)]);
    driver.extend(&[(1, 5), (4, 18)]);
}

pub fn check_formats(load: Load, name: &str, graph: &Graph, script: impl Fn(&mut Driver)) {
    for format in CacheFormat::ALL {
        let tolerance =
            if format.is_rotated() { tolerance::QUANTISED_CACHE } else { tolerance::F16 };
        Trial { name: format!("{name}, {format}"), graph, format, tolerance }.check(load, &script);
    }
}

fn attention_graph(mut attention: Attention, head_norms: bool, gain: f32) -> Graph {
    let mut model = TestModel::new(WIDTH);
    let (x, size) = (model.embed_signs(), attention.head_size);
    attention.norms = [head_norms, head_norms, false].map(|it| it.then(|| model.norm(size)));
    let mixed = model.attend(x, attention);
    model.add_back(x, mixed, gain);
    model.finish(x, F32)
}

pub fn attention(load: Load) {
    // Heads, KV heads and head size; rotated elements; pairing; gated; head norms.
    let settings = [
        ([2, 2, 64], 64, Adjacent, false, false),
        ([6, 2, 64], 64, Halves, false, false),
        ([4, 1, 128], 128, Adjacent, false, false),
        ([5, 1, 64], 32, Adjacent, true, false),
        ([6, 1, 64], 0, Halves, false, true),
        ([7, 1, 64], 64, Halves, false, false),
        ([8, 1, 256], 64, Halves, true, true),
        ([2, 1, 512], 512, Halves, false, true),
    ];
    for setting @ (shape, rotated, pairing, gated, head_norms) in settings {
        let graph =
            attention_graph(Attention { gated, ..heads(shape, rotated, pairing) }, head_norms, 2.0);
        check_formats(load, &format!("attention {setting:?}"), &graph, |driver| {
            ragged_steps(driver);
            driver.inspect_pages(1);
        });
    }

    // Biases; and a key that is also the value, with a later layer that shares their cache.
    let mut model = TestModel::new(WIDTH);
    let (x, biases) =
        (model.embed_signs(), [256, 128, 128].map(|it| Some(model.vector(it, 0.0, 1.0))));
    let mixed = model.attend(x, Attention { biases, ..heads([4, 2, 64], 64, Halves) });
    model.add_back(x, mixed, 2.0);
    check_formats(load, "attention with biases", &model.finish(x, F32), ragged_steps);
    check_formats(load, "a shared cache", &sharing_graph(None), sparsely_read_steps);

    // Each query is its own key, which it scores in the hundreds: past what `exp` can hold.
    let mut model = TestModel::new(WIDTH);
    let (x, norm) = (model.embed_signs(), model.plain_norm());
    let [key, value] = [7.0, 1.0].map(|gain| model.matrix(F16, &[WIDTH, 64], gain));
    let qkv = model.g.project(x, norm, [key, key, value]);
    let mixed = model.g.attend(qkv, heads([1, 1, 64], 0, Halves));
    model.add_back(x, mixed, 1.0);
    check_formats(load, "attention with large scores", &model.finish(x, F32), ragged_steps);
}

/// Three layers that attend to one cache. The last comes after all else, so it sees few rows.
fn sharing_graph(window: Option<usize>) -> Graph {
    let mut model = TestModel::new(WIDTH);
    let x = model.embed_signs();
    let [key, first, second, third] = model.project(x, [128, 256, 256, 256]);
    let norms = [(); 3].map(|()| Some(model.norm(128)));
    let attention = Attention { norms, window, ..heads([2, 1, 128], 128, Halves) };
    let mixed = model.g.attend([first, key, key], attention.clone());
    let early = model.g.attend_shared(second, attention.clone());
    model.attend(x, Attention { window: window.xor(Some(9)), ..heads([1, 1, 64], 64, Halves) });
    let late = model.g.attend_shared(third, attention);
    [mixed, early, late].into_iter().for_each(|mixed| model.add_back(x, mixed, 1.0));
    model.finish(x, F32)
}

fn sparsely_read_steps(driver: &mut Driver) {
    ragged_steps(driver);
    let tokens = driver.tokens(70);
    let mut spans =
        vec![driver.span(0, &tokens[..4]), driver.span(1, &tokens), driver.span(4, &tokens[..2])];
    spans[0].outputs.clear();
    spans[1].outputs.retain(|output| [0, 7, 8, 9, 69].contains(&output.row));
    driver.run(spans);
    let unread = Span { outputs: Vec::new(), ..driver.span(0, &tokens[..3]) };
    driver.run(vec![unread]);
    driver.extend(&[(0, 1)]);
}

/// Windows within a page, of whole pages, and longer than a step.
pub fn sliding_attention(load: Load) {
    for (shape, window) in
        [([2, 2, 64], 2), ([4, 2, 256], 16), ([3, 1, 128], 64), ([2, 1, 64], 150)]
    {
        let attention = Attention { window: Some(window), ..heads(shape, 64, Halves) };
        let (name, graph) =
            (format!("a window of {window}"), &attention_graph(attention, true, 2.0));
        // The pages' format must not matter.
        Trial { name, graph, format: CacheFormat::K8V4, tolerance: tolerance::F16 }.check(
            load,
            |driver| {
                ragged_steps(driver);
                driver.extend(&[(1, 130), (4, 47)]);
                with_snapshots(driver);
            },
        );
    }
    check_formats(load, "a shared window", &sharing_graph(Some(20)), sparsely_read_steps);
}

/// Rows that see later ones: of their whole span or of a range in it, with a window and without.
pub fn masks(load: Load) {
    for mask in [Mask::Bidirectional, Mask::BidirectionalInRanges] {
        for (shape, window) in [([4, 2, 64], None), ([3, 1, 128], Some(20))] {
            let graph =
                attention_graph(Attention { mask, window, ..heads(shape, 64, Halves) }, true, 2.0);
            check_formats(load, &format!("{mask:?} in {window:?}"), &graph, |driver| {
                driver.follows_tokens = false;
                ragged_steps(driver);
                let tokens = driver.tokens(150);
                let mut spans = vec![driver.span(0, &tokens[..5]), driver.span(4, &tokens)];
                for (span, ranges) in spans.iter_mut().zip([[0..2, 2..5], [3..9, 30..140]]) {
                    span.bidirectional =
                        ranges.map(|it| span.position + it.start..span.position + it.end).into();
                }
                driver.run(spans);
                driver.extend(&[(0, 1), (4, 2)]);
            });
        }
    }
}

/// Sinks that take next to nothing, about half and nearly all.
pub fn sinks(load: Load) {
    for window in [None, Some(20)] {
        let mut model = TestModel::new(WIDTH);
        let sinks = Some(model.add(Tensor::from_f32("", &[4], &[3.0, -20.0, 200.0, 0.5])));
        let x = model.embed_signs();
        let mixed = model.attend(x, Attention { sinks, window, ..heads([4, 2, 64], 64, Halves) });
        model.add_back(x, mixed, 4.0);
        check_formats(load, &format!("sinks in {window:?}"), &model.finish(x, F32), |driver| {
            ragged_steps(driver);
            // Long enough to be split finely, which must count each sink once.
            if window.is_none() {
                let pages = vec![random_page(driver, 64); 40];
                *driver.sequence(2) =
                    Sequence { tokens: vec![0; pages.len() * PAGE_TOKENS], pages };
                driver.extend(&[(2, 1)]);
            }
        });
    }
}

/// YaRN's gain on half of each head, and scores that grow with the position. A second layer shares
/// the cache, and so scales the queries of the output rows alone.
pub fn scaled_attention(load: Load) {
    let mut model = TestModel::new(WIDTH);
    let (x, mut attention) = (model.embed_signs(), heads([2, 1, 64], 32, Halves));
    attention.rope.gain = 1.2;
    attention.scale *= 0.5;
    attention.scale_growth = Some(ScaleGrowth { rate: 0.4, period: 23 });
    let [query] = model.project(x, [128]);
    let first = model.attend(x, attention.clone());
    let second = model.g.attend_shared(query, attention);
    [first, second].into_iter().for_each(|mixed| model.add_back(x, mixed, 2.0));
    check_formats(load, "scaled attention", &model.finish(x, F32), ragged_steps);
}

/// Values that are narrower than the keys, and wider.
pub fn value_sizes(load: Load) {
    for (shape, value_size, gated, window) in [
        ([4, 2, 128], 64, false, None),
        ([2, 1, 64], 256, true, None),
        ([2, 2, 256], 128, false, Some(20)),
    ] {
        let attention = Attention { value_size, gated, window, ..heads(shape, 64, Halves) };
        let name = format!("values of {value_size} in {shape:?}");
        check_formats(load, &name, &attention_graph(attention, true, 2.0), |driver| {
            ragged_steps(driver);
            with_snapshots(driver);
            if window.is_none() {
                driver.inspect_pages(1);
            }
        });
    }
}

/// M-RoPE: an image's rows turn by time, row and column, and later text lags behind the cache. A
/// second layer shares the cache, and so turns the queries of the output rows alone.
pub fn rope_positions(load: Load) {
    let mut model = TestModel::new(WIDTH);
    let (x, mut attention) = (model.embed_signs(), heads([2, 1, 64], 64, Halves));
    attention.rope.axes = (0..32).map(|pair| pair % 3).collect();
    let [query] = model.project(x, [128]);
    let first = model.attend(x, attention.clone());
    let second = model.g.attend_shared(query, attention);
    [first, second].into_iter().for_each(|mixed| model.add_back(x, mixed, 2.0));
    check_formats(load, "rotary positions", &model.finish(x, F32), |driver| {
        driver.follows_tokens = false;
        driver.extend(&[(0, 5), (1, 3)]);
        let tokens = driver.tokens(80);
        let rope_positions = (0..80).map(|at| [5, 5 + at / 8, 5 + at % 8]).collect();
        let spans =
            vec![driver.span(1, &tokens[..2]), Span { rope_positions, ..driver.span(0, &tokens) }];
        driver.run(spans);
        for position in 15..18 {
            let span = Span { rope_positions: vec![[position; 3]], ..driver.span(0, &tokens[..1]) };
            driver.run(vec![span]);
        }
        driver.extend(&[(1, 1)]);
    });
}

/// Contexts that kernels split, and positions at which a careless sine is wrong.
pub fn long_attention(load: Load) {
    // The shape, the distinct pages, and how often the context repeats them.
    for (shape, distinct, repeats) in
        [([4, 2, 128], 37, 1), ([8, 1, 256], 17, 1), ([1, 1, 64], 5, 210)]
    {
        let graph = attention_graph(heads(shape, 64, Halves), false, 5.0);
        check_formats(load, &format!("long attention {shape:?}"), &graph, |driver| {
            let pages: Vec<_> = (0..distinct).map(|_| random_page(driver, shape[2])).collect();
            let sequence = driver.sequence(0);
            sequence.pages = pages.repeat(repeats);
            sequence.tokens = vec![0; sequence.pages.len() * PAGE_TOKENS];
            driver.extend(&[(0, 1)]);
            driver.extend(&[(1, 2), (0, 3)]);
            driver.extend(&[(0, 17), (1, 1)]);
            if repeats == 1 {
                share_prefixes(driver, &pages);
            }
        });
    }
}

pub fn random_page(driver: &mut Driver, head_size: usize) -> u32 {
    let (page, format) = (driver.new_page(), driver.trial.format);
    let shape = driver.trial.graph.caches().next().expect("a cache");
    let mut bytes = vec![0; driver.trial.graph.page_bytes(format)];
    for token in bytes.chunks_mut(format.token_bytes(shape)) {
        let (key, value) = token.split_at_mut(format.keys().record_bytes(head_size));
        format.keys().encode(&driver.random.normals(head_size, 0.0, 1.3), key);
        let size = 0.5 + driver.random.0.f32();
        format.values().encode(&driver.random.normals(head_size, 0.0, size), value);
    }
    driver.device.write_page(page, &bytes).expect("a page can be written");
    let mut read = Vec::new();
    driver.device.read_page(page, &mut read).expect("a page can be read");
    assert!(read == bytes, "{}: a page reads back changed", driver.trial.name);
    page
}

pub fn with_snapshots(driver: &mut Driver) {
    let tokens = driver.tokens(3);
    let spans = [0, 1].map(|slot| Span { snapshots: vec![0, 2], ..driver.span(slot, &tokens) });
    driver.run(spans.into());
}

/// Sequences that begin with all of these pages or with most, beside one that has none of them.
pub fn share_prefixes(driver: &mut Driver, pages: &[PageId]) {
    for (slot, own) in [(2, 0), (3, 0), (4, 1), (5, 0), (6, 0), (7, 0)] {
        let sequence = driver.sequence(slot);
        sequence.pages = pages[..pages.len() - own].to_vec();
        sequence.tokens = vec![0; sequence.pages.len() * PAGE_TOKENS];
    }
    driver.extend(&[(2, 1), (3, 1), (4, 1), (5, 1), (6, 1), (1, 1)]);
    driver.extend(&[(1, 1), (7, 4), (2, 2), (3, 4), (4, 3), (5, 4), (6, 4), (0, 1)]);
}
