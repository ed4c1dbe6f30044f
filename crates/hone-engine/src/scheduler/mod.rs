//! The engine's loop: admit, plan a step, submit it, collect, retire.

mod admit;
mod plan;
mod predict;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_graph::{Device, DeviceError};

use self::plan::Plan;
use self::predict::Predictor;
use crate::context::{Clock, Context};
use crate::drafts::Drafter;
use crate::pace::{Pace, Work};
use crate::reply::{Link, Reply, Sink};
use crate::sequence::{Sent, Sequence};
use crate::{Config, Failure, Finish, Request, Stats};

/// While sequences run, moving idle pages to disk may take one part in this many of the time.
const REST_SHARE: u32 = 32;

pub struct Worker {
    pub context: Context,
    /// Both are in order of arrival.
    waiting: Vec<Sequence>,
    running: Vec<Sequence>,
    /// Submitted steps, oldest first.
    flights: VecDeque<Flight>,
    pace: Pace,
    drafter: Drafter,
    predictor: Predictor,
    stats: Stats,
    arrivals: u64,
    /// Lowered when the device has less memory than the budget says, until a request ends.
    max_running: usize,
    last_collected: Instant,
    next_busy_rest: Instant,
}

struct Flight {
    spans: Vec<Sent>,
    work: Work,
    submitted: Instant,
}

impl Worker {
    pub fn new(device: Box<dyn Device>, config: Config, clock: Clock) -> Self {
        Self {
            max_running: config.max_running,
            last_collected: clock(),
            next_busy_rest: clock(),
            context: Context::new(device, config, clock),
            waiting: Vec::new(),
            running: Vec::new(),
            flights: VecDeque::new(),
            pace: Pace::default(),
            drafter: Drafter::default(),
            predictor: Predictor::default(),
            stats: Stats::default(),
            arrivals: 0,
        }
    }

    /// Queues a request that has passed [`Request::check`].
    pub fn add(&mut self, mut request: Request, sink: Sink, link: Arc<Link>, now: Instant) {
        let (tokens, borders) = (request.prompt.clone(), std::mem::take(&mut request.borders));
        let scores_prompt = request.prompt_logprobs;
        let reply = Reply::new(request, &self.context.config, sink, link, now);
        self.arrivals += 1;
        self.waiting.push(Sequence::new(self.arrivals, tokens, borders, scores_prompt, reply, now));
    }

    pub fn is_busy(&self) -> bool {
        !self.waiting.is_empty() || !self.running.is_empty()
    }

    /// How long it can sleep, or `None` if until the next request.
    pub fn idle_time(&self) -> Option<Duration> {
        if self.is_busy() {
            return Some(Duration::ZERO);
        }
        self.context.next_rest().map(|due| due.saturating_duration_since(self.now()))
    }

    /// Does a step's worth of work. After an error, only [`Self::abandon`] is left.
    pub fn turn(&mut self) -> Result<(), DeviceError> {
        self.stats.turns += 1;
        self.note_cancellations();
        self.retire();
        self.admit()?;
        self.recall()?;
        let has_submitted = self.submit()?;
        let may_run_ahead = self.context.device.is_asynchronous() && self.flights.len() == 1;
        if !(has_submitted && may_run_ahead) {
            self.collect()?;
        }
        self.retire();
        self.rest()
    }

    /// Fails all requests, and saves the context if there is a disk for it.
    pub fn shut_down(&mut self) -> Result<(), DeviceError> {
        self.abandon(&Failure::Stopped);
        while self.is_busy() {
            self.turn()?;
        }
        while self.context.config.disk.is_some() && self.context.evict_oldest_page()? {}
        Ok(())
    }

    pub fn abandon(&mut self, failure: &Failure) {
        for sequence in self.waiting.iter_mut().chain(&mut self.running) {
            sequence.reply.fail(failure.clone());
        }
    }

    pub fn is_model_changed(&self) -> bool {
        self.context.config.files.as_ref().is_some_and(|files| files.were_written())
    }

    pub fn stats(&self) -> Stats {
        let mut stats =
            Stats { waiting: self.waiting.len(), running: self.running.len(), ..self.stats };
        self.context.describe(&mut stats);
        stats
    }

    fn note_cancellations(&mut self) {
        let now = self.now();
        for sequence in self.waiting.iter_mut().chain(&mut self.running) {
            if sequence.reply.is_cancelled() {
                sequence.reply.finish(Finish::Cancelled, now);
            }
        }
    }

    fn submit(&mut self) -> Result<bool, DeviceError> {
        let Some(Plan { step, spans, work }) = self.plan()? else { return Ok(false) };
        let submitted = self.now();
        match self.context.device.submit(step) {
            Err(error @ DeviceError::OutOfMemory { .. }) => {
                self.context.forget_promises(spans.iter().map(|it| it.snapshots.len()).sum());
                self.relieve_device(&error)?;
                return Ok(false);
            }
            result => result?,
        }
        for sent in &spans {
            find(&mut self.running, sent.id).note_submitted(sent);
        }
        self.flights.push_back(Flight { spans, work, submitted });
        Ok(true)
    }

    /// Frees something when the device runs out of memory within the budget.
    fn relieve_device(&mut self, error: &DeviceError) -> Result<(), DeviceError> {
        if self.flights.is_empty() && !self.context.evict()? {
            self.preempt(&error.to_string());
            self.max_running = self.running.len().max(1);
        }
        Ok(())
    }

    /// Sends the youngest sequence back to the queue, or fails it if it is alone. Its pages stay
    /// cached for as long as others leave them. No step may be running.
    fn preempt(&mut self, cause: &str) {
        if let Some(closing) = self.running.iter_mut().find(|it| it.reply.has_ended()) {
            closing.resumed = closing.submitted;
        } else if let [alone] = &mut self.running[..] {
            alone.reply.fail(Failure::OutOfMemory(cause.into()));
        } else {
            self.stats.preemptions += 1;
            self.requeue(self.running.len() - 1);
        }
    }

    fn requeue(&mut self, index: usize) {
        let mut sequence = self.running.remove(index);
        self.context.leave(std::mem::take(&mut sequence.place), usize::MAX);
        sequence.recall = None;
        insert(&mut self.waiting, sequence);
    }

    fn collect(&mut self) -> Result<(), DeviceError> {
        let Some(flight) = self.flights.pop_front() else { return Ok(()) };
        let output = self.context.device.collect()?;
        if self.is_model_changed() {
            return Err(DeviceError::Failed(Failure::ModelChanged.to_string()));
        }
        let now = self.now();
        let began = flight.submitted.max(std::mem::replace(&mut self.last_collected, now));
        self.pace.observe(flight.work, now - began);
        self.stats.drafted_tokens += flight.work.drafts;
        self.stats.steps += 1;
        self.predictor.note_step();
        let (mut rows, mut snapshots) = (output.rows.into_iter(), output.snapshots.into_iter());
        for sent in &flight.spans {
            let sequence = find(&mut self.running, sent.id);
            let known = sequence.tokens.len();
            let len = sequence.absorb(sent, rows.by_ref().take(sent.outputs.len()).collect(), now);
            sequence.reply.note_computed(len);
            self.stats.accepted_drafts += len - sent.end();
            self.context.forget_promises(sent.snapshots.len());
            let states: Vec<_> = snapshots.by_ref().take(sent.snapshots.len()).collect();
            if sequence.is_spoilt {
                continue;
            }
            self.context.commit(&mut sequence.place, &sequence.tokens[..len]);
            for (len, state) in sent.snapshots.iter().zip(states) {
                self.context.keep_snapshot(&sequence.place, *len, state, sequence.mark_at(*len));
            }
            let goes_on = sequence.tokens.len() > known && !sequence.reply.has_ended();
            if self.context.config.speculation && goes_on {
                let prediction = std::mem::take(&mut sequence.prediction);
                self.predictor.learn(&prediction, &sequence.tokens[known..]);
                self.drafter.learn(&sequence.guess, &sequence.tokens[known..]);
                sequence.guess = self.drafter.guess(&sequence.tokens, &mut sequence.index);
            }
        }
        Ok(())
    }

    /// Lets go of the sequences that have ended and need no more of the device.
    fn retire(&mut self) {
        let is_recurrent = self.context.is_recurrent();
        let is_done = |sequence: &mut Sequence| {
            let is_closing = is_recurrent && sequence.wants_closing_snapshot();
            sequence.reply.has_ended() && sequence.in_flight == 0 && !is_closing
        };
        let mut done: Vec<Sequence> = self.running.extract_if(.., is_done).collect();
        for sequence in &mut done {
            let place = std::mem::take(&mut sequence.place);
            self.context.review_snapshots(&place, |len| sequence.worth_at(len));
            self.context
                .leave(place, if sequence.is_spoilt { sequence.resumed } else { usize::MAX });
            self.max_running = self.context.config.max_running;
            self.drafter.remember(&sequence.tokens[sequence.reply.summary.prompt_tokens..]);
        }
        self.waiting.retain(|sequence| !sequence.reply.has_ended());
    }

    /// Moves one page to disk, if it has been idle for long enough.
    fn rest(&mut self) -> Result<(), DeviceError> {
        let now = self.now();
        let has_time = !self.is_busy() || now >= self.next_busy_rest;
        if has_time && self.context.next_rest().is_some_and(|due| due <= now) {
            self.context.rest()?;
            self.next_busy_rest = now + (self.now() - now) * REST_SHARE;
        }
        Ok(())
    }

    fn now(&self) -> Instant {
        (self.context.clock)()
    }
}

fn find(sequences: &mut [Sequence], id: u64) -> &mut Sequence {
    sequences.iter_mut().find(|it| it.id == id).expect("a sequence runs until its steps end")
}

fn insert(sequences: &mut Vec<Sequence>, sequence: Sequence) {
    sequences.insert(sequences.partition_point(|other| other.id < sequence.id), sequence);
}
