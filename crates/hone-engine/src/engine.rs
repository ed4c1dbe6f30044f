//! The handle through which other threads use the engine's own.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use hone_graph::{Device, DeviceError};

use crate::output_state::{SharedState, Sink};
use crate::scheduler::Scheduler;
use crate::{Config, Event, Failure, Refusal, Reloader, Request, Stats};

/// Runs requests on a thread that sleeps when there are none. Dropping it fails those that are
/// left, and waits until the context is saved.
pub struct Engine {
    commands: Sender<Command>,
    thread: Mutex<Option<JoinHandle<()>>>,
    config: Config,
    unfinished: Arc<AtomicUsize>,
    stats: Arc<Mutex<Stats>>,
}

enum Command {
    Run { request: Box<Request>, sink: Sink, shared_state: Arc<SharedState>, arrival: Instant },
    FillCache { tokens: Vec<u32>, page: Vec<u8>, _done: Sender<()> },
    SetMemory(usize),
    Stop,
}

/// Cancels its request when dropped.
#[must_use = "dropping the handle cancels its request"]
pub struct RequestHandle(Arc<SharedState>);

/// A request's events, as a blocking iterator. Dropping it cancels the request.
pub struct Generation {
    events: Receiver<Event>,
    handle: RequestHandle,
}

impl Engine {
    pub fn start(device: Box<dyn Device>, config: Config) -> Self {
        Self::spawn(device, config, None)
    }

    /// The same for a GPU, whose memory it gives up when other programs need it.
    pub fn start_reloadable(
        device: Box<dyn Device>,
        config: Config,
        reloader: Box<dyn Reloader>,
    ) -> Self {
        Self::spawn(device, config, Some(reloader))
    }

    fn spawn(
        device: Box<dyn Device>,
        mut config: Config,
        reloader: Option<Box<dyn Reloader>>,
    ) -> Self {
        config.window = config.fitting_window();
        config.limit_running(device.max_rows());
        let (commands, inbox) = mpsc::channel();
        let stats = Arc::new(Mutex::new(Stats::default()));
        let (settings, published) = (config.clone(), Arc::clone(&stats));
        let thread = thread::spawn(move || {
            let mut scheduler = Scheduler::new(device, settings, Arc::new(Instant::now));
            reloader.into_iter().for_each(|reloader| scheduler.watch_memory(reloader));
            run(scheduler, &inbox, &published);
        });
        Self {
            commands,
            thread: Mutex::new(Some(thread)),
            config,
            unfinished: Arc::default(),
            stats,
        }
    }

    /// The most tokens in a prompt and its reply together.
    pub fn window(&self) -> usize {
        self.config.window
    }

    pub fn vocabulary(&self) -> usize {
        self.config.vocabulary
    }

    pub fn stats(&self) -> Stats {
        *self.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// False once the device has failed.
    pub fn is_running(&self) -> bool {
        let thread = self.thread.try_lock();
        thread.map_or(true, |thread| thread.as_ref().is_some_and(|it| !it.is_finished()))
    }

    /// Queues a request. `sink` runs on the engine's thread, so it must not block.
    pub fn submit(
        &self,
        request: Request,
        sink: impl FnMut(Event) + Send + 'static,
    ) -> Result<RequestHandle, Refusal> {
        request.check(self.config.vocabulary, self.config.window)?;
        let ahead = self.unfinished.fetch_add(1, Ordering::Relaxed);
        let mut caller = Caller { sink, unfinished: Arc::clone(&self.unfinished), is_owed: false };
        if ahead >= self.config.max_running + self.config.max_waiting {
            return Err(Refusal::QueueFull);
        }
        if !self.is_running() {
            return Err(Refusal::Stopped);
        }
        caller.is_owed = true;
        let handle = RequestHandle(Arc::default());
        // If the engine stops just now, the command is dropped, and the caller is told.
        let _ = self.commands.send(Command::Run {
            request: Box::new(request),
            sink: Box::new(move |event| caller.tell(event)),
            shared_state: Arc::clone(&handle.0),
            arrival: Instant::now(),
        });
        Ok(handle)
    }

    pub fn generate(&self, request: Request) -> Result<Generation, Refusal> {
        let (sender, events) = mpsc::channel();
        let handle = self.submit(request, move |event| drop(sender.send(event)))?;
        Ok(Generation { events, handle })
    }

    /// Caches `tokens` without computing them, by copying `page` into each new page. Replies that
    /// build on them are nonsense: this is for timing steps at a depth that is slow to reach.
    pub fn fill_cache(&self, tokens: Vec<u32>, page: Vec<u8>) {
        let (_done, done) = mpsc::channel();
        let _ = self.commands.send(Command::FillCache { tokens, page, _done });
        let _ = done.recv();
    }

    /// Changes [`Config::memory`], though never to less than the window needs.
    pub fn set_memory(&self, bytes: usize) {
        let least = self.config.memory_for(self.config.window);
        let _ = self.commands.send(Command::SetMemory(bytes.max(least)));
    }

    /// Does what dropping does, for an engine that others still refer to.
    pub fn stop(&self) {
        let _ = self.commands.send(Command::Stop);
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(thread) = thread.filter(|it| it.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Until the engine is stopped, or its device fails for good.
fn run(mut scheduler: Scheduler, inbox: &Receiver<Command>, stats: &Mutex<Stats>) {
    loop {
        let outcome = match work(&mut scheduler, inbox, stats) {
            Ok(Exit::Stop) => return drop(scheduler.shut_down()),
            Ok(Exit::Reload) => scheduler.save_for_reload(),
            Err(error) => Err(error),
        };
        match outcome {
            Err(_) if scheduler.is_model_changed() => {
                return scheduler.fail_all(&Failure::ModelChanged);
            }
            Err(error) if !scheduler.recovers_from(&error) => {
                return scheduler.fail_all(&Failure::Device(error.to_string()));
            }
            _ => {}
        }
        let Some(reloaded) = scheduler.reload() else { return };
        scheduler = reloaded;
    }
}

enum Exit {
    Stop,
    Reload,
}

fn work(
    scheduler: &mut Scheduler,
    inbox: &Receiver<Command>,
    stats: &Mutex<Stats>,
) -> Result<Exit, DeviceError> {
    while !scheduler.is_reload_due() {
        let first = match scheduler.idle_time() {
            Some(time) => inbox.recv_timeout(time),
            None => inbox.recv().map_err(RecvTimeoutError::from),
        };
        for command in first.into_iter().chain(inbox.try_iter()) {
            match command {
                Command::Run { request, sink, shared_state, arrival } => {
                    scheduler.add(*request, sink, shared_state, arrival);
                }
                Command::FillCache { tokens, page, _done } => {
                    scheduler.cache.fill(&tokens, &page)?
                }
                Command::SetMemory(bytes) => scheduler.cache.set_memory(bytes)?,
                Command::Stop => return Ok(Exit::Stop),
            }
        }
        scheduler.tick()?;
        *stats.lock().unwrap_or_else(PoisonError::into_inner) = scheduler.stats();
    }
    Ok(Exit::Reload)
}

/// Counts a request as unfinished, and gives it a last event whatever stops the engine.
struct Caller<S: FnMut(Event)> {
    sink: S,
    unfinished: Arc<AtomicUsize>,
    is_owed: bool,
}

impl<S: FnMut(Event)> Caller<S> {
    fn tell(&mut self, event: Event) {
        self.is_owed = !matches!(event, Event::Finished(_) | Event::Failed(_));
        (self.sink)(event);
    }
}

impl<S: FnMut(Event)> Drop for Caller<S> {
    fn drop(&mut self) {
        self.unfinished.fetch_sub(1, Ordering::Relaxed);
        if self.is_owed {
            self.tell(Event::Failed(Failure::Stopped));
        }
    }
}

impl RequestHandle {
    /// The request stops within a step, and still gets its last event.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Ordering::Relaxed);
    }

    /// How many tokens of the prompt and the reply the last step has left behind it.
    pub fn computed(&self) -> usize {
        self.0.computed.load(Ordering::Relaxed)
    }
}

impl Drop for RequestHandle {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl Generation {
    pub fn cancel(&self) {
        self.handle.cancel();
    }
}

impl Iterator for Generation {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.events.recv().ok()
    }
}
