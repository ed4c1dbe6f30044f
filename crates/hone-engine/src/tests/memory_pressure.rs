//! Other programs take the device's memory while requests run.

use super::*;
use crate::{DiskConfig, Engine, Failure, Reloader};

/// Gives a fresh device of the same kind, if it has a plan.
#[derive(Clone)]
struct MockReloader {
    next: MockDevice,
    has_plan: bool,
    causes: Arc<Mutex<Vec<String>>>,
}

impl MockReloader {
    fn new(kind: Kind) -> Self {
        Self { next: kind.model(), has_plan: true, causes: Arc::default() }
    }

    fn asked(&self) -> usize {
        self.causes.lock().unwrap().len()
    }
}

impl Reloader for MockReloader {
    fn prepare(&mut self, cause: &str) -> bool {
        self.causes.lock().unwrap().push(cause.into());
        self.has_plan
    }

    fn reload(&mut self) -> Result<(Box<dyn hone_graph::Device>, usize), String> {
        Ok((Box::new(self.next.clone()), usize::MAX))
    }
}

fn watched(kind: Kind, config: Config) -> (Harness, MockReloader) {
    let (mut harness, reloader) = (Harness::with(kind, config), MockReloader::new(kind));
    harness.scheduler.watch_memory(Box::new(reloader.clone()));
    (harness, reloader)
}

/// As the engine's thread does it.
fn reloaded(mut harness: Harness, reloader: &MockReloader) -> Harness {
    harness.tick_until(|it| it.scheduler.is_reload_due());
    harness.scheduler.save_for_reload().unwrap();
    Harness { scheduler: harness.scheduler.reload().unwrap(), model: reloader.next.clone() }
}

fn sampled(seed: u64, prompt: &[u32], max_tokens: usize) -> Request {
    let sampler = Sampler { temperature: 4.0, presence_penalty: 1.0, ..Sampler::default() };
    Request { sampler: Sampler { seed: Some(seed), ..sampler }, ..ask(prompt, max_tokens) }
}

#[test]
fn cached_weights_go_first_then_idle_context_and_last_the_plan() {
    let (mut harness, reloader) = watched(KINDS[1], KINDS[1].config());
    harness.run(ask(&text(1, 640), 0));
    harness.model.machine().cached_weights = 3;
    // Weights count as pages do, and the idle context has ten.
    for (room, left) in [(11, (1, 10)), (6, (0, 6)), (0, (0, 0))] {
        harness.model.machine().room = Some(room);
        harness.model.machine().time += Duration::from_secs(5);
        harness.tick();
        let machine = harness.model.machine();
        assert_eq!(
            (machine.cached_weights, machine.pages.len(), reloader.asked()),
            (left.0, left.1, 0)
        );
    }
    harness.send(ask(&text(2, 100), 1000));
    harness.tick_until(|it| it.scheduler.is_reload_due());
    assert_eq!(*reloader.causes.lock().unwrap(), ["other programs need the GPU's memory"]);
}

#[test]
fn replies_go_on_after_a_reload_with_no_token_lost_or_repeated() {
    for (kind, drafting) in
        KINDS.into_iter().flat_map(|kind| [None, MTP, BLOCKS].map(|it| (kind, it)))
    {
        let (mut harness, reloader) = watched(kind, Config { drafting, ..kind.config() });
        let requests = || [sampled(1, &text(1, 100), 400), ask(&text(2, 300), 400)];
        let constrained = ask(&text(3, 70), 400);
        let mut expected = Vec::from(requests().map(|it| plain_run(&it, None)));
        expected.push(plain_run(&constrained, Some(Evens::default())));
        let constrained = Request { grammar: Some(Box::new(Evens::default())), ..constrained };
        let calls =
            Vec::from_iter(requests().into_iter().chain([constrained]).map(|it| harness.send(it)));
        harness.tick_until(|_| calls.iter().all(|call| call.tokens().len() > 20));
        harness.model.machine().room = Some(0);

        let mut harness = reloaded(harness, &reloader);
        assert!(calls.iter().all(|call| !call.has_ended()));
        harness.drain();
        for (call, expected) in calls.iter().zip(expected) {
            let starts = call.events().into_iter().filter(|it| matches!(it, Event::Started(_)));
            assert_eq!((call.tokens(), starts.count()), (expected, 1), "{kind:?}");
            assert_eq!(call.summary().generated_tokens, 400);
        }
    }
}

#[test]
fn context_crosses_a_reload_on_disk() {
    let folder = tempfile::tempdir().unwrap();
    let disk = DiskConfig {
        folder: folder.path().into(),
        model: "mock".into(),
        identity: "mock".into(),
        max_bytes: 1 << 30,
        save_after: Duration::from_secs(3600),
    };
    let (mut harness, reloader) =
        watched(KINDS[3], Config { disk: Some(disk), ..KINDS[3].config() });
    let request = || ask(&text(1, 3000), 200);
    let call = harness.send(request());
    harness.tick_until(|_| call.tokens().len() > 5);
    harness.model.machine().room = Some(0);
    let mut harness = reloaded(harness, &reloader);
    harness.drain();
    assert_eq!(call.tokens(), plain_run(&request(), None));
    assert!(harness.rows() < 1000, "{}", harness.rows());
}

#[test]
fn a_lone_request_that_is_refused_memory_gets_a_new_plan() {
    for (kind, refuses_resuming) in KINDS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (mut harness, reloader) = watched(kind, kind.config());
        let mut prompt = text(1, 100);
        if refuses_resuming {
            harness.run(ask(&prompt, 1));
            // It goes on inside a page, which must be copied.
            prompt[99] = 0;
            prompt.extend(text(2, 9));
            harness.model.machine().refuses_copies = true;
        }
        harness.model.machine().page_limit = Some(3);
        let call = harness.send(ask(&prompt, 300));
        let mut harness = reloaded(harness, &reloader);
        harness.drain();
        assert_eq!(call.tokens(), plain_run(&ask(&prompt, 300), None), "{kind:?}");
    }
}

#[test]
fn without_a_smaller_plan_replies_go_on_while_they_fit() {
    let mut harness = Harness::new(KINDS[3]);
    let reloader = MockReloader { has_plan: false, ..MockReloader::new(KINDS[3]) };
    harness.scheduler.watch_memory(Box::new(reloader.clone()));
    harness.model.machine().room = Some(0);
    harness.run(ask(&text(1, 100), 300));
    assert_eq!(reloader.asked(), 1);

    harness.model.machine().page_limit = Some(4);
    let large = harness.send(ask(&text(2, 900), 1));
    harness.drain();
    assert!(matches!(large.events().last(), Some(Event::Failed(Failure::OutOfMemory(_)))));
}

#[test]
fn a_device_that_fails_is_replaced_only_if_it_is_short_of_memory() {
    for room in [Some(0), None] {
        let (kind, request) = (KINDS[3], || sampled(1, &text(1, 100), 300));
        let (device, reloader) = (kind.model(), MockReloader::new(kind));
        let engine =
            Engine::start_reloadable(Box::new(device.clone()), kind.config(), Box::new(reloader));
        let (sender, events) = std::sync::mpsc::channel();
        let mut count = 0;
        let sink = move |event| {
            count += 1;
            if count == 50 {
                let mut machine = device.machine();
                (machine.is_broken, machine.room) = (true, room);
            }
            sender.send(event).unwrap();
        };
        let _handle = engine.submit(request(), sink).unwrap();
        let call = Call::default();
        call.events.lock().unwrap().extend(events.iter().map(|event| (Duration::ZERO, event)));
        match room {
            Some(_) => assert_eq!(call.tokens(), plain_run(&request(), None)),
            None => {
                assert!(matches!(call.events().last(), Some(Event::Failed(Failure::Device(_)))))
            }
        }
    }
}
