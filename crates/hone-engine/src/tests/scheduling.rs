//! Who runs when.

use super::*;
use crate::{Failure, Finish};

#[test]
fn a_long_prompt_holds_up_neither_a_stream_nor_a_short_request() {
    for kind in [KINDS[0], KINDS[2]] {
        let mut harness = Harness::with(kind, Config { speculation: false, ..kind.config() });
        let stream = harness.send(ask(&text(1, 20), 30_000));
        harness.tick_until(|_| stream.tokens().len() > 3);
        let long = harness.send(ask(&text(2, 12_000), 1));
        harness.tick_until(|harness| harness.rows() > 9000);
        let short = harness.send(ask(&text(3, 50), 3));
        harness.tick_until(|_| short.has_ended());
        assert!(short.summary().prefill_time < Duration::from_secs(2) && !long.has_ended());
        harness.tick_until(|_| long.has_ended());
        let pause = stream.timed_tokens().windows(2).map(|pair| pair[1].0 - pair[0].0).max();
        assert!(pause < Some(Duration::from_millis(400)), "{pause:?}");
    }
}

#[test]
fn weights_that_must_be_fetched_serve_whole_steps() {
    let steps = |seconds| {
        let mut harness = Harness::with(KINDS[0], KINDS[0].config());
        harness.model.machine().fetching_delay = Duration::from_secs(seconds);
        harness.run(ask(&text(1, 200), 1));
        harness.run(ask(&text(2, 1024), 1));
        let _calls = [3, 4, 5].map(|seed| harness.send(ask(&text(seed, 150), 1)));
        harness.drain();
        harness.model.machine().steps.clone()
    };
    assert_eq!(steps(5), [200, 512, 512, 450]);
    // Longer steps could be taken for a hang.
    assert!(steps(100)[1..].iter().all(|&rows| rows <= 150), "{:?}", steps(100));
}

#[test]
fn an_opening_gets_a_precise_step_unless_it_is_cached() {
    for kind in KINDS {
        let mut harness = Harness::new(kind);
        harness.model.machine().precise_rows = Some(32);
        harness.run(ask(&text(1, 100), 1));
        harness.run(ask(&[text(1, 100), text(2, 90)].concat(), 1));
        let steps = harness.model.machine().steps.clone();
        // A recurrent model's snapshot lies before the prompt's last token.
        let new = 90 + usize::from(harness.model.machine().is_recurrent);
        assert_eq!(Vec::from_iter(steps.into_iter().filter(|&rows| rows > 1)), [16, 84, new]);
    }
}

#[test]
fn no_other_prompt_or_draft_makes_an_openings_step_too_large() {
    for kind in KINDS {
        let mut harness = Harness::with(kind, Config { max_waiting: 8, ..kind.config() });
        harness.model.machine().precise_rows = Some(20);
        let stream = harness.send(ask(&text(1, 20), 3000));
        let long = harness.send(ask(&text(2, 9000), 1));
        harness.tick_until(|_| stream.tokens().len() > 100);
        let calls = [3, 4, 5].map(|seed| harness.send(ask(&text(seed, 200), 1)));
        harness.tick_until(|_| calls.iter().all(Call::has_ended));
        let largest = harness.model.machine().largest_step_at;
        assert!(!long.has_ended() && largest[..16].iter().all(|&it| it <= 20), "{largest:?}");
        assert!(largest[16] > 20);
    }
}

#[test]
fn concurrent_requests_share_steps() {
    for kind in KINDS {
        let mut harness = Harness::with(kind, Config { speculation: false, ..kind.config() });
        let _calls: Vec<Call> = (0..6).map(|seed| harness.send(ask(&text(seed, 10), 30))).collect();
        harness.drain();
        assert_eq!(harness.model.machine().steps[1..30], [6; 29]);
    }
}

#[test]
fn an_asynchronous_device_never_waits_for_the_host() {
    let mut harness = Harness::with(KINDS[1], Config { speculation: false, ..KINDS[1].config() });
    let sampler = Sampler { presence_penalty: 9.0, ..Sampler::default() };
    harness.run(Request { sampler, ..ask(&text(1, 10), 50) });
    let machine = harness.model.machine();
    assert_eq!((machine.steps.len(), machine.overlapped), (50, 49));
}

#[test]
fn nor_for_a_grammar_if_it_takes_masks_late() {
    let overlapped = [false, true].map(|takes_late_masks| {
        let config = Config { speculation: false, ..KINDS[1].config() };
        let mut harness = Harness::with(KINDS[1], config);
        harness.model.machine().takes_late_masks = takes_late_masks;
        let request =
            Request { grammar: Some(Box::new(Evens::default())), ..ask(&text(1, 10), 50) };
        let expected = plain_run(&request, Some(Evens::default()));
        let call = harness.send(request);
        harness.drain();
        assert_eq!(call.tokens(), expected);
        harness.model.machine().overlapped
    });
    assert!(overlapped[0] < 49 && overlapped[1] == 49, "{overlapped:?}");
}

#[test]
fn drafts_save_steps_and_change_no_token() {
    for kind in KINDS {
        let mut harness = Harness::new(kind);
        let sampler = Sampler { temperature: 0.8, seed: Some(5), ..Sampler::default() };
        let summary = harness.run(Request { sampler, ..ask(&text(1, 10), 600) }).summary();
        assert!(summary.accepted_drafts > 200 && summary.drafted_tokens > summary.accepted_drafts);
        assert!(harness.model.machine().steps.len() < 400);
    }
}

#[test]
fn the_models_own_guesses_save_time_where_right_and_cost_little_where_wrong() {
    for (kind, own) in KINDS.into_iter().flat_map(|kind| [(kind, MTP), (kind, BLOCKS)]) {
        let seconds = |drafting, guesses_wildly| {
            let mut harness = Harness::with(kind, Config { drafting, ..kind.config() });
            harness.model.machine().guesses_wildly = guesses_wildly;
            // Too hot for earlier text to be any guide.
            let mut request = ask(&text(1, 20), 1500);
            request.sampler = Sampler { temperature: 20.0, seed: Some(1), ..request.sampler };
            harness.run(request);
            harness.model.machine().time.as_secs_f64()
        };
        let [plain, right, wrong] =
            [seconds(None, false), seconds(own.clone(), false), seconds(own, true)];
        assert!(right < plain / 2.0 && wrong < plain * 1.03, "{plain} {right} {wrong}");
    }
}

#[test]
fn a_block_that_is_right_but_too_slow_is_hardly_drafted() {
    let seconds = |drafting| {
        let mut harness = Harness::with(KINDS[0], Config { drafting, ..KINDS[0].config() });
        harness.model.machine().guessing_delay = Duration::from_millis(200);
        let mut request = ask(&text(1, 20), 1500);
        request.sampler = Sampler { temperature: 20.0, seed: Some(1), ..request.sampler };
        harness.run(request);
        harness.model.machine().time.as_secs_f64()
    };
    let [plain, slow] = [None, BLOCKS].map(seconds);
    assert!(slow < plain * 1.03, "{plain} {slow}");
}

#[test]
fn drafts_stop_where_they_do_not_pay() {
    let mut harness = Harness::new(KINDS[0]);
    let sampler = Sampler { temperature: 50.0, top_k: 6, seed: Some(1), ..Sampler::default() };
    let summary = harness.run(Request { sampler, ..ask(&text(1, 4000), 1000) }).summary();
    assert!(summary.drafted_tokens < 100, "{summary:?}");
}

#[test]
fn cancelling_stops_work_within_a_step_in_every_phase() {
    for kind in KINDS {
        let mut harness = Harness::with(kind, Config { max_running: 2, ..kind.config() });
        let calls = [(1, 10), (2, 9000), (3, 10)]
            .map(|(seed, len)| harness.send(ask(&text(seed, len), 999)));
        harness.tick_until(|_| calls[0].tokens().len() > 3);
        let rows = harness.rows();
        calls.iter().for_each(Call::cancel);
        harness.tick();
        assert_eq!(calls.map(|call| call.summary().finish), [Finish::Cancelled; 3]);
        harness.drain();
        assert!(harness.rows() <= rows + 2 && harness.scheduler.stats().held_pages == 0);
    }
}

#[test]
fn requests_that_outgrow_memory_together_take_turns() {
    for (kind, is_foreseen) in KINDS.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let memory = if is_foreseen { kind.config().memory_for(1280) } else { usize::MAX };
        let mut harness = Harness::with(kind, Config { memory, ..kind.config() });
        harness.model.machine().page_limit = Some(21);
        let calls = [1, 2, 3].map(|seed| (seed, harness.send(ask(&text(seed, 100), 900))));
        harness.drain();
        for (seed, call) in calls {
            assert_eq!(call.tokens(), plain_run(&ask(&text(seed, 100), 900), None));
        }
        assert!(harness.scheduler.stats().preemptions > 0);
    }
}

#[test]
fn a_lone_request_can_fill_the_window_and_no_more() {
    for kind in KINDS {
        let mut harness =
            Harness::with(kind, Config { memory: kind.config().memory_for(640), ..kind.config() });
        for len in [300, 639, 639] {
            let call = harness.send(ask(&text(1, len), 32_000));
            harness.drain();
            assert_eq!((call.summary().finish, call.tokens().len()), (Finish::Length, 640 - len));
        }
    }
}

#[test]
fn a_request_that_the_device_cannot_hold_fails_alone() {
    let mut harness = Harness::new(KINDS[3]);
    harness.model.machine().page_limit = Some(4);
    let large = harness.send(ask(&text(1, 900), 1));
    harness.run(ask(&text(2, 50), 20));
    assert!(matches!(large.events().last(), Some(Event::Failed(Failure::OutOfMemory(_)))));
}
