//! Thousands of random arrivals, cancellations and evictions.

use super::*;
use crate::{DiskConfig, Failure, Finish};

fn random_request(random: &mut fastrand::Rng, histories: &[Vec<u32>]) -> Request {
    let mut prompt =
        histories[histories.len() - 1 - random.usize(..histories.len().min(12))].clone();
    if prompt.len() > 700 || random.u8(..3) == 0 {
        prompt.truncate(random.usize(..=prompt.len().min(700)));
    }
    let added = [0, random.usize(1..10), random.usize(1..150)][random.usize(..3)];
    prompt.extend(text(random.u64(..4), added.max(usize::from(prompt.is_empty()))));
    if random.u8(..40) == 0 {
        prompt.push(POISON);
    }
    let mut request =
        ask(&prompt, [0, 1, random.usize(..20), random.usize(..150)][random.usize(..4)]);
    request.boundaries = (0..random.usize(..6)).map(|_| random.usize(..=prompt.len())).collect();
    request.sampler.seed = Some(random.u64(..2));
    request.sampler.temperature = [0.0, 1.0][random.usize(..2)];
    request.sampler.frequency_penalty = [0.0, 0.0, 0.7][random.usize(..3)];
    request.stop_tokens = (0..random.usize(..3)).map(|_| random.u32(20..POISON)).collect();
    if random.u8(..6) == 0 {
        request.logit_bias = vec![(random.u32(..24), -100.0), (random.u32(24..POISON), 0.5)];
    }
    request.prompt_logprobs = random.u8(..20) == 0;
    request
}

fn simulate(kind: Kind, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let folder = tempfile::tempdir().unwrap();
    let disk = seed.is_multiple_of(2).then(|| DiskConfig {
        folder: folder.path().into(),
        model: "model".into(),
        identity: "model".into(),
        max_bytes: 40_000,
        save_after: Duration::from_secs(5),
    });
    let memory = PAGE_BYTES * [20, 40, 30][seed as usize % 3];
    let drafting = if seed < 4 {
        None
    } else if seed.is_multiple_of(3) {
        BLOCKS
    } else {
        MTP
    };
    let guesses = drafting.is_some();
    let mut harness =
        Harness::with(kind, Config { memory, max_snapshots: 4, disk, drafting, ..kind.config() });
    harness.model.machine().precise_rows = [None, Some(32), Some(4)][seed as usize / 2];
    let (mut histories, mut calls) = (vec![text(0, 200)], Vec::new());
    while calls.len() < 300 {
        if harness.scheduler.stats().waiting < 6 {
            let mut request = random_request(&mut random, &histories);
            let has_grammar = random.u8(..4) == 0;
            request.grammar = has_grammar.then(|| Box::new(Evens::default()) as _);
            let expected = plain_run(&request, has_grammar.then(Evens::default));
            let is_poisoned = request.prompt.contains(&POISON);
            if !is_poisoned {
                histories.push([&request.prompt[..], &expected].concat());
            }
            let scores = if request.prompt_logprobs { request.prompt.len() - 1 } else { 0 };
            calls.push((harness.send(request), expected, is_poisoned, scores));
        }
        if random.u8(..6) == 0 {
            calls[calls.len() - 1 - random.usize(..calls.len().min(8))].0.cancel();
        }
        (0..[0, 0, 2, 12][random.usize(..4)]).for_each(|_| harness.tick());
    }
    harness.drain();
    let mut cached = 0;
    for (call, expected, is_poisoned, scores) in calls {
        let events = call.events();
        let ends = events.iter().filter(|it| matches!(it, Event::Finished(_) | Event::Failed(_)));
        assert_eq!(ends.count(), 1);
        if events.last() == Some(&Event::Failed(Failure::NotFinite)) {
            assert!(is_poisoned);
        } else if call.summary().finish == Finish::Cancelled {
            assert!(expected.starts_with(&call.tokens()));
        } else {
            assert_eq!(call.tokens(), expected);
            cached += call.summary().cached_tokens;
            let scored = events.iter().filter(|it| matches!(it, Event::PromptLogprobs(_)));
            assert_eq!(scored.count(), scores);
        }
    }
    let stats = harness.scheduler.stats();
    assert!(cached > 0 && stats.accepted_drafts > 0, "{stats:?}");
    assert_eq!(harness.model.machine().guesses > 0, guesses);
    assert_eq!((stats.held_pages, harness.model.machine().slots()), (0, 0));
    while harness.scheduler.cache.evict().unwrap() {}
    assert_eq!(
        (harness.scheduler.stats().context_bytes, harness.model.machine().pages.len()),
        (0, 0)
    );
}

#[test]
fn every_request_ends_as_a_plain_run_would_and_nothing_leaks() {
    for kind in KINDS {
        (0..6).for_each(|seed| simulate(kind, seed));
    }
}
