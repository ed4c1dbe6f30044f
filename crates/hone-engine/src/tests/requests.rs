//! The public interface, on the engine's own thread.

use super::*;
use crate::{Engine, Failure, Finish, Logprobs, Refusal};

fn engine(kind: Kind) -> Engine {
    Engine::start(Box::new(kind.model()), Config { window: 4096, ..kind.config() })
}

fn events(engine: &Engine, request: Request) -> Vec<Event> {
    engine.generate(request).unwrap().collect()
}

fn tokens(events: &[Event]) -> Vec<u32> {
    let token =
        |event: &Event| if let Event::Token { token, .. } = event { Some(*token) } else { None };
    events.iter().filter_map(token).collect()
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let engine = engine(KINDS[0]);
    let refusal = |request| engine.generate(request).err().unwrap().to_string();
    assert_eq!(refusal(ask(&[], 1)), "the prompt is empty");
    assert!(
        refusal(ask(&text(1, 5000), 1))
            .contains("5000 tokens, which leaves no room in the window of 4096")
    );
    assert!(refusal(ask(&[1, u32::MAX], 1)).contains("out of range"));
    assert!(refusal(Request { logprobs: Some(21), ..ask(&[1], 1) }).contains("at most 20"));
    let biased = |token, bias| Request { logit_bias: vec![(token, bias)], ..ask(&[1], 1) };
    assert!(refusal(biased(48, 1.0)).contains("out of range"));
    assert!(refusal(biased(1, 101.0)).starts_with("logit_bias must be"));
    let sampler = Sampler { temperature: f32::NAN, ..Sampler::default() };
    assert!(refusal(Request { sampler, ..ask(&[1], 1) }).starts_with("temperature must be"));
}

#[test]
fn a_stop_token_ends_the_reply_unless_it_is_ignored() {
    let (engine, free) = (engine(KINDS[3]), plain_run(&ask(&[1], 40), None));
    let stopping = || Request { stop_tokens: vec![free[3]], ..ask(&[1], 40) };
    let stopped = events(&engine, stopping());
    let Some(Event::Finished(summary)) = stopped.last() else { panic!() };
    assert_eq!((summary.finish, summary.generated_tokens), (Finish::Stop(free[3]), 4));
    assert_eq!(tokens(&stopped), free[..3]);
    let endless = tokens(&events(&engine, Request { ignore_eos: true, ..stopping() }));
    assert!(endless.len() == 40 && !endless.contains(&free[3]));
}

#[test]
fn suppressed_tokens_never_come_under_a_bias_or_a_grammar() {
    for kind in KINDS {
        let engine = engine(kind);
        let plain = || ask(&[1], 40);
        let biased = || Request { logit_bias: vec![(2, 100.0)], ..plain() };
        let bound = || Request { grammar: Some(Box::new(Evens::default())), ..plain() };
        for request in [&plain as &dyn Fn() -> Request, &biased, &bound] {
            let suppressed_tokens = tokens(&events(&engine, request()))[..12].to_vec();
            let request = Request { suppressed_tokens: suppressed_tokens.clone(), ..request() };
            let reply = tokens(&events(&engine, request));
            assert_eq!(reply.len(), 40);
            assert!(reply.iter().all(|token| !suppressed_tokens.contains(token)), "{reply:?}");
        }
    }
}

#[test]
fn logprobs_are_the_models_own_for_prompt_and_reply() {
    let (engine, prompt) = (engine(KINDS[1]), text(1, 150));
    events(&engine, ask(&prompt, 1));
    let sampler = Sampler { temperature: 3.0, presence_penalty: 2.0, ..Sampler::default() };
    let request = Request { sampler, logprobs: Some(3), prompt_logprobs: true, ..ask(&prompt, 5) };
    let events = events(&engine, request);
    let all = [prompt, tokens(&events)].concat();
    let reported = events.into_iter().filter_map(|event| match event {
        Event::PromptLogprobs(logprobs) => Some(logprobs),
        Event::Token { logprobs, .. } => logprobs,
        _ => None,
    });
    let (reported, mut hash): (Vec<Logprobs>, u32) = (reported.collect(), 0);
    assert_eq!(reported.len(), 154);
    for (pair, reported) in all.windows(2).zip(reported) {
        hash = chain(hash, pair[0]);
        let mut logits = logits(hash, pair[0]);
        let offset = logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
        assert!((logits[pair[1] as usize] - offset - reported.logprob).abs() < 1e-4);
        logits.sort_by(|a, b| b.total_cmp(a));
        assert!(reported.top.len() == 3 && (logits[2] - offset - reported.top[2].1).abs() < 1e-4);
    }
}

#[test]
fn logits_that_are_not_finite_fail_that_request_alone() {
    for kind in KINDS {
        let mut harness = Harness::new(kind);
        let poisoned = harness.send(ask(&[1, 2, POISON, 3], 20));
        harness.run(ask(&[1, 2, 3], 20));
        assert_eq!(poisoned.events().last(), Some(&Event::Failed(Failure::NotFinite)));
        assert_eq!(harness.model.machine().pages.len(), 1);
    }
}

#[test]
fn a_full_queue_refuses() {
    let model = KINDS[0].model();
    let engine = Engine::start(Box::new(model.clone()), KINDS[0].config());
    let stalled = model.machine();
    let taken: Vec<_> = (0..20).map(|_| engine.generate(ask(&[1], 1)).unwrap()).collect();
    assert_eq!(engine.generate(ask(&[1], 1)).err(), Some(Refusal::QueueFull));
    drop(stalled);
    assert!(taken.into_iter().all(|it| matches!(it.last(), Some(Event::Finished(_)))));
}

#[test]
fn a_failed_device_tells_every_request() {
    let model = KINDS[0].model();
    model.machine().is_broken = true;
    let engine = Engine::start(Box::new(model), KINDS[0].config());
    let failure = Failure::Device("it fell off the bus".into());
    assert_eq!(events(&engine, ask(&[1], 1)).last(), Some(&Event::Failed(failure)));
    match engine.generate(ask(&[1], 1)) {
        Ok(events) => assert_eq!(events.last(), Some(Event::Failed(Failure::Stopped))),
        Err(refusal) => assert_eq!(refusal, Refusal::Stopped),
    }
}
