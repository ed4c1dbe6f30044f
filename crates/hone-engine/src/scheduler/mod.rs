//! The engine's loop: admit, plan a step, submit it, collect, retire.

mod admit;
mod fetch_media;
mod memory_pressure;
mod opening;
mod plan;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_graph::{Device, DeviceError, Step};

use crate::cache::{CacheManager, Clock, ReadAhead};
use crate::drafters::{self, Drafter};
use crate::output_state::{Reply, SharedState, Sink};
use crate::reloader::MemoryWatch;
use crate::sequence::{Sequence, SubmittedSpan};
use crate::step_budget::{StepBudget, StepLoad};
use crate::{Config, Failure, Finish, Request, Stats};

/// While sequences run, moving idle pages to disk may take one part in this many of the time.
const SAVE_SHARE: u32 = 32;

pub struct Scheduler {
    pub cache: CacheManager,
    /// Both are in order of arrival.
    waiting: Vec<Sequence>,
    running: Vec<Sequence>,
    /// Submitted steps, oldest first.
    pending_steps: VecDeque<PendingStep>,
    cost_model: StepBudget,
    drafters: Vec<Box<dyn Drafter>>,
    stats: Stats,
    arrivals: u64,
    /// Lowered when the device has less memory than the budget says, until a request ends.
    max_running: usize,
    last_collected: Instant,
    next_busy_save: Instant,
    /// Kept while any sequence reads pages from disk.
    read_ahead: ReadAhead,
    watch: Option<MemoryWatch>,
}

/// A step that changes no sequence until the device has taken it.
#[derive(Default)]
struct Plan {
    step: Step,
    spans: Vec<SubmittedSpan>,
    work: StepLoad,
    /// Whether its masks follow once the running step has been collected.
    late_masks: bool,
}

struct PendingStep {
    spans: Vec<SubmittedSpan>,
    work: StepLoad,
    submitted: Instant,
    late_masks: bool,
}

impl Scheduler {
    pub fn new(device: Box<dyn Device>, config: Config, clock: Clock) -> Self {
        Self {
            max_running: config.max_running,
            last_collected: clock(),
            next_busy_save: clock(),
            read_ahead: ReadAhead::default(),
            drafters: drafters::for_model(&config),
            cache: CacheManager::new(device, config, clock),
            waiting: Vec::new(),
            running: Vec::new(),
            pending_steps: VecDeque::new(),
            cost_model: StepBudget::default(),

            stats: Stats::default(),
            arrivals: 0,
            watch: None,
        }
    }

    /// Queues a request that has passed [`Request::check`].
    pub fn add(
        &mut self,
        mut request: Request,
        sink: Sink,
        shared_state: Arc<SharedState>,
        now: Instant,
    ) {
        let reply = Reply::new(&mut request, &self.cache.config, sink, shared_state, now);
        self.arrivals += 1;
        self.waiting.push(Sequence::new(self.arrivals, request, reply, now));
    }

    pub fn is_busy(&self) -> bool {
        !self.waiting.is_empty() || !self.running.is_empty()
    }

    /// How long it can sleep, or `None` if until the next request.
    pub fn idle_time(&self) -> Option<Duration> {
        if self.is_busy() {
            return Some(self.media_wait());
        }
        let due = self.cache.next_save().into_iter().chain(self.next_memory_check()).min();
        due.map(|due| due.saturating_duration_since(self.now()))
    }

    /// Does a step's worth of work. After an error, only [`Self::fail_all`] is left.
    pub fn tick(&mut self) -> Result<(), DeviceError> {
        self.stats.ticks += 1;
        self.note_cancellations();
        self.remove_finished();
        self.relieve_memory_pressure()?;
        self.admit()?;
        self.load_from_disk()?;
        self.fetch_media();
        let has_submitted = self.submit()?;
        let may_run_ahead = self.cache.device.is_asynchronous() && self.pending_steps.len() == 1;
        if !(has_submitted && may_run_ahead) {
            self.collect()?;
        }
        self.remove_finished();
        self.save_to_disk()
    }

    /// Fails all requests, and saves the context if there is a disk for it.
    pub fn shut_down(&mut self) -> Result<(), DeviceError> {
        self.watch = None;
        self.fail_all(&Failure::Stopped);
        while self.is_busy() {
            self.tick()?;
        }
        self.save_all()
    }

    fn save_all(&mut self) -> Result<(), DeviceError> {
        self.cache.write_all_pages()?;
        while self.cache.config.disk.is_some() && self.cache.evict_oldest_page()? {}
        Ok(())
    }

    pub fn fail_all(&mut self, failure: &Failure) {
        for sequence in self.waiting.iter_mut().chain(&mut self.running) {
            sequence.reply.fail(failure.clone());
        }
    }

    pub fn is_model_changed(&self) -> bool {
        self.cache.config.files.as_ref().is_some_and(|files| files.were_written())
    }

    pub fn stats(&self) -> Stats {
        let mut stats =
            Stats { waiting: self.waiting.len(), running: self.running.len(), ..self.stats };
        self.cache.describe(&mut stats);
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
        let Some(Plan { step, spans, work, late_masks }) = self.plan()? else { return Ok(false) };
        let (submitted, device) = (self.now(), &mut self.cache.device);
        match if late_masks { device.submit_before_masks(step) } else { device.submit(step) } {
            Err(error @ DeviceError::OutOfMemory { .. }) => {
                self.cache.release_reservations(spans.iter().map(|it| it.snapshots.len()).sum());
                self.free_device_memory(&error)?;
                return Ok(false);
            }
            result => result?,
        }
        for sent in &spans {
            find(&mut self.running, sent.id).note_submitted(sent);
        }
        self.pending_steps.push_back(PendingStep { spans, work, submitted, late_masks });
        Ok(true)
    }

    /// Frees something when the device runs out of memory within the budget.
    fn free_device_memory(&mut self, error: &DeviceError) -> Result<(), DeviceError> {
        if !self.pending_steps.is_empty() || self.cache.evict()? {
            return Ok(());
        }
        let is_alone = matches!(&self.running[..], [only] if !only.reply.has_ended());
        if !(is_alone && self.request_reload(&error.to_string())) {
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
        self.cache.free(std::mem::take(&mut sequence.allocation), usize::MAX);
        sequence.loading = None;
        insert(&mut self.waiting, sequence);
    }

    fn collect(&mut self) -> Result<(), DeviceError> {
        let Some(pending) = self.pending_steps.pop_front() else { return Ok(()) };
        let output = self.cache.device.collect_promptly()?;
        if self.is_model_changed() {
            return Err(DeviceError::Failed(Failure::ModelChanged.to_string()));
        }
        let now = self.now();
        let began = pending.submitted.max(std::mem::replace(&mut self.last_collected, now));
        self.cost_model.observe(pending.work, now - began);
        self.stats.drafted_tokens += pending.work.drafts;
        self.stats.steps += 1;

        let (mut rows, mut snapshots) = (output.rows.into_iter(), output.snapshots.into_iter());
        let apply = |sent: &SubmittedSpan| {
            let sequence = find(&mut self.running, sent.id);
            let results = rows.by_ref().take(sent.outputs.len()).collect();
            (sequence.tokens.len(), sequence.apply_results(sent, results, now))
        };
        let lengths = Vec::from_iter(pending.spans.iter().map(apply));
        self.send_masks()?;
        for (sent, (known, len)) in pending.spans.iter().zip(lengths) {
            let sequence = find(&mut self.running, sent.id);
            sequence.reply.note_computed(len);
            self.stats.accepted_drafts += len - sent.end();
            self.cache.release_reservations(sent.snapshots.len());
            let states: Vec<_> = snapshots.by_ref().take(sent.snapshots.len()).collect();
            if sequence.is_invalid {
                continue;
            }
            self.cache.commit(&mut sequence.allocation, &sequence.tokens[..len]);
            for (len, state) in sent.snapshots.iter().zip(states) {
                self.cache.keep_snapshot(
                    &sequence.allocation,
                    *len,
                    state,
                    sequence.priority_at(*len),
                );
            }
            if sequence.tokens.len() > known && !sequence.reply.has_ended() {
                self.drafters.iter_mut().for_each(|drafter| drafter.observe(sequence, known));
            }
        }
        Ok(())
    }

    fn send_masks(&mut self) -> Result<(), DeviceError> {
        let Some(next) = self.pending_steps.front().filter(|it| it.late_masks) else {
            return Ok(());
        };
        let waiting = next.spans.iter().filter(|it| it.ran_ahead && !it.outputs.is_empty());
        let masks = Vec::from_iter(waiting.map(|it| find(&mut self.running, it.id).reply.mask()));
        self.cache.device.send_masks(&masks)
    }

    /// Lets go of the sequences that have ended and need no more of the device.
    fn remove_finished(&mut self) {
        let is_recurrent = self.cache.is_recurrent();
        let is_done = |sequence: &mut Sequence| {
            let is_closing = is_recurrent && sequence.wants_closing_snapshot();
            sequence.reply.has_ended() && sequence.in_flight == 0 && !is_closing
        };
        let mut done: Vec<Sequence> = self.running.extract_if(.., is_done).collect();
        for sequence in &mut done {
            let allocation = std::mem::take(&mut sequence.allocation);
            self.cache.review_snapshots(&allocation, |len| sequence.kind_at(len));
            self.cache
                .free(allocation, if sequence.is_invalid { sequence.resumed } else { usize::MAX });
            self.max_running = self.cache.config.max_running;
        }
        for sequence in
            done.into_iter().chain(self.waiting.extract_if(.., |it| it.reply.has_ended()))
        {
            self.drafters.iter_mut().for_each(|drafter| drafter.forget(&sequence));
        }
    }

    /// Moves one page to disk, if it has been idle for long enough.
    fn save_to_disk(&mut self) -> Result<(), DeviceError> {
        let now = self.now();
        let has_time = !self.is_busy() || now >= self.next_busy_save;
        if has_time && self.cache.next_save().is_some_and(|due| due <= now) {
            self.cache.save_to_disk()?;
            self.next_busy_save = now + (self.now() - now) * SAVE_SHARE;
        }
        Ok(())
    }

    fn now(&self) -> Instant {
        (self.cache.clock)()
    }
}

fn find(sequences: &mut [Sequence], id: u64) -> &mut Sequence {
    sequences.iter_mut().find(|it| it.id == id).expect("a sequence runs until its steps end")
}

/// Gives its index.
fn insert(sequences: &mut Vec<Sequence>, sequence: Sequence) -> usize {
    let index = sequences.partition_point(|other| other.id < sequence.id);
    sequences.insert(index, sequence);
    index
}
