//! A model's own process: jobs come in, and events go out.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, panic, process, thread};

use hone_chat::{Chat, OutputProcessor};
use hone_devices::{cpu_probe, executable};
use hone_embed::Purpose;
use hone_engine::{CacheHit, DiskConfig, Engine, Event, Failure, RequestHandle};
use hone_loader::{Plan, Reload, SpeedRecorder};
use hone_messages::{Error, Result};
use hone_placement::Backend;
use hone_store::{Model, model_files, saved_context};
use parking_lot::Mutex;

use crate::cache_miss::Lookup;
use crate::protocol::{FromWorker, JobId, MessageReader, ToWorker, send};
use crate::{ModelConfig, encoder_worker, glibc_malloc};

const DISK_CACHE_BYTES: usize = 16 << 30;
const IDLE_SAVE_SECONDS: u32 = 60;

#[derive(Default)]
struct Shared {
    engine: OnceLock<Engine>,
    /// A job is here from its arrival, and has a ticket once the engine has it.
    jobs: Mutex<HashMap<JobId, Option<RequestHandle>>>,
}

enum Outgoing {
    FromWorker(FromWorker),
    Open(JobId, Box<OutputProcessor>, Lookup),
    Event(JobId, Event),
    /// Ends the process, once all before it is written.
    Exit,
}

/// Reads orders on this thread, which never waits for the model, so polls are always answered.
pub fn run_worker() -> Result<()> {
    // The server ends this process, once replies have finished and context is saved.
    hone_process::ignore_stop_signals()?;
    glibc_malloc::return_large_blocks();
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        process::exit(1);
    }));
    let mut inbox = MessageReader::new(io::stdin());
    let (setup, window, purpose): (ModelConfig, usize, Purpose) =
        inbox.next().ok_or_else(|| Error::new("only `hone serve` starts this"))?;
    if purpose != Purpose::Chat {
        encoder_worker::run(&setup, inbox);
    }
    let shared = &Shared::default();
    let ((out, outgoing), (forward, orders)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|scope| {
        scope.spawn(|| write(shared, outgoing));
        scope.spawn(|| match serve_orders(&setup, window, shared, orders, &out) {
            Ok(()) => drop(out.send(Outgoing::Exit)),
            Err(error) => {
                drop(out.send(Outgoing::FromWorker(FromWorker::Failed(error.to_string()))))
            }
        });
        loop {
            match inbox.next() {
                Some(ToWorker::Poll) => {
                    let _ = out.send(Outgoing::FromWorker(FromWorker::Computed(shared.computed())));
                    let stats = shared.engine.get().map(Engine::stats).unwrap_or_default();
                    let _ = out.send(Outgoing::FromWorker(FromWorker::Stats(stats)));
                }
                Some(ToWorker::Cancel(id)) => shared.cancel(id),
                Some(ToWorker::Quit) if shared.engine.get().is_none() => process::exit(0),
                Some(order) => {
                    if let ToWorker::Run(id, _) = order {
                        shared.jobs.lock().insert(id, None);
                    }
                    let _ = forward.send(order);
                }
                None => process::exit(0),
            }
        }
    })
}

fn serve_orders(
    setup: &ModelConfig,
    told_window: usize,
    shared: &Shared,
    orders: Receiver<ToWorker>,
    out: &Sender<Outgoing>,
) -> Result<()> {
    let model = setup.model();
    let mut plan = Plan::keeping_window(&model, setup.load.clone(), told_window)?;
    let chat = Arc::new(Chat::open(&model.path, &setup.chat)?);
    let loaded = plan.load_watched(&mut |progress| {
        let _ = out.send(Outgoing::FromWorker(FromWorker::Tuning(progress.into())));
    })?;
    // A first load settles the cache format.
    let disk = disk(setup, &model, &plan);
    let first_ready = ready(&plan, &loaded.description);
    let (recorder, budget) =
        (Arc::new(SpeedRecorder::new(&plan)), Arc::new(Mutex::new(plan.budget)));
    let observe = {
        let (out, recorder, budget) = (out.clone(), Arc::clone(&recorder), Arc::clone(&budget));
        move |reload: Reload| {
            recorder.stop();
            let _ = out.send(Outgoing::FromWorker(match reload {
                Reload::Begun => FromWorker::Reloading,
                Reload::Ended { plan, description } => {
                    *budget.lock() = plan.budget;
                    ready(plan, description)
                }
            }));
        }
    };
    // The server limits the queue.
    let config = hone_engine::Config { disk, max_waiting: usize::MAX / 2, ..plan.engine_config() };
    let engine = shared.engine.get_or_init(|| plan.start_reloadable(loaded, config, observe));
    glibc_malloc::return_free_pages();
    let _ = out.send(Outgoing::FromWorker(first_ready));
    let slowed = out.clone();
    let vision =
        plan.vision(move |it| drop(slowed.send(Outgoing::FromWorker(FromWorker::Slowed(it)))));
    for order in orders {
        match order {
            ToWorker::Run(id, job) if shared.jobs.lock().contains_key(&id) => {
                let (turns, events) = (job.turns.clone(), out.clone());
                let (request, reader) = vision.begin(&chat, *job);
                let scores_prompt = request.prompt_logprobs;
                let lookup = Lookup { reuse: CacheHit::default(), turns, scores_prompt };
                let _ = out.send(Outgoing::Open(id, Box::new(reader), lookup));
                let recorder = Arc::clone(&recorder);
                let sink = move |event| {
                    recorder.observe(&event);
                    drop(events.send(Outgoing::Event(id, event)));
                };
                match engine.submit(request, sink) {
                    Ok(ticket) => {
                        shared.jobs.lock().entry(id).and_modify(|it| *it = Some(ticket));
                    }
                    Err(refusal) => {
                        let failed = hone_chat::Event::Failed(refusal.into());
                        let _ = out.send(Outgoing::FromWorker(FromWorker::Event(id, failed)));
                        let _ = out.send(Outgoing::Event(id, Event::Failed(Failure::Stopped)));
                    }
                }
            }
            ToWorker::MemoryShare(share) => engine.set_memory(budget.lock().context_bytes(share)),
            ToWorker::Quit => break,
            _ => {}
        }
    }
    engine.stop();
    Ok(())
}

fn ready(plan: &Plan, device: &str) -> FromWorker {
    let memory_limit = plan.is_short_of_memory().then_some(plan.budget.limit);
    FromWorker::Ready { device: device.into(), memory_limit, slowdowns: plan.slowdowns() }
}

fn disk(setup: &ModelConfig, model: &Model, plan: &Plan) -> Option<DiskConfig> {
    let max_bytes = setup.served.disk_cache.map_or(DISK_CACHE_BYTES, |size| size.0) as u64;
    let weights = setup.saves_context().then(|| model_files::hash(&setup.path, &setup.stamp))??;
    // The program's own bytes stand for every kernel and graph, so no change to one is missed.
    let program = executable::path().ok()?;
    let program = model_files::hash(&program, &model_files::stamp(&program))?;
    let devices = plan.layout.active_shares().map(|it| match it.device.backend {
        Backend::Cpu => format!("{:?} {:?}", cpu_probe::level(), setup.load.cpu_level),
        backend => format!("{backend} of {} bytes", it.device.total),
    });
    let devices = Vec::from_iter(devices).join(", ");
    // A block that drafts has a cache of its own in each page.
    let caches = plan.graph.caches().count();
    let weights = format!("{weights}{} with YaRN {:?}", plan.drafter_hash()?, plan.yarn_factor);
    Some(DiskConfig {
        folder: saved_context::folder(),
        model: saved_context::name(model),
        identity: format!("{weights} {} in {caches} caches by {program} on {devices}", plan.format),
        max_bytes,
        save_after: Duration::from_secs(setup.served.idle_save.unwrap_or(IDLE_SAVE_SECONDS).into()),
    })
}

/// Turns tokens into text here, to keep that work and the pipe away from the engine's thread.
fn write(shared: &Shared, outgoing: Receiver<Outgoing>) {
    let mut readers = HashMap::new();
    let report = |report: FromWorker| {
        if send(&mut io::stdout(), &report).is_err() || matches!(report, FromWorker::Failed(_)) {
            process::exit(1);
        }
    };
    for message in outgoing {
        match message {
            Outgoing::FromWorker(it) => report(it),
            Outgoing::Exit => process::exit(0),
            Outgoing::Open(id, reader, lookup) => drop(readers.insert(id, (reader, lookup))),
            Outgoing::Event(
                _,
                Event::Failed(failure @ (Failure::Device(_) | Failure::ModelChanged)),
            ) => {
                report(FromWorker::Failed(failure.to_string()));
            }
            Outgoing::Event(id, event) => {
                let Some((reader, lookup)) = readers.get_mut(&id) else { continue };
                if let Event::Started(reuse) = event {
                    let turns = std::mem::take(&mut lookup.turns);
                    report(FromWorker::Lookup(id, Lookup { reuse, turns, ..*lookup }));
                }
                let is_last = matches!(event, Event::Finished(_) | Event::Failed(_));
                let events = reader.read(event);
                if is_last || events.iter().any(hone_chat::Event::is_last) {
                    readers.remove(&id);
                    let ticket = shared.jobs.lock().remove(&id).flatten();
                    report(FromWorker::Computed(Vec::from_iter(
                        ticket.map(|it| (id, it.computed())),
                    )));
                }
                events.into_iter().for_each(|event| report(FromWorker::Event(id, event)));
            }
        }
    }
}

impl Shared {
    /// A job that the engine has stays until its last event, which tells how far it came.
    fn cancel(&self, id: JobId) {
        let mut jobs = self.jobs.lock();
        match jobs.get(&id) {
            Some(Some(ticket)) => ticket.cancel(),
            _ => drop(jobs.remove(&id)),
        }
    }

    fn computed(&self) -> Vec<(JobId, usize)> {
        let jobs = self.jobs.lock();
        jobs.iter().filter_map(|(&id, ticket)| Some((id, ticket.as_ref()?.computed()))).collect()
    }
}
