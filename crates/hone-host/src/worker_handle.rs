//! The server's view of one model's process.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use hone_devices::executable;
use hone_embed::Purpose;
use hone_engine::Stats;
use hone_messages::{Slowdown, write_to_stderr};
use hone_placement::{Backend, DeviceShare};
use hone_server::{LoadedModel, Sink, VectorSink};
use serde_json::{Value, json};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::ServableModel;
use crate::protocol::{FromWorker, JobId, MessageReader, ToWorker, Tuning, send};

const IDLE_UNLOAD_SECONDS: u32 = 600;
const HANG_SECONDS: u32 = 20;
/// An engine may stand still this many times longer than a process may be silent: one step on a
/// slow machine takes long.
const STEP_PATIENCE: u32 = 9;
/// The same for loading and saving.
const LOAD_PATIENCE: u32 = 90;

pub struct Worker {
    pub offer: Arc<ServableModel>,
    child: Child,
    orders: Sender<ToWorker>,
    pub jobs: HashMap<JobId, Caller>,
    /// Known once the model has loaded.
    pub device: Option<String>,
    /// See [`FromWorker::Ready`].
    pub memory_limit: Option<usize>,
    /// Those of its offer, until it has loaded.
    pub slowdowns: Vec<Slowdown>,
    /// How far the tuner has come, while it loads.
    pub tuning: Option<Tuning>,
    pub is_quitting: bool,
    /// Why it ended, or was ended.
    pub failure: Option<String>,
    pub stats: Stats,
    pub started: Instant,
    /// When its last job came or ended.
    pub last_used: Instant,
    /// How long after that it is unloaded. [`Duration::MAX`] for never.
    pub idle_unload: Duration,
    /// When the poll that it has not answered was sent.
    pub polled: Option<Instant>,
    pub last_progress: Instant,
}

pub struct Caller {
    pub sink: Sink,
    /// For the task of an embedding or reranking model.
    pub vectors: Option<VectorSink>,
    /// Taken with the first token.
    pub arrival: Option<Instant>,
    /// It asked only for the model to be loaded, so an unload is no failure of its.
    pub only_loads: bool,
}

/// A process at one moment.
pub struct WorkerStatus {
    pub offer: Arc<ServableModel>,
    pub state: &'static str,
    pub device: Option<String>,
    pub slowdowns: Vec<Slowdown>,
    pub tuning: Option<Tuning>,
    pub resident_bytes: usize,
    pub context_bytes: usize,
    pub unloads_at: Option<Instant>,
}

impl Worker {
    /// `notify` gets its reports, and last of all `None` for its end.
    pub fn spawn(
        offer: Arc<ServableModel>,
        notify: impl Fn(Option<FromWorker>) + Send + 'static,
    ) -> io::Result<Self> {
        let mut command = Command::new(executable::path()?);
        command.arg("model-process").stdin(Stdio::piped()).stdout(Stdio::piped());
        if cfg!(windows) {
            // Detached, it cannot write to the server's console.
            command.stderr(Stdio::piped());
        }
        // Ctrl-C is for the server, which has the process save first.
        let mut child = hone_process::spawn_bound(hone_process::detach(&mut command))?;
        if let Some(stderr) = child.stderr.take() {
            let lines = BufReader::new(stderr).split(b'\n').map_while(Result::ok);
            let pass_on = |line: Vec<u8>| write_to_stderr(&(String::from_utf8_lossy(&line) + "\n"));
            thread::spawn(move || lines.for_each(pass_on));
        }
        let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("two pipes");
        let (orders, outbox) = mpsc::channel::<ToWorker>();
        let setup = (offer.setup.clone(), offer.budget.window, offer.purpose);
        thread::spawn(move || {
            send(&mut stdin, &setup)?;
            outbox.iter().try_for_each(|order| send(&mut stdin, &order))
        });
        thread::spawn(move || {
            let mut inbox = MessageReader::new(stdout);
            while let Some(report) = inbox.next() {
                notify(Some(report));
            }
            notify(None);
        });
        let idle_unload = match offer.setup.served.idle_unload.unwrap_or(IDLE_UNLOAD_SECONDS) {
            0 => Duration::MAX,
            seconds => Duration::from_secs(seconds.into()),
        };
        let now = Instant::now();
        Ok(Self {
            slowdowns: offer.slowdowns.clone(),
            offer,
            child,
            orders,
            jobs: HashMap::new(),
            device: None,
            memory_limit: None,
            tuning: None,
            is_quitting: false,
            failure: None,
            stats: Stats::default(),
            started: now,
            last_used: now,
            idle_unload,
            polled: None,
            last_progress: now,
        })
    }

    pub fn order(&self, order: ToWorker) {
        let _ = self.orders.send(order);
    }

    pub fn run(&mut self, id: JobId, order: ToWorker, caller: Caller) {
        self.last_used = Instant::now();
        if self.jobs.is_empty() {
            self.last_progress = self.last_used;
        }
        self.jobs.insert(id, caller);
        self.order(order);
    }

    pub fn take_job(&mut self, id: JobId) -> Option<Caller> {
        self.jobs.remove(&id).inspect(|_| self.last_used = Instant::now())
    }

    pub fn quit(&mut self) {
        if !std::mem::replace(&mut self.is_quitting, true) {
            self.last_progress = Instant::now();
            self.order(ToWorker::Quit);
        }
    }

    pub fn poll(&mut self) {
        if self.polled.is_none() {
            self.polled = Some(Instant::now());
            self.order(ToWorker::Poll);
        }
    }

    /// Whether something is expected of it.
    pub fn is_busy(&self) -> bool {
        !self.jobs.is_empty() || self.is_quitting || self.device.is_none()
    }

    /// When it is to be unloaded, if nothing comes until then.
    pub fn unloads_at(&self) -> Option<Instant> {
        self.last_used.checked_add(self.idle_unload).filter(|_| !self.is_busy())
    }

    pub fn restart_clocks(&mut self) {
        self.last_progress = Instant::now();
        self.polled = self.polled.and(Some(self.last_progress));
    }

    /// Kills it if it has been silent, or its engine has stood still, for too long.
    pub fn watch(&mut self) {
        let seconds = self.offer.setup.served.hang_timeout.map_or(HANG_SECONDS, u32::from);
        let limit = Duration::from_secs(seconds.into());
        let is_serving = self.device.is_some() && !self.is_quitting;
        let patience = if is_serving { STEP_PATIENCE } else { LOAD_PATIENCE };
        let is_silent = self.polled.is_some_and(|polled| polled.elapsed() > limit);
        if is_silent || self.last_progress.elapsed() > limit * patience {
            self.failure.get_or_insert_with(|| "its process hung, and was killed".into());
            let _ = self.child.kill();
        }
        self.poll();
    }

    /// Once its pipe has closed: why it ended, unless it was told to.
    pub fn reap(&mut self) -> Option<String> {
        let _ = self.child.kill();
        let status = self.child.wait().map_or_else(|error| error.to_string(), |it| it.to_string());
        self.failure.take().or((!self.is_quitting).then(|| format!("its process ended ({status})")))
    }

    pub fn state(&self) -> &'static str {
        match () {
            () if self.is_quitting => "unloading",
            () if self.device.is_none() => "loading",
            () if self.jobs.is_empty() => "idle",
            () => "busy",
        }
    }

    pub fn resident_bytes(&self) -> u64 {
        let (mut system, pid) = (System::new(), Pid::from_u32(self.child.id()));
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        system.process(pid).map_or(0, sysinfo::Process::memory)
    }

    pub fn status(&self) -> WorkerStatus {
        WorkerStatus {
            offer: Arc::clone(&self.offer),
            state: self.state(),
            device: self.device.clone(),
            slowdowns: self.slowdowns.clone(),
            tuning: self.tuning.filter(|_| self.device.is_none()),
            resident_bytes: self.resident_bytes() as usize,
            context_bytes: self.stats.context_bytes,
            unloads_at: self.unloads_at(),
        }
    }

    pub fn as_loaded(&self) -> LoadedModel {
        let ServableModel { setup, layout, budget, .. } = &*self.offer;
        let is_gpu = |share: &DeviceShare| share.device.backend != Backend::Cpu;
        let context_bytes = self.stats.context_bytes;
        let gpu_bytes: usize =
            layout.active_shares().filter(|it| is_gpu(it)).map(|it| it.fixed_bytes).sum();
        let all_bytes: usize = layout.active_shares().map(|it| it.fixed_bytes).sum();
        let idle = if self.is_busy() { Duration::ZERO } else { self.last_used.elapsed() };
        LoadedModel {
            id: setup.id.clone(),
            window: budget.window,
            memory_bytes: all_bytes + context_bytes,
            gpu_bytes: gpu_bytes + if gpu_bytes > 0 { context_bytes } else { 0 },
            unloads_in: (self.idle_unload < Duration::MAX)
                .then(|| self.idle_unload.saturating_sub(idle)),
        }
    }

    pub fn describe(&self) -> Value {
        let unloads_in = self.unloads_at().map(|at| at.saturating_duration_since(Instant::now()));
        json!({
            "id": self.offer.setup.id,
            "purpose": self.offer.purpose,
            "state": self.state(),
            "pid": self.child.id(),
            "device": self.device,
            "slowdowns": self.slowdowns,
            "kv": (self.offer.purpose == Purpose::Chat).then(|| self.offer.format.to_string()),
            "context_length": self.offer.budget.window,
            "requests": self.jobs.len(),
            "memory_bytes": self.resident_bytes(),
            "context_bytes": self.stats.context_bytes,
            "unloads_in_seconds": unloads_in.map(|time| time.as_secs()),
        })
    }
}
