//! Entries other than decoding, and the embeddings that spans bring.

use hone_graph::Pairing::Halves;
use hone_graph::{
    CacheFormat, DeviceError, EMBEDDED_TOKEN, Entry, Graph, LmHead, Output, Recurrent, Sampling,
    Span, SpanFilter, Step, Value,
};
use hone_weights::TensorType::{F16, F32};

use super::driver::Driver;
use super::test_model::{TestModel, heads};
use super::{Load, Trial, tolerance};

const WIDTH: usize = 64;
/// Like an image encoder, it reads no token, and its input has a width of its own.
const PATCHES: Entry = Entry("patches");
const PATCH_WIDTH: usize = 96;

fn model() -> Graph {
    let mut model = TestModel::new(WIDTH);
    let (table, attention) =
        (model.matrix(F16, &[WIDTH, model.vocabulary], 8.0), heads([2, 1, 64], 64, Halves));
    let x = model.g.embed(table, 1.0);
    let mixed = model.attend(x, attention.clone());
    model.add_back(x, mixed, 0.5);

    let (norms, head) = ([(); 3].map(|()| model.norm(WIDTH)), model.head(F32));
    let [joining, query, key, value] = [[2 * WIDTH, WIDTH], [WIDTH, 128], [WIDTH, 64], [WIDTH, 64]]
        .map(|shape| model.matrix(F16, &shape, 1.0));
    let block_input = |model: &mut TestModel, before: Value| {
        let token = model.g.embed(table, 1.0);
        let both = model.g.concat([(token, norms[0]), (before, norms[1])]);
        model.g.project(both, None, [joining])[0]
    };
    let before = model.g.recurrent(&[x], Recurrent::Delay { width: WIDTH });
    let y = block_input(&mut model, before);
    let kv = model.g.project(y, norms[2], [key, value]);
    model.g.store_kv(kv, attention.clone());
    model.g.logits(x, head);

    model.g.entry(Entry::DRAFT);
    let embeddings = model.g.input(WIDTH);
    let y = block_input(&mut model, embeddings);
    let qkv = model.g.project(y, norms[2], [query, key, value]);
    let mixed = model.g.attend(qkv, attention);
    model.add_back(y, mixed, 4.0);
    model.g.logits(y, head);

    model.g.entry(PATCHES);
    let (patches, inward) =
        (model.g.input(PATCH_WIDTH), model.matrix(F16, &[PATCH_WIDTH, WIDTH], 1.0));
    let [z] = model.g.project(patches, None, [inward]);
    model.add_ffn(z, [F16; 3], 32);
    model.finish_with(z, head)
}

/// Steps of two other entries between decoding steps, whose own drafts stay pending meanwhile.
pub fn entries(load: Load) {
    let graph = &model();
    for (format, tolerance) in
        [(CacheFormat::F16, tolerance::COARSE), (CacheFormat::K8V4, tolerance::QUANTISED_CACHES)]
    {
        Trial { name: format!("entries,  {format}"), graph, format, tolerance }.check(
            load,
            |driver| {
                driver.extend(&[(0, 58), (1, 3)]);
                for accepted_drafts in [0, 1, 1] {
                    let tokens = driver.tokens(3);
                    let spans = [0, 1].map(|slot| Span {
                        drafts: 2,
                        accepted_drafts,
                        snapshots: vec![0],
                        ..driver.span(slot, &tokens)
                    });
                    let ends = spans.each_ref().map(|span| span.committed_end() + 1);
                    driver.run(spans.into());
                    let rewind = |driver: &mut Driver| {
                        (0..2).for_each(|slot| driver.sequence(slot).tokens.truncate(ends[slot]))
                    };
                    rewind(driver);
                    driver.entry = Entry::DRAFT;
                    for _ in 0..3 {
                        let spans = [0, 1].map(|slot| {
                            let (token, embeddings) =
                                (driver.tokens(1), driver.random.normals(WIDTH, 0.0, 1.0));
                            Span { embeddings, ..driver.span(slot, &token) }
                        });
                        driver.run(spans.into());
                    }
                    rewind(driver);
                    driver.entry = PATCHES;
                    let (tokens, embeddings) =
                        (driver.tokens(40), driver.random.normals(40 * PATCH_WIDTH, 0.0, 1.0));
                    let span = Span { embeddings, ..driver.span(2, &tokens) };
                    driver.run(vec![span]);
                    driver.entry = Entry::DECODE;
                }
                let spans = vec![
                    Span { embeddings: vec![0.0; WIDTH], ..driver.span(2, &[1]) },
                    driver.span(3, &[1]),
                ];
                let result = driver.device.submit(Step { entry: Entry::DRAFT, spans });
                assert!(
                    matches!(result, Err(DeviceError::InvalidStep(_))),
                    "a span lacks its input"
                );
            },
        );
    }
}

/// With a head that has no norm, and rows that sample with another position's noise.
pub fn span_convolutions(load: Load) {
    const CHANNELS: usize = 288;
    let mut model = TestModel::new(CHANNELS);
    let (x, head) = (model.embed_signs(), model.head(F32));
    model.g.logits(x, head);
    model.g.entry(Entry::DRAFT);
    let (x, y) = (model.embed_signs(), model.g.zeros(CHANNELS));
    for (taps, groups, residual, input) in [(2, 18, y, x), (5, 3, x, y)] {
        let [changes] = model.project(x, [taps * groups]);
        let base = model.matrix(F32, &[CHANNELS, taps], 8.0);
        model.g.add_convolution(residual, input, SpanFilter { taps, base, changes });
    }
    let (name, graph) =
        ("span convolutions".into(), &model.finish_with(x, LmHead { norm: None, ..head }));
    let sampling = Sampling { temperature: 100.0, seed: 3, ..Sampling::GREEDY };
    Trial { name, graph, format: CacheFormat::F16, tolerance: tolerance::COARSE }.check(
        load,
        |driver| {
            (driver.entry, driver.follows_tokens) = (Entry::DRAFT, false);
            for (spans, rows) in [(1, 1), (1, 8), (3, 3), (5, 16)] {
                let span = |slot| {
                    let (tokens, sampling) = (driver.tokens(rows), Some(sampling.clone()));
                    let outputs =
                        vec![Output { row: rows - 1, sampling, logits: true, hidden: false }];
                    Span { outputs, noise_position: Some(1000), ..driver.span(slot, &tokens) }
                };
                let spans = (0..spans).map(span).collect();
                for mut row in driver.run(spans).rows {
                    let expected = sampling.sample(&mut row.logits, 999 + rows, None);
                    assert_eq!(row.token, expected, "wrong tokens");
                }
            }
            let bare = |span| Span { outputs: Vec::new(), ..span };
            let uneven = vec![bare(driver.span(0, &[1])), bare(driver.span(1, &[1, 2]))];
            for spans in [uneven, vec![driver.span(2, &[1])]] {
                let result = driver.device.submit(Step { entry: Entry::DRAFT, spans });
                assert!(matches!(result, Err(DeviceError::InvalidStep(_))), "{result:?}");
            }
        },
    );
}

/// Embeddings in place of some tokens. They are not scaled, and a second table gives token 0.
pub fn embedded_rows(load: Load) {
    let mut model = TestModel::new(WIDTH);
    let [x, other] = [3.0, 1.0].map(|scale| {
        let table = model.matrix(F16, &[WIDTH, model.vocabulary], 4.0);
        model.g.embed(table, scale)
    });
    model.add_back(x, other, 1.0);
    let mixed = model.attend(x, heads([2, 1, 64], 64, Halves));
    model.add_back(x, mixed, 1.0);
    let (name, graph) = ("embedded rows".into(), &model.finish(x, F32));
    Trial { name, graph, format: CacheFormat::F16, tolerance: tolerance::COARSE }.check(
        load,
        |driver| {
            driver.follows_tokens = false;
            // For each span, its rows and those that are embedded.
            for plan in
                [&[(70, 3..69)][..], &[(1, 0..1)], &[(4, 1..3), (1, 0..0), (9, 0..9)], &[(1, 0..0)]]
            {
                let spans = plan.iter().enumerate().map(|(slot, (rows, embedded))| {
                    let mut tokens = driver.tokens(*rows);
                    tokens[embedded.clone()].fill(EMBEDDED_TOKEN);
                    let embeddings = driver.random.normals(embedded.len() * WIDTH, 0.0, 1.5);
                    Span { embeddings, ..driver.span(slot, &tokens) }
                });
                let spans = spans.collect();
                driver.run(spans);
            }
        },
    );
}
