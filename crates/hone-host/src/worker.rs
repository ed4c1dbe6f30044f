//! A model's own process: jobs come in, and events go out.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{io, panic, process, thread};

use hone_catalog::{Backend, Model};
use hone_chat::{Chat, Reader};
use hone_engine::{CacheHit, DiskConfig, Engine, Event, Failure, RequestHandle};
use hone_tune::Progress;

use super::allocator;
use super::miss::Lookup;
use super::protocol::{Inbox, JobId, Order, Report, Setup, Tuning, send};
use crate::error::{Error, Result};
use crate::load::{Plan, content, saved};
use crate::machine::processor;
use crate::machine::speeds::Recorder;
use crate::program;

const DISK_CACHE_BYTES: usize = 16 << 30;
const REST_SECONDS: u32 = 60;

#[derive(Default)]
struct Shared {
    engine: OnceLock<Engine>,
    /// A job is here from its arrival, and has a ticket once the engine has it.
    jobs: Mutex<HashMap<JobId, Option<RequestHandle>>>,
}

enum Outgoing {
    Report(Report),
    Open(JobId, Box<Reader>, Lookup),
    Event(JobId, Event),
    /// Ends the process, once all before it is written.
    Exit,
}

/// Reads orders on this thread, which never waits for the model, so polls are always answered.
pub fn run() -> Result<()> {
    allocator::return_large_blocks();
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        process::exit(1);
    }));
    let mut inbox = Inbox::new(io::stdin());
    let setup: Setup = inbox.next().ok_or_else(|| Error::new("only `hone serve` starts this"))?;
    let shared = &Shared::default();
    let ((out, outgoing), (forward, orders)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|scope| {
        scope.spawn(|| write(shared, outgoing));
        scope.spawn(|| match obey(&setup, shared, orders, &out) {
            Ok(()) => drop(out.send(Outgoing::Exit)),
            Err(error) => drop(out.send(Outgoing::Report(Report::Failed(error.to_string())))),
        });
        loop {
            match inbox.next() {
                Some(Order::Poll) => {
                    let _ = out.send(Outgoing::Report(Report::Computed(shared.computed())));
                    let stats = shared.engine.get().map(Engine::stats).unwrap_or_default();
                    let _ = out.send(Outgoing::Report(Report::Stats(stats)));
                }
                Some(Order::Cancel(id)) => shared.cancel(id),
                Some(Order::Quit) if shared.engine.get().is_none() => process::exit(0),
                Some(order) => {
                    if let Order::Run(id, _) = order {
                        shared.jobs().insert(id, None);
                    }
                    let _ = forward.send(order);
                }
                None => process::exit(0),
            }
        }
    })
}

fn obey(
    setup: &Setup,
    shared: &Shared,
    orders: Receiver<Order>,
    out: &Sender<Outgoing>,
) -> Result<()> {
    let model = Model { id: setup.id.clone(), path: setup.path.clone() };
    let mut plan = Plan::new(&model, setup.load.clone())?;
    plan.keep_window();
    let chat = Arc::new(Chat::open(&model.path, &setup.chat)?);
    let loaded = plan.load_watched(&mut |&Progress { done, total, left }| {
        let tuning = Tuning { done, total, seconds_left: left.as_secs() + 1 };
        let _ = out.send(Outgoing::Report(Report::Tuning(tuning)));
    })?;
    // A first load settles the cache format.
    let disk = disk(setup, &model, &plan);
    let memory_limit = plan.is_short_of_memory().then_some(plan.budget.limit);
    let ready = Report::Ready { device: loaded.description.clone(), memory_limit };
    // The server limits the queue.
    let config = hone_engine::Config { disk, max_waiting: usize::MAX / 2, ..plan.engine_config() };
    let engine = shared.engine.get_or_init(|| plan.start(loaded, config));
    allocator::return_free_pages();
    let _ = out.send(Outgoing::Report(ready));
    let recorder = Arc::new(Recorder::new(&plan));
    for order in orders {
        match order {
            Order::Run(id, job) if shared.jobs().contains_key(&id) => {
                let (turns, events) = (job.turns.clone(), out.clone());
                let (request, reader) = chat.begin(*job);
                let scores_prompt = request.prompt_logprobs;
                let lookup = Lookup { reuse: CacheHit::default(), turns, scores_prompt };
                let _ = out.send(Outgoing::Open(id, Box::new(reader), lookup));
                let recorder = Arc::clone(&recorder);
                let sink = move |event| {
                    recorder.observe(&event);
                    drop(events.send(Outgoing::Event(id, event)));
                };
                match engine.submit(request, sink) {
                    Ok(ticket) => drop(shared.jobs().entry(id).and_modify(|it| *it = Some(ticket))),
                    Err(refusal) => {
                        let failed = hone_chat::Event::Failed(refusal.into());
                        let _ = out.send(Outgoing::Report(Report::Event(id, failed)));
                        let _ = out.send(Outgoing::Event(id, Event::Failed(Failure::Stopped)));
                    }
                }
            }
            Order::Share(share) => engine.set_memory(plan.budget.context_bytes(share)),
            Order::Quit => break,
            _ => {}
        }
    }
    engine.stop();
    Ok(())
}

fn disk(setup: &Setup, model: &Model, plan: &Plan) -> Option<DiskConfig> {
    let max_bytes = setup.served.disk_cache.map_or(DISK_CACHE_BYTES, |size| size.0) as u64;
    let weights = setup.saves_context().then(|| content::hash(&setup.path, &setup.stamp))??;
    // The program's own bytes stand for every kernel and graph, so no change to one is missed.
    let program = program::path().ok()?;
    let program = content::hash(&program, &content::stamp(&program))?;
    let devices = plan.layout.working_shares().map(|it| match it.room.backend {
        Backend::Cpu => format!("{:?} {:?}", processor::level(), setup.load.cpu_level),
        backend => format!("{backend} of {} bytes", it.room.total),
    });
    let devices = Vec::from_iter(devices).join(", ");
    // A block that drafts has a cache of its own in each page.
    let caches = plan.graph.caches().count();
    Some(DiskConfig {
        folder: saved::folder(),
        model: saved::name(model),
        identity: format!("{weights} {} in {caches} caches by {program} on {devices}", plan.format),
        max_bytes,
        save_after: Duration::from_secs(setup.served.idle_save.unwrap_or(REST_SECONDS).into()),
    })
}

/// Turns tokens into text here, to keep that work and the pipe away from the engine's thread.
fn write(shared: &Shared, outgoing: Receiver<Outgoing>) {
    let mut readers = HashMap::new();
    let report = |report: Report| {
        if send(&mut io::stdout(), &report).is_err() || matches!(report, Report::Failed(_)) {
            process::exit(1);
        }
    };
    for message in outgoing {
        match message {
            Outgoing::Report(it) => report(it),
            Outgoing::Exit => process::exit(0),
            Outgoing::Open(id, reader, lookup) => drop(readers.insert(id, (reader, lookup))),
            Outgoing::Event(
                _,
                Event::Failed(failure @ (Failure::Device(_) | Failure::ModelChanged)),
            ) => {
                report(Report::Failed(failure.to_string()));
            }
            Outgoing::Event(id, event) => {
                let Some((reader, lookup)) = readers.get_mut(&id) else { continue };
                if let Event::Started(reuse) = event {
                    let turns = std::mem::take(&mut lookup.turns);
                    report(Report::Lookup(id, Lookup { reuse, turns, ..*lookup }));
                }
                let is_last = matches!(event, Event::Finished(_) | Event::Failed(_));
                let events = reader.read(event);
                if is_last || events.iter().any(hone_chat::Event::is_last) {
                    readers.remove(&id);
                    let ticket = shared.jobs().remove(&id).flatten();
                    report(Report::Computed(Vec::from_iter(ticket.map(|it| (id, it.computed())))));
                }
                events.into_iter().for_each(|event| report(Report::Event(id, event)));
            }
        }
    }
}

impl Shared {
    /// A job that the engine has stays until its last event, which tells how far it came.
    fn cancel(&self, id: JobId) {
        let mut jobs = self.jobs();
        match jobs.get(&id) {
            Some(Some(ticket)) => ticket.cancel(),
            _ => drop(jobs.remove(&id)),
        }
    }

    fn computed(&self) -> Vec<(JobId, usize)> {
        let jobs = self.jobs();
        jobs.iter().filter_map(|(&id, ticket)| Some((id, ticket.as_ref()?.computed()))).collect()
    }

    fn jobs(&self) -> MutexGuard<'_, HashMap<JobId, Option<RequestHandle>>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
