//! A graph's second entry, which drafts from hidden states.

use hone_graph::Pairing::Halves;
use hone_graph::{CacheFormat, DeviceError, Graph, Recurrent, Span, Step, Value};
use hone_weights::TensorType::{F16, F32};

use super::driver::Driver;
use super::test_model::{TestModel, heads};
use super::{Load, Trial, tolerance};

const WIDTH: usize = 64;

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

    let embeddings = model.g.draft_entry();
    let y = block_input(&mut model, embeddings);
    let qkv = model.g.project(y, norms[2], [query, key, value]);
    let mixed = model.g.attend(qkv, attention);
    model.add_back(y, mixed, 4.0);
    model.finish_with(y, head)
}

/// Rounds of drafting between ordinary steps, whose own drafts stay pending meanwhile.
pub fn draft_entry(load: Load) {
    let graph = &model();
    for (format, tolerance) in
        [(CacheFormat::F16, tolerance::COARSE), (CacheFormat::K8V4, tolerance::QUANTISED_CACHES)]
    {
        Trial { name: format!("the draft entry, {format}"), graph, format, tolerance }.check(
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
                    for _ in 0..3 {
                        let spans = [0, 1].map(|slot| {
                            let (token, embeddings) =
                                (driver.tokens(1), driver.random.normals(WIDTH, 0.0, 1.0));
                            Span { embeddings, ..driver.span(slot, &token) }
                        });
                        driver.run(spans.into());
                    }
                    rewind(driver);
                }
                let spans = vec![
                    Span { embeddings: vec![0.0; WIDTH], ..driver.span(2, &[1]) },
                    driver.span(3, &[1]),
                ];
                let mixed = driver.device.submit(Step { spans });
                assert!(
                    matches!(mixed, Err(DeviceError::InvalidStep(_))),
                    "both entries in one step"
                );
            },
        );
    }
}
