//! Which models are loaded, and where each job goes. One thread owns all of it, takes one enum of
//! messages, and never waits for a process.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use hone_chat::{Event, Failure};
use hone_messages::{note, seconds};
use hone_store::saved_context;

use crate::activity_log::ActivityLog;
use crate::counters::Totals;
use crate::protocol::{FromWorker, JobId, ToWorker};
use crate::worker_handle::{Caller, Worker};
use crate::{ModelRegistry, ServableModel};

pub const MAX_REQUESTS: usize = 128;
/// How often a process at work is polled.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// How often free memory is checked while a model is idle.
pub const IDLE_INTERVAL: Duration = Duration::from_secs(10);
/// How long a question waits for fresh figures.
const POLL_WAIT: Duration = Duration::from_millis(200);
/// The wait before a failed model is loaded again. It doubles up to the second.
const BACK_OFF: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(30));
/// A request that would wait longer for that is refused.
const LONGEST_BACK_OFF_WAIT: Duration = Duration::from_secs(5);
/// A process that lived this long has its model's earlier failures forgiven.
const HEALTHY_LIFE: Duration = Duration::from_secs(60);
/// How long a tokenizer is kept for a model that is not loaded.
const CHAT_LIFE: Duration = Duration::from_secs(30);

pub type StateQuery = Box<dyn FnOnce(&Supervisor) + Send>;

pub enum Message {
    Start(PendingJob),
    Cancel(JobId),
    /// `None` once the model's process has ended.
    FromWorker(String, Option<FromWorker>),
    /// A tokenizer was used.
    Chatted,
    Ask(StateQuery),
    /// For a model that is loaded, in place of its setting.
    SetIdleUnload(String, Duration),
    /// Unloads a model, or all of them. The sender is dropped when that is done.
    Stop(Option<String>, Sender<()>),
}

/// A job that waits for its model to have room.
pub struct PendingJob {
    pub id: JobId,
    pub offer: Arc<ServableModel>,
    /// What starts it.
    pub order: ToWorker,
    pub caller: Caller,
}

struct Backoff {
    wait: Duration,
    until: Instant,
    cause: String,
}

pub struct Supervisor {
    registry: Arc<ModelRegistry>,
    messages: Sender<Message>,
    pub processes: BTreeMap<String, Worker>,
    pub pending: Vec<PendingJob>,
    pub totals: BTreeMap<String, Totals>,
    pub activity: ActivityLog,
    backoffs: HashMap<String, Backoff>,
    questions: Vec<(Instant, StateQuery)>,
    stops: Vec<(Option<String>, Sender<()>)>,
    next_watch: Instant,
    next_memory_check: Instant,
    chats_expire: Option<Instant>,
}

impl Supervisor {
    pub fn new(registry: Arc<ModelRegistry>, messages: Sender<Message>) -> Self {
        Self {
            registry,
            messages,
            processes: BTreeMap::new(),
            pending: Vec::new(),
            totals: BTreeMap::new(),
            activity: ActivityLog::default(),
            backoffs: HashMap::new(),
            questions: Vec::new(),
            stops: Vec::new(),
            next_watch: Instant::now(),
            next_memory_check: Instant::now(),
            chats_expire: None,
        }
    }

    pub fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let message = match self.next_wake() {
                Some(at) => {
                    messages.recv_timeout(at.saturating_duration_since(Instant::now())).ok()
                }
                None => messages.recv().ok(),
            };
            message.into_iter().for_each(|message| self.take(message));
            self.place_jobs();
            self.run_timers();
        }
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Start(job) => {
                let running: usize = self.processes.values().map(|it| it.jobs.len()).sum();
                let most = job.offer.setup.served.max_requests.map_or(MAX_REQUESTS, usize::from);
                if running + self.pending.len() < most {
                    self.pending.push(job);
                } else {
                    let failure = Failure::Busy(format!("{most} requests are already waiting"));
                    self.fail(&job.offer.setup.id, [job.caller], &failure);
                }
            }
            Message::Cancel(id) => {
                self.pending.retain(|job| job.id != id);
                for (model, process) in &mut self.processes {
                    if process.take_job(id).is_some() {
                        process.order(ToWorker::Cancel(id));
                        self.totals.entry(model.clone()).or_default().cancelled += 1;
                    }
                }
            }
            Message::FromWorker(model, Some(report)) => self.note_report(model, report),
            Message::FromWorker(model, None) => self.note_end(&model),
            Message::Chatted => self.chats_expire = Some(Instant::now() + CHAT_LIFE),
            Message::Ask(question) => {
                self.processes.values_mut().for_each(Worker::poll);
                self.questions.push((Instant::now() + POLL_WAIT, question));
            }
            Message::SetIdleUnload(model, time) => {
                if let Some(process) = self.processes.get_mut(&model) {
                    process.idle_unload = time;
                }
            }
            Message::Stop(model, done) => {
                let is_meant = |id: &String| model.as_ref().is_none_or(|model| model == id);
                let mut callers: Vec<(String, Caller)> = Vec::new();
                let waiting = self.pending.extract_if(.., |job| is_meant(&job.offer.setup.id));
                callers.extend(waiting.map(|job| (job.offer.setup.id.clone(), job.caller)));
                for (id, process) in self.processes.iter_mut().filter(|it| is_meant(it.0)) {
                    callers.extend(process.jobs.drain().map(|(_, caller)| (id.clone(), caller)));
                    process.quit();
                }
                for (id, caller) in callers.into_iter().filter(|it| !it.1.only_loads) {
                    self.fail(&id, [caller], &Failure::Busy(format!("{id} was stopped")));
                }
                self.stops.push((model, done));
            }
        }
    }

    fn note_report(&mut self, model: String, report: FromWorker) {
        let Some(process) = self.processes.get_mut(&model) else { return };
        let now = Instant::now();
        match report {
            FromWorker::Tuning(tuning) => process.tuning = Some(tuning),
            FromWorker::Lookup(id, lookup) => {
                let load = self.totals.get(&model).map_or(0, |it| it.loads);
                let saves = process.offer.setup.saves_context();
                let miss = self.activity.start(id, load, &lookup, saves);
                let why = miss.map_or(String::new(), |why| format!("; {why}"));
                note!("{model}: {} prompt tokens were cached{why}", lookup.reuse.cached);
            }
            FromWorker::Computed(jobs) => {
                for (id, tokens) in jobs {
                    self.activity.update(id, |it| it.computed = it.computed.max(tokens));
                }
            }
            FromWorker::Slowed(slowdown) if process.slowdowns.contains(&slowdown) => {}
            FromWorker::Slowed(slowdown) => process.slowdowns.push(slowdown),
            FromWorker::Reloading => {
                (process.device, process.tuning) = (None, None);
                (process.started, process.last_progress) = (now, now);
            }
            FromWorker::Ready { device, memory_limit, slowdowns } => {
                (process.memory_limit, process.slowdowns) = (memory_limit, slowdowns);
                let time = seconds(process.started.elapsed().as_secs_f64());
                note!("Loaded {model} on {device} in {time}");
                (process.device, process.last_progress, process.last_used) =
                    (Some(device), now, now);
                // A first load's self-check may have changed the cache format or the devices.
                if let Ok(offer) = self.registry.offer(&process.offer.setup) {
                    process.offer = offer;
                    self.share_memory();
                }
            }
            FromWorker::Event(id, event) => {
                let Some(caller) = process.jobs.get_mut(&id) else { return };
                let is_last = event.is_last();
                self.totals.entry(model).or_default().add(&event, &mut caller.arrival);
                (caller.sink)(event);
                if is_last {
                    process.take_job(id);
                }
            }
            FromWorker::Encoded(id, vectors, summary) => {
                if let Some(sink) = process.jobs.get(&id).and_then(|it| it.vectors.as_ref()) {
                    sink(Ok(vectors));
                }
                self.note_report(model, FromWorker::Event(id, Event::Done(summary)));
            }
            FromWorker::Stats(stats) => {
                if stats.ticks != process.stats.ticks {
                    process.last_progress = now;
                }
                if stats.cannot_save && !process.stats.cannot_save {
                    note!(
                        "warning: {model}'s context cannot be saved, so it stays in memory: see \
                         that {} can be written, and that its disk and --disk-cache have room",
                        saved_context::folder().display()
                    );
                }
                self.totals.entry(model).or_default().add_progress(&process.stats, &stats);
                (process.stats, process.polled) = (stats, None);
                if self.activity.wants_sample() {
                    self.sample_memory();
                }
            }
            FromWorker::Failed(cause) => process.failure = Some(cause),
        }
    }

    fn note_end(&mut self, model: &str) {
        let Some(mut process) = self.processes.remove(model) else { return };
        let earlier = self.backoffs.remove(model);
        if let Some(cause) = process.reap() {
            let earlier = earlier.filter(|_| process.started.elapsed() < HEALTHY_LIFE);
            let wait = earlier.map_or(BACK_OFF.0, |it| (2 * it.wait).min(BACK_OFF.1));
            let cause = format!("{model} failed: {cause}");
            note!("error: {cause}");
            self.fail(model, process.jobs.into_values(), &Failure::Internal(cause.clone()));
            self.backoffs
                .insert(model.into(), Backoff { wait, until: Instant::now() + wait, cause });
        } else {
            note!("Unloaded {model}");
        }
        self.forget_chats();
        self.share_memory();
        self.sample_memory();
    }

    fn sample_memory(&self) {
        let resident: u64 = self.processes.values().map(Worker::resident_bytes).sum();
        let context = self.processes.values().map(|it| it.stats.context_bytes).sum();
        self.activity.add_sample(resident as usize, context);
    }

    /// Gives each waiting job to its model, in order, and makes room for the first that lacks it.
    fn place_jobs(&mut self) {
        // These take no more jobs, and are unloaded when theirs are done.
        let mut draining = HashSet::new();
        let mut lacks_room = false;
        for job in std::mem::take(&mut self.pending) {
            let id = job.offer.setup.id.clone();
            let backoff = self.backoffs.get(&id).filter(|it| it.until > Instant::now());
            if let Some(it) = backoff.filter(|it| it.until > Instant::now() + LONGEST_BACK_OFF_WAIT)
            {
                let failure = Failure::Busy(format!("{}; it will be loaded again soon", it.cause));
                self.fail(&id, [job.caller], &failure);
                continue;
            }
            if !self.processes.contains_key(&id) && backoff.is_none() && !lacks_room {
                let to_evict = self.to_evict(&job.offer);
                lacks_room = !to_evict.is_empty();
                draining.extend(to_evict);
                if !lacks_room && let Err(error) = self.spawn(&job.offer) {
                    let failure =
                        Failure::Internal(format!("cannot start {id}'s process: {error}"));
                    self.fail(&id, [job.caller], &failure);
                    continue;
                }
            }
            match self.processes.get_mut(&id) {
                Some(process) if process.offer.setup != job.offer.setup => {
                    draining.insert(id);
                }
                Some(process) if !process.is_quitting && !draining.contains(&id) => {
                    process.run(job.id, job.order, job.caller);
                    continue;
                }
                _ => {}
            }
            self.pending.push(job);
        }
        let drained = self.processes.iter_mut().filter(|it| draining.contains(it.0));
        drained.filter(|it| it.1.jobs.is_empty()).for_each(|(_, process)| process.quit());
    }

    fn spawn(&mut self, offer: &Arc<ServableModel>) -> std::io::Result<()> {
        let (id, messages) = (offer.setup.id.clone(), self.messages.clone());
        let notify = move |report| drop(messages.send(Message::FromWorker(id.clone(), report)));
        let process = Worker::spawn(Arc::clone(offer), notify)?;
        self.totals.entry(offer.setup.id.clone()).or_default().loads += 1;
        self.processes.insert(offer.setup.id.clone(), process);
        self.share_memory();
        Ok(())
    }

    fn run_timers(&mut self) {
        let now = Instant::now();
        // The server itself was asleep or suspended, which is no process's fault.
        if now > self.next_watch + IDLE_INTERVAL {
            self.processes.values_mut().for_each(Worker::restart_clocks);
        }
        if now >= self.next_watch {
            self.next_watch = now + WATCH_INTERVAL;
            self.processes.values_mut().filter(|it| it.is_busy()).for_each(Worker::watch);
        }
        let due =
            self.processes.values_mut().filter(|it| it.unloads_at().is_some_and(|at| at <= now));
        due.for_each(Worker::quit);
        if now >= self.next_memory_check {
            self.next_memory_check = now + IDLE_INTERVAL;
            self.relieve_memory_pressure();
            // Idle context moves to disk, which shows only in fresh figures.
            self.processes.values_mut().for_each(Worker::poll);
        }
        if self.chats_expire.take_if(|at| *at <= now).is_some() {
            self.forget_chats();
        }
        let is_fresh = self.processes.values().all(|process| process.polled.is_none());
        let ripe: Vec<_> = self.questions.extract_if(.., |it| is_fresh || it.0 <= now).collect();
        ripe.into_iter().for_each(|(_, question)| question(self));
        let is_quitting = |model: &Option<String>| {
            let mut quitting = self.processes.iter().filter(|it| it.1.is_quitting);
            quitting.any(|(id, _)| model.as_ref().is_none_or(|model| model == id))
        };
        self.stops.retain(|(model, _)| is_quitting(model));
    }

    /// `None` if only a message can change anything.
    fn next_wake(&self) -> Option<Instant> {
        let processes = self.processes.values().flat_map(|process| match process.is_busy() {
            true => [Some(self.next_watch), None],
            false => [Some(self.next_memory_check), process.unloads_at()],
        });
        let back_offs =
            self.pending.iter().filter_map(|job| self.backoffs.get(&job.offer.setup.id));
        let back_offs = back_offs.map(|it| it.until.max(self.next_watch));
        let questions = self.questions.iter().map(|question| question.0);
        processes.flatten().chain(back_offs).chain(questions).chain(self.chats_expire).min()
    }

    fn forget_chats(&self) {
        let is_wanted = |id: &str| self.pending.iter().any(|job| job.offer.setup.id == id);
        self.registry.retain_tokenizers(|id| self.processes.contains_key(id) || is_wanted(id));
    }

    fn fail(&mut self, model: &str, callers: impl IntoIterator<Item = Caller>, failure: &Failure) {
        for mut caller in callers {
            self.totals.entry(model.into()).or_default().failed += 1;
            (caller.sink)(Event::Failed(failure.clone()));
        }
    }
}
