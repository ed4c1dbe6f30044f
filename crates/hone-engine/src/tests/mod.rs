//! The engine on a simulated device, held to a plain run of the same model.

mod disk;
mod media;
mod memory_pressure;
mod mock_device;
mod prefix_cache;
mod requests;
mod scheduling;
mod simulation;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hone_graph::{Block, BlockBias, Drafting, Penalties, Sampling};

use self::mock_device::{MockDevice, PAGE_BYTES, POISON, STATE_BYTES, VOCABULARY, chain, logits};
use crate::scheduler::Scheduler;
use crate::{CacheHit, Config, Event, Grammar, Request, Sampler, Summary};

#[derive(Clone, Copy, Debug)]
struct Kind {
    is_recurrent: bool,
    is_asynchronous: bool,
}

const MTP: Option<Drafting> = Some(Drafting::Mtp);
const BLOCKS: Option<Drafting> =
    Some(Drafting::Block(Block { rows: 8, mask_token: 0, first_row: 1, bias: BlockBias::None }));

const KINDS: [Kind; 4] = [
    Kind { is_recurrent: false, is_asynchronous: false },
    Kind { is_recurrent: false, is_asynchronous: true },
    Kind { is_recurrent: true, is_asynchronous: false },
    Kind { is_recurrent: true, is_asynchronous: true },
];

impl Kind {
    fn config(self) -> Config {
        Config {
            vocabulary: VOCABULARY,
            embedding_width: 1,
            page_bytes: PAGE_BYTES,
            state_bytes: if self.is_recurrent { STATE_BYTES } else { 0 },
            window: 1 << 16,
            memory: usize::MAX,
            max_snapshots: 32,
            max_running: 16,
            max_waiting: 4,
            speculation: true,
            drafting: None,
            has_bidirectional_media: false,
            disk: None,
            files: None,
        }
    }

    fn model(self) -> MockDevice {
        let model = MockDevice::default();
        model.machine().is_recurrent = self.is_recurrent;
        model.machine().is_asynchronous = self.is_asynchronous;
        // So that the four kinds have both ways to run ahead of a grammar.
        model.machine().takes_late_masks = self.is_asynchronous && self.is_recurrent;
        model
    }
}

/// A scheduler that the test ticks by hand.
struct Harness {
    scheduler: Scheduler,
    model: MockDevice,
}

/// A request's events, each with its simulated time.
#[derive(Clone, Default)]
struct Call {
    events: Arc<Mutex<Vec<(Duration, Event)>>>,
    shared_state: Arc<crate::output_state::SharedState>,
}

impl Harness {
    fn new(kind: Kind) -> Self {
        Self::with(kind, kind.config())
    }

    fn with(kind: Kind, mut config: Config) -> Self {
        let (model, start) = (kind.model(), Instant::now());
        let timed = model.clone();
        let clock = Arc::new(move || start + timed.machine().time);
        config.window = config.fitting_window();
        Self { scheduler: Scheduler::new(Box::new(model.clone()), config, clock), model }
    }

    fn send(&mut self, request: Request) -> Call {
        request.check(VOCABULARY, self.scheduler.cache.config.window).unwrap();
        let call = Call::default();
        let (events, model) = (Arc::clone(&call.events), self.model.clone());
        let sink = move |event| events.lock().unwrap().push((model.machine().time, event));
        let now = (self.scheduler.cache.clock)();
        self.scheduler.add(request, Box::new(sink), Arc::clone(&call.shared_state), now);
        call
    }

    fn tick(&mut self) {
        self.scheduler.tick().unwrap();
        let config = &self.scheduler.cache.config;
        let machine = self.model.machine();
        let stats = self.scheduler.stats();
        let states = machine.slots() + stats.snapshots;
        let bytes = machine.pages.len() * PAGE_BYTES + states * config.state_bytes;
        assert!(bytes <= stats.context_bytes && stats.context_bytes <= config.memory, "{stats:?}");
        assert!(stats.snapshots <= config.max_snapshots);
    }

    fn tick_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        for _ in 0..200_000 {
            if is_done(self) {
                return;
            }
            self.tick();
        }
        panic!("the engine makes no progress: {:?}", self.scheduler.stats());
    }

    fn drain(&mut self) {
        self.tick_until(|harness| !harness.scheduler.is_busy());
    }

    /// Runs a request to its end, and checks its tokens.
    fn run(&mut self, request: Request) -> Call {
        let expected = plain_run(&request, None);
        let call = self.send(request);
        self.drain();
        assert_eq!(call.tokens(), expected);
        call
    }

    fn rows(&self) -> usize {
        self.model.machine().rows()
    }
}

impl Call {
    fn cancel(&self) {
        self.shared_state.cancelled.store(true, Ordering::Relaxed);
    }

    fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().iter().map(|(_, event)| event.clone()).collect()
    }

    fn tokens(&self) -> Vec<u32> {
        self.timed_tokens().into_iter().map(|(_, token)| token).collect()
    }

    fn timed_tokens(&self) -> Vec<(Duration, u32)> {
        let events = self.events.lock().unwrap();
        let token = |(time, event): &(Duration, Event)| match event {
            Event::Token { token, .. } => Some((*time, *token)),
            _ => None,
        };
        events.iter().filter_map(token).collect()
    }

    fn has_ended(&self) -> bool {
        let events = self.events.lock().unwrap();
        matches!(events.last(), Some((_, Event::Finished(_) | Event::Failed(_))))
    }

    fn hit(&self) -> CacheHit {
        match self.events()[0] {
            Event::Started(hit) => hit,
            ref other => panic!("{other:?}"),
        }
    }

    fn summary(&self) -> Summary {
        match self.events().last() {
            Some(&Event::Finished(summary)) => summary,
            other => panic!("{other:?}"),
        }
    }
}

fn text(seed: u64, len: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u32(..POISON)).collect()
}

fn ask(prompt: &[u32], max_tokens: usize) -> Request {
    Request { prompt: prompt.to_vec(), max_tokens: Some(max_tokens), ..Request::default() }
}

/// After each multiple of five, allows only even tokens.
#[derive(Default)]
struct Evens(Vec<u32>);

impl Grammar for Evens {
    fn mask(&mut self) -> Result<Option<Arc<[u32]>>, String> {
        Ok(self.0.last().filter(|&last| last % 5 == 0).map(|_| [0x5555_5555; 2].into()))
    }

    fn advance(&mut self, token: u32) -> Result<(), String> {
        assert!(self.mask()?.is_none() || token.is_multiple_of(2));
        self.0.push(token);
        Ok(())
    }

    fn roll_back(&mut self, tokens: usize) {
        self.0.truncate(self.0.len() - tokens);
    }
}

/// The reply, one token at a time, with no device, cache or draft.
fn plain_run(request: &Request, mut grammar: Option<Evens>) -> Vec<u32> {
    let Sampler { temperature, top_k, top_p, min_p, seed, .. } = request.sampler;
    let mut prompt = request.prompt.clone();
    for media in &request.media {
        prompt.splice(media.rows.clone(), text(media.hash as u64, media.rows.len()));
    }
    let mut hash = prompt.iter().fold(0, |hash, &token| chain(hash, token));
    let (mut reply, mut counts) = (Vec::new(), BTreeMap::new());
    while Some(reply.len()) != request.max_tokens {
        let penalties = Some(Penalties {
            repetition: request.sampler.repetition_penalty,
            presence: request.sampler.presence_penalty,
            frequency: request.sampler.frequency_penalty,
            counts: counts.clone().into_iter().collect(),
        });
        let mask = grammar.as_mut().and_then(|grammar| grammar.mask().unwrap());
        let seed = seed.unwrap_or(0);
        let sampling = Sampling { mask, penalties, temperature, top_k, top_p, min_p, seed };
        let mut logits = logits(hash, *reply.last().or(prompt.last()).unwrap());
        request.logit_bias.iter().for_each(|&(token, bias)| logits[token as usize] += bias);
        let token = sampling.sample(&mut logits, request.prompt.len() + reply.len() - 1, None);
        let Some(token) = token.filter(|token| !request.stop_tokens.contains(token)) else { break };
        grammar.iter_mut().for_each(|grammar| grammar.0.push(token));
        *counts.entry(token).or_default() += 1;
        hash = chain(hash, token);
        reply.push(token);
    }
    reply
}
