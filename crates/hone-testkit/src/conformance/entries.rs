//! A graph's second entry, which drafts from hidden states.

use hone_graph::Pairing::Halves;
use hone_graph::{CacheFormat, DeviceError, Graph, Recurrent, Span, Step, Value};
use hone_weights::TensorType::{F16, F32};

use super::parts::{Parts, heads};
use super::{Load, Trial, tolerance};

const WIDTH: usize = 64;

fn model() -> Graph {
    let mut parts = Parts::new(WIDTH);
    let (table, attention) =
        (parts.matrix(F16, &[WIDTH, parts.vocabulary], 8.0), heads([2, 1, 64], 64, Halves));
    let x = parts.g.embed(table, 1.0);
    let mixed = parts.attend(x, attention.clone());
    parts.add_back(x, mixed, 0.5);

    let (norms, head) = ([(); 3].map(|()| parts.norm(WIDTH)), parts.head(F32));
    let [joining, query, key, value] = [[2 * WIDTH, WIDTH], [WIDTH, 128], [WIDTH, 64], [WIDTH, 64]]
        .map(|shape| parts.matrix(F16, &shape, 1.0));
    let block_input = |parts: &mut Parts, before: Value| {
        let token = parts.g.embed(table, 1.0);
        let both = parts.g.join([(token, norms[0]), (before, norms[1])]);
        parts.g.project(both, None, [joining])[0]
    };
    let before = parts.g.recur(&[x], Recurrent::Delay { width: WIDTH });
    let y = block_input(&mut parts, before);
    let fresh = parts.g.project(y, norms[2], [key, value]);
    parts.g.append(fresh, attention.clone());
    parts.g.logits(x, head);

    let given = parts.g.draft_entry();
    let y = block_input(&mut parts, given);
    let qkv = parts.g.project(y, norms[2], [query, key, value]);
    let mixed = parts.g.attend(qkv, attention);
    parts.add_back(y, mixed, 4.0);
    parts.finish_with(y, head)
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
                    let ends = spans.each_ref().map(|span| span.sure_end() + 1);
                    driver.run(spans.into());
                    let rewind = |driver: &mut super::Driver| {
                        (0..2).for_each(|slot| driver.sequence(slot).tokens.truncate(ends[slot]))
                    };
                    rewind(driver);
                    for _ in 0..3 {
                        let spans = [0, 1].map(|slot| {
                            let (token, given) =
                                (driver.tokens(1), driver.random.normals(WIDTH, 0.0, 1.0));
                            Span { given, ..driver.span(slot, &token) }
                        });
                        driver.run(spans.into());
                    }
                    rewind(driver);
                }
                let spans = vec![
                    Span { given: vec![0.0; WIDTH], ..driver.span(2, &[1]) },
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
