//! The caller's side of a sequence: how its tokens are chosen, when it ends, and its events.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use hone_graph::{Penalties, Sampling};

use crate::{
    CacheHit, Config, Event, Failure, Finish, Grammar, Logprobs, Request, Sampler, Summary,
};

pub type Sink = Box<dyn FnMut(Event) + Send>;
type Mask = Arc<[u32]>;

/// What a request shares with its handle.
#[derive(Default)]
pub struct SharedState {
    pub cancelled: AtomicBool,
    pub computed: AtomicUsize,
}

pub struct Reply {
    /// Taken when the last event is sent.
    sink: Option<Sink>,
    shared_state: Arc<SharedState>,
    sampler: Sampler,
    seed: u64,
    logit_bias: Vec<(u32, f32)>,
    stop_tokens: Vec<u32>,
    suppressed_tokens: Vec<u32>,
    /// Where no grammar holds: all but the suppressed tokens and, with `ignore_eos`, stop tokens.
    free_mask: Option<Mask>,
    grammar: Option<Box<dyn Grammar>>,
    /// What the grammar allows after the last known token.
    grammar_mask: Option<Mask>,
    /// How often each token came, if a penalty needs that.
    counts: Option<BTreeMap<u32, u32>>,
    pub logprobs: Option<usize>,
    max_tokens: usize,
    pub summary: Summary,
    pub failed: bool,
    /// When the present phase began: waiting, prefill or decode.
    since: Instant,
    has_started: bool,
}

impl Reply {
    pub fn new(
        request: &mut Request,
        config: &Config,
        sink: Sink,
        shared_state: Arc<SharedState>,
        now: Instant,
    ) -> Self {
        let (sampler, prompt_tokens) = (request.sampler, request.prompt.len());
        let [stop_tokens, suppressed_tokens] =
            [&mut request.stop_tokens, &mut request.suppressed_tokens].map(take);
        let penalties =
            [sampler.repetition_penalty - 1.0, sampler.presence_penalty, sampler.frequency_penalty];
        let never = [&suppressed_tokens[..], if request.ignore_eos { &stop_tokens } else { &[] }];
        let never = never.concat();
        let all = || vec![u32::MAX; config.vocabulary.div_ceil(32)].into();
        let free_mask = (!never.is_empty()).then(|| without(all(), &never));
        Self {
            sink: Some(sink),
            shared_state,
            sampler,
            seed: sampler.seed.unwrap_or_else(|| fastrand::u64(..)),
            logit_bias: take(&mut request.logit_bias),
            stop_tokens,
            suppressed_tokens,
            free_mask,
            grammar: request.grammar.take(),
            grammar_mask: None,
            counts: (penalties != [0.0; 3]).then(BTreeMap::new),
            logprobs: request.logprobs,
            max_tokens: request.max_tokens.unwrap_or(usize::MAX).min(config.window - prompt_tokens),
            summary: Summary { prompt_tokens, ..Summary::default() },
            failed: false,
            since: now,
            has_started: false,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.sink.is_none()
    }

    pub fn is_cancelled(&self) -> bool {
        self.shared_state.cancelled.load(Ordering::Relaxed)
    }

    /// Steps that outlast the reply are not its caller's.
    pub fn note_computed(&self, tokens: usize) {
        if !self.has_ended() {
            self.shared_state.computed.store(tokens, Ordering::Relaxed);
        }
    }

    pub fn tokens_left(&self) -> usize {
        self.max_tokens - self.summary.generated_tokens
    }

    pub fn has_grammar(&self) -> bool {
        self.grammar.is_some()
    }

    /// Whether the grammar limits the next token.
    pub fn is_constrained(&self) -> bool {
        self.grammar_mask.is_some()
    }

    /// Whether the device's choices do not count, since it knows no bias.
    pub fn is_biased(&self) -> bool {
        !self.logit_bias.is_empty()
    }

    /// Samples the next token here instead of on the device.
    pub fn choose(&self, logits: &[f32], position: usize) -> Option<u32> {
        let mut logits = logits.to_vec();
        self.logit_bias.iter().for_each(|&(token, bias)| logits[token as usize] += bias);
        self.sampling().sample(&mut logits, position, None)
    }

    /// Ends the wait in the queue. A preempted request has been through that before.
    pub fn leave_queue(&mut self, now: Instant) {
        if !self.has_started {
            self.summary.queue_time += now - std::mem::replace(&mut self.since, now);
        }
    }

    pub fn start(&mut self, hit: CacheHit) {
        if !std::mem::replace(&mut self.has_started, true) {
            self.summary.cached_tokens = hit.cached;
            self.send(Event::Started(hit));
            self.consult_grammar(None);
        }
    }

    /// How to sample the next token.
    pub fn sampling(&self) -> Sampling {
        self.sampling_after(&[], self.grammar_mask.clone())
    }

    /// Cuts `drafts` short where they could not be accepted, and tells how to sample after each.
    pub fn samplings_after(&mut self, drafts: &mut Vec<u32>) -> Vec<Sampling> {
        let stop = drafts.iter().position(|token| self.stop_tokens.contains(token));
        drafts.truncate(stop.unwrap_or(drafts.len()));
        let mut masks = vec![None; drafts.len()];
        if let Some(grammar) = &mut self.grammar {
            masks.clear();
            let mut advanced = 0;
            for &token in drafts.iter() {
                let mask = masks.last().unwrap_or(&self.grammar_mask);
                if mask.as_ref().is_some_and(|it| !allows(it, token))
                    || grammar.advance(token).is_err()
                {
                    break;
                }
                advanced += 1;
                let Ok(mask) = grammar.mask() else { break };
                masks.push(mask);
            }
            if advanced > 0 {
                grammar.roll_back(advanced);
            }
            drafts.truncate(masks.len());
        }
        (1..).zip(masks).map(|(count, mask)| self.sampling_after(&drafts[..count], mask)).collect()
    }

    pub fn sampling_after(&self, drafts: &[u32], mask: Option<Mask>) -> Sampling {
        let Sampler { temperature, top_k, top_p, min_p, .. } = self.sampler;
        let penalties = self.counts.clone().map(|mut counts| {
            drafts.iter().for_each(|&token| *counts.entry(token).or_default() += 1);
            Penalties {
                repetition: self.sampler.repetition_penalty,
                presence: self.sampler.presence_penalty,
                frequency: self.sampler.frequency_penalty,
                counts: counts.into_iter().collect(),
            }
        });
        let mask = self.mask_within(mask);
        Sampling { mask, penalties, temperature, top_k, top_p, min_p, seed: self.seed }
    }

    /// That of [`Self::sampling`]. After the end, a grammar's last one may allow nothing.
    pub fn mask(&self) -> Option<Mask> {
        self.mask_within(self.grammar_mask.clone().filter(|_| !self.has_ended()))
    }

    fn mask_within(&self, grammars: Option<Mask>) -> Option<Mask> {
        grammars.map(|mask| without(mask, &self.suppressed_tokens)).or(self.free_mask.clone())
    }

    /// Passes on the next token, and ends the reply if it is the last.
    pub fn accept(&mut self, token: u32, logits: &[f32], now: Instant) {
        if self.summary.generated_tokens == 0 {
            self.summary.prefill_time = now - std::mem::replace(&mut self.since, now);
        }
        self.summary.generated_tokens += 1;
        if self.stop_tokens.contains(&token) {
            return self.finish(Finish::Stop(token), now);
        }
        let logprobs = self.logprobs.and_then(|count| Logprobs::of(token, logits, count));
        self.send(Event::Token { token, logprobs });
        if self.tokens_left() == 0 {
            return self.finish(Finish::Length, now);
        }
        if let Some(counts) = &mut self.counts {
            *counts.entry(token).or_default() += 1;
        }
        self.consult_grammar(Some(token));
    }

    /// Reports on a token of the prompt, given the logits of the row before it.
    pub fn score(&mut self, token: u32, logits: &[f32]) {
        match Logprobs::of(token, logits, self.logprobs.unwrap_or(0)) {
            Some(logprobs) => self.send(Event::PromptLogprobs(logprobs)),
            None => self.fail(Failure::NotFinite),
        }
    }

    fn consult_grammar(&mut self, token: Option<u32>) {
        let Some(grammar) = &mut self.grammar else { return };
        match token.map_or(Ok(()), |token| grammar.advance(token)).and_then(|()| grammar.mask()) {
            Ok(Some(mask)) if mask.iter().all(|&word| word == 0) => {
                self.fail(Failure::Grammar("it allows no token".into()));
            }
            Ok(mask) => self.grammar_mask = mask,
            Err(cause) => self.fail(Failure::Grammar(cause)),
        }
    }

    pub fn finish(&mut self, finish: Finish, now: Instant) {
        if let Some(mut sink) = self.sink.take() {
            let summary = &mut self.summary;
            let phase = match (self.has_started, summary.generated_tokens) {
                (false, _) => &mut summary.queue_time,
                (true, 0) => &mut summary.prefill_time,
                (true, _) => &mut summary.decode_time,
            };
            *phase += now - self.since;
            summary.finish = finish;
            sink(Event::Finished(*summary));
        }
    }

    pub fn fail(&mut self, failure: Failure) {
        if let Some(mut sink) = self.sink.take() {
            self.failed = true;
            sink(Event::Failed(failure));
        }
    }

    fn send(&mut self, event: Event) {
        if let Some(sink) = &mut self.sink {
            sink(event);
        }
    }
}

fn without(mut mask: Mask, tokens: &[u32]) -> Mask {
    for &token in tokens {
        if allows(&mask, token) {
            Arc::make_mut(&mut mask)[token as usize / 32] &= !(1 << (token % 32));
        }
    }
    mask
}

fn allows(mask: &[u32], token: u32) -> bool {
    mask.get(token as usize / 32).is_some_and(|word| word >> (token % 32) & 1 == 1)
}
