//! The rules of a step, on a small model that has every kind of layer.

use hone_graph::Pairing::{Adjacent, Halves};
use hone_graph::{
    Attention, CacheFormat, DeviceError, Graph, MAX_DRAFTS, MAX_OUTPUTS, Output, PAGE_TOKENS,
    Router, SAMPLED_TOKEN, Sampling, Slot, Span, Step,
};
use hone_weights::TensorType::{F16, F32, Q8_0};

use super::driver::{Driver, Sequence, only};
use super::test_model::{TestModel, VOCABULARY, heads};
use super::{Load, Trial, tolerance};

/// The experts come first, where rounding cannot change the router's choice.
fn model(recurrent: bool) -> Graph {
    let mut model = TestModel::new(64);
    let (x, norm, router) = model.embed_routed(F32, 4, 2);
    let routed = model.ffn([F16; 3], 32, &[4]);
    model.add_experts(x, norm, Router::softmax(router, 2), routed, None);
    for (net, attention) in
        [([1, 2, 64], heads([2, 1, 64], 64, Adjacent)), ([1, 1, 64], heads([2, 2, 64], 32, Halves))]
    {
        if recurrent {
            let mixed = model.delta_net(x, net, 1.0);
            model.add_back(x, mixed, 0.5);
        }
        let mixed = model.attend(x, attention);
        model.add_back(x, mixed, 0.4);
    }
    model.add_ffn(x, [F32; 3], 32);
    model.finish(x, F16)
}

/// The kinds of state that `model` lacks.
fn other_states() -> Graph {
    let mut model = TestModel::new(64);
    // With signs, rounding cannot change the indexer's choice.
    let x = model.embed_signs();
    let (ngrams, indexer) = (model.embed_ngrams(), model.indexer(x, [2, 64, 5]));
    model.add_back(x, ngrams, 0.5);
    let sliding = |shape| Attention { window: Some(24), ..heads(shape, 64, Halves) };
    let mixed = model.attend(x, sliding([2, 2, 64]));
    model.add_back(x, mixed, 0.5);
    let mixed = model.mamba(x, [2, 2, 32, 16]);
    model.add_back(x, mixed, 0.5);
    let mixed = model.short_conv(x, 32, 3);
    model.add_back(x, mixed, 0.3);
    let mixed = model.varying_conv(x, [64, 2, 4]);
    model.add_back(x, mixed, 0.1);
    let mixed = model.attend(x, sliding([2, 1, 128]));
    model.add_back(x, mixed, 0.5);
    let mixed = model.attend(x, Attention { indexer, ..heads([1, 1, 64], 64, Halves) });
    model.add_back(x, mixed, 0.4);
    model.finish(x, F16)
}

fn check(load: Load, name: &str, recurrent: bool, script: impl Fn(&mut Driver)) {
    if recurrent {
        let (name, graph) = (format!("{name}, other states"), &other_states());
        Trial { name, graph, format: CacheFormat::F16, tolerance: tolerance::COARSE }
            .check(load, &script);
    }
    let graph = &model(recurrent);
    for (format, tolerance) in
        [(CacheFormat::F16, tolerance::COARSE), (CacheFormat::K8V4, tolerance::QUANTISED_CACHES)]
    {
        let name = format!("{name}, {format}{}", if recurrent { ", hybrid" } else { "" });
        Trial { name, graph, format, tolerance }.check(load, &script);
    }
}

/// One text in whole steps, in chunks, token by token, and among many others.
pub fn batching(load: Load) {
    check(load, "batching", true, |driver| {
        let text = driver.tokens(driver.max_rows.max(140));
        text.chunks(driver.max_rows).for_each(|chunk| driver.feed(0, chunk));
        text[..20].chunks(1).for_each(|token| driver.feed(1, token));
        for (fast, slow) in text[..111].chunks(37).zip(text[20..].chunks(2)) {
            let spans = vec![driver.span(2, fast), driver.span(1, slow)];
            driver.run(spans);
        }

        // A step that nobody reads still counts, and a row gives only what is asked of it.
        let unread = Span { outputs: Vec::new(), ..driver.span(3, &text[..9]) };
        driver.run(vec![unread]);
        let mut span = driver.span(3, &text[9..14]);
        let ask = |row, logits, hidden| Output { row, sampling: None, logits, hidden };
        span.outputs = vec![ask(0, false, true), ask(2, true, false), ask(3, false, false)];
        driver.run(vec![span]);

        // Position zero starts a slot afresh, as does releasing it.
        driver.sequence(1).tokens.clear();
        driver.device.release_slot(2);
        driver.sequence(2).tokens.clear();
        for token in text[..2].chunks(1) {
            let spans =
                [1, 2].into_iter().chain(5..21).map(|slot| driver.span(slot, token)).collect();
            driver.run(spans);
        }
    });
}

/// Two sequences follow one text, with drafts that turn wrong after a while.
pub fn drafts(load: Load) {
    let script = |driver: &mut Driver| {
        let text = driver.tokens(128);
        text.chunks(MAX_OUTPUTS).for_each(|chunk| driver.feed(0, chunk));
        // For each step and slot: sure rows, drafts, and how many of those are right.
        let plans = [
            [(58, 3, 2), (1, 0, 0)],
            [(1, 4, 0), (1, 1, 1)],
            [(1, 4, 4), (2, 5, 1)],
            [(1, MAX_DRAFTS, 20), (1, 2, 2)],
            [(1, 0, 0), (20, 2, 1)],
            [(2, 0, 0), (1, 0, 0)],
        ];
        let mut accepted = [0; 2];
        for plan in plans {
            let (mut spans, mut ends) = (Vec::new(), Vec::new());
            for ((slot, (sure, drafts, right)), accepted) in (1..).zip(plan).zip(&mut accepted) {
                let mut tokens =
                    text[driver.sequence(slot).tokens.len()..][..sure + drafts].to_vec();
                tokens[sure + right..]
                    .iter_mut()
                    .for_each(|it| *it = (*it + 1) % VOCABULARY as u32);
                let accepted_drafts = std::mem::replace(accepted, right);
                let snapshots = vec![sure - 1];
                let span =
                    Span { drafts, accepted_drafts, snapshots, ..driver.span(slot, &tokens) };
                ends.push((slot, span.position + sure + right));
                spans.push(span);
            }
            driver.run(spans);
            // Drafts stay pending while other slots run.
            driver.extend(&[(3, 1)]);
            ends.into_iter().for_each(|(slot, end)| driver.sequence(slot).tokens.truncate(end));
        }
    };
    check(load, "drafts", true, script);
    check(load, "drafts", false, script);
}

/// Starts `slot` as the first `len` tokens of slot 0: whole pages shared, a part of one copied.
fn branch(driver: &mut Driver, slot: Slot, len: usize) {
    let Sequence { mut tokens, mut pages } = driver.sequence(0).clone();
    tokens.truncate(len);
    pages.truncate(len.div_ceil(PAGE_TOKENS));
    if let Some(partial) = pages.get_mut(len / PAGE_TOKENS) {
        let original = std::mem::replace(partial, driver.new_page());
        driver.device.copy_page(original, *partial).expect("a page can be copied");
    }
    *driver.sequence(slot) = Sequence { tokens, pages };
}

pub fn snapshots(load: Load) {
    check(load, "snapshots", true, |driver| {
        let (text, rows) = (driver.tokens(80), vec![0, 1, 30, 63, 69]);
        let other = Span { snapshots: vec![2], ..driver.span(1, &text[40..44]) };
        let span = Span { snapshots: rows.clone(), ..driver.span(0, &text[..70]) };
        let snapshots = driver.run(vec![span, other]).snapshots;
        driver.feed(0, &text[70..]);
        // Into a slot that is in use and has drafts pending, and into new ones.
        let pending = Span { drafts: 2, ..driver.span(1, &text[..3]) };
        driver.run(vec![pending]);
        for (slot, (row, snapshot)) in (1..).zip(rows.into_iter().zip(&snapshots)) {
            branch(driver, slot, row + 1);
            driver.device.restore(slot, row + 1, snapshot).expect("a snapshot can be restored");
            driver.feed(slot, &text[row + 1..row + 1 + slot]);
        }
    });
}

/// Shared, copied, rewound and released pages.
pub fn pages(load: Load) {
    check(load, "pages", false, |driver| {
        let text = driver.tokens(140);
        text.chunks(MAX_OUTPUTS).for_each(|chunk| driver.feed(0, chunk));
        for (slot, len) in [(1, 128), (2, 64), (3, 100)] {
            branch(driver, slot, len);
        }
        let spans = vec![
            driver.span(1, &text[128..]),
            driver.span(2, &text[..1]),
            driver.span(3, &text[100..103]),
        ];
        driver.run(spans);
        driver.sequence(0).tokens.truncate(130);
        driver.feed(0, &text[130..131]);
        driver.inspect_pages(1);

        // A released page is committed again by the step that names it, and harms no other.
        let released = driver.sequence(1).pages[2..].to_vec();
        driver.device.release_pages(&released);
        driver.sequence(4).pages = released;
        driver.feed(4, &text[..5]);
        driver.feed(0, &text[131..]);

        // So is a page that nothing has touched, however high its number.
        driver.sequence(5).pages = vec![3000];
        driver.feed(5, &text[..5]);
    });
}

/// Sampled tokens that stay on the device, with two steps in flight.
pub fn pipelining(load: Load) {
    check(load, "pipelining", true, |driver| {
        let texts = [driver.tokens(70), driver.tokens(70)];
        let starts = [61, 3];
        for (slot, (text, start)) in texts.iter().zip(starts).enumerate() {
            driver.feed(2 + slot, &text[..start + 7]);
        }
        let submit = |driver: &mut Driver, round: usize| {
            // The order changes, since a token belongs to its slot and not to its row.
            let order = if round % 3 == 1 { [1, 0] } else { [0, 1] };
            let spans = order.map(|slot| {
                let (text, end) = (&texts[slot], starts[slot] + round);
                let mut span = match round {
                    0 => driver.span(slot, &text[..end]),
                    _ => driver.sampled_span(slot, text[end - 1]),
                };
                span.outputs.last_mut().expect("a row").sampling = Some(only(&[text[end]]));
                span
            });
            driver.submit(spans.into());
            order.map(|slot| texts[slot][starts[slot] + round])
        };
        let mut expected = submit(driver, 0);
        for round in 1..=7 {
            let next = (round < 7).then(|| submit(driver, round));
            let tokens: Vec<u32> =
                driver.collect().rows.iter().filter_map(|row| row.token).collect();
            assert_eq!(tokens, expected, "{}: the tokens of step {round}", driver.trial.name);
            expected = next.unwrap_or_default();
        }
    });
}

/// Broken steps, and a sequence that turns to NaN, harm nothing else.
pub fn failures(load: Load) {
    const POISON: u32 = VOCABULARY as u32 - 1;
    for (kind, format) in [(F16, CacheFormat::F16), (Q8_0, CacheFormat::K8V4)] {
        let mut model = TestModel::new(64);
        let mean = |token| if token == POISON as usize { f32::NAN } else { 0.0 };
        let x = model.embed_rows(|random, token| random.normals(64, mean(token), 1.0));
        let (norm, router) = (model.norm(64), model.matrix(F32, &[64, 2], 1.0));
        let routed = model.ffn([kind; 3], 32, &[2]);
        model.add_experts(x, norm, Router::softmax(router, 2), routed, None);
        let mixed = model.delta_net(x, [1, 1, 64], 1.0);
        model.add_back(x, mixed, 0.5);
        let mixed = model.attend(x, heads([2, 1, 64], 64, Halves));
        model.add_back(x, mixed, 0.3);
        let (name, graph) = (format!("failures, {kind}"), &model.finish(x, kind));
        let tolerance = if kind == F16 { tolerance::COARSE } else { tolerance::QUANTISED_CACHE };

        Trial { name, graph, format, tolerance }.check(load, |driver| {
            let (name, good) = (&driver.trial.name, driver.span(0, &[1, 2, 3]));
            for token in [VOCABULARY as u32, SAMPLED_TOKEN] {
                let spans = vec![Span { tokens: vec![1, token, 3], ..good.clone() }];
                let result = driver.device.submit(Step::decode(spans));
                assert!(matches!(result, Err(DeviceError::InvalidStep(_))), "{name}: {result:?}");
            }
            assert!(driver.device.collect().is_err(), "{name}: a refused step was collected");

            let mut poisoned = driver.span(1, &[4, POISON]);
            poisoned.outputs =
                vec![Output { row: 1, sampling: Some(Sampling::GREEDY), ..Output::default() }];
            let token = driver.run(vec![poisoned, good]).rows[0].token;
            assert_eq!(token, None, "{name}: a token was sampled from NaN");
            driver.sequence(1).tokens.clear();
            let spans = vec![driver.sampled_span(1, 0), driver.span(0, &[5])];
            driver.run(spans);
        });
    }
}
