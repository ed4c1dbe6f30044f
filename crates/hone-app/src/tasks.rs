//! Work that outlasts a call, and goes on when the page is closed: fetching a model, then loading
//! it, which tunes it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use hone_devices::nvrtc;
use hone_host::Host;
use hone_messages::{Error, Result};
use hone_server::Models;
use hone_settings::store;
use hone_store::{Progress, UnfinishedDownload};
use parking_lot::Mutex;

/// The name of the one task that fetches no model.
pub const NVRTC_TASK: &str = "NVIDIA's kernel compiler";

/// How long Add waits to learn whether a name is right.
const NAME_PATIENCE: Duration = Duration::from_secs(15);
const NAME_POLL: Duration = Duration::from_millis(25);

/// By the name that was asked for. A task that succeeds is gone, and one that is paused is left to
/// the store, which knows of it after a restart too.
#[derive(Clone, Default)]
pub struct Tasks(Arc<Mutex<BTreeMap<String, Task>>>);

#[derive(Clone)]
pub enum Task {
    Fetching {
        progress: Progress,
        started: Instant,
        pause: Arc<AtomicBool>,
    },
    Paused(Progress),
    /// A command is fetching it.
    Foreign(Progress),
    /// The model with this id.
    Loading(String),
    Failed(Error),
}

impl Tasks {
    /// This server's own, and the store's unfinished downloads.
    pub fn all(&self) -> BTreeMap<String, Task> {
        let mut all = self.own();
        for UnfinishedDownload { name, progress, is_running, .. } in unfinished() {
            let task = if is_running { Task::Foreign(progress) } else { Task::Paused(progress) };
            all.entry(name).or_insert(task);
        }
        all
    }

    pub fn own(&self) -> BTreeMap<String, Task> {
        self.0.lock().clone()
    }

    /// Fetches what `name` stands for, unless it is stored, and then loads it.
    pub fn start(&self, host: &Arc<Host>, name: &str) {
        let (progress, mut all) = (fetched_of(name).unwrap_or_default(), self.0.lock());
        if let Some(Task::Fetching { .. } | Task::Loading(_)) = all.get(name) {
            return;
        }
        let pause = Arc::<AtomicBool>::default();
        let task = match host.registry.setup(name) {
            Ok(offered) => Task::Loading(offered.id),
            Err(_) => Task::Fetching { progress, started: Instant::now(), pause: pause.clone() },
        };
        all.insert(name.into(), task.clone());
        let (tasks, host, name) = (self.clone(), Arc::clone(host), name.to_owned());
        thread::spawn(move || {
            let load = |id: String| Ok(host.load(&id)?);
            let outcome = match task {
                Task::Loading(id) => load(id),
                _ if name == NVRTC_TASK => nvrtc::fetch(pause.clone(), &mut tasks.reporter(&name))
                    .map(|()| host.registry.forget_plans()),
                _ => tasks.fetch(&name, pause.clone()).and_then(load),
            };
            let (is_on_disk, mut all) = (fetched_of(&name).is_some(), tasks.0.lock());
            let left = match (outcome, all.remove(&name)) {
                (Ok(()), _) => return,
                (_, Some(Task::Fetching { progress, .. })) if pause.load(Ordering::Relaxed) => {
                    if is_on_disk {
                        return;
                    }
                    Task::Paused(progress)
                }
                (Err(error), _) => Task::Failed(error),
            };
            all.insert(name, left);
        });
    }

    /// Waits until a task has found its model. One that fails before that is forgotten.
    pub fn wait_until_found(&self, name: &str) -> Result<()> {
        let deadline = Instant::now() + NAME_PATIENCE;
        while Instant::now() < deadline {
            let mut all = self.0.lock();
            match all.get(name).cloned() {
                Some(Task::Fetching { progress, .. })
                    if progress.total == 0 && progress.waiting_seconds.is_none() =>
                {
                    drop(all)
                }
                Some(Task::Failed(error)) => {
                    all.remove(name);
                    return Err(error);
                }
                _ => break,
            }
            thread::sleep(NAME_POLL);
        }
        Ok(())
    }

    pub fn pause(&self, name: &str) {
        if let Some(Task::Fetching { pause, .. }) = self.0.lock().get(name) {
            pause.store(true, Ordering::Relaxed);
        }
    }

    /// Forgets a task that does not run, and deletes what a paused one has fetched.
    pub fn dismiss(&self, name: &str) -> Result<()> {
        let mut all = self.0.lock();
        match all.get(name) {
            Some(Task::Paused(_)) | None => drop(store().discard(name)?),
            Some(Task::Failed(_)) => {}
            _ => return Ok(()),
        }
        all.remove(name);
        Ok(())
    }

    fn reporter(&self, name: &str) -> impl FnMut(Progress) {
        move |now| {
            if let Some(Task::Fetching { progress, .. }) = self.0.lock().get_mut(name) {
                *progress = now;
            }
        }
    }

    fn fetch(&self, name: &str, pause: Arc<AtomicBool>) -> Result<String> {
        let model = store().cancelled_by(pause).fetch(name, &mut self.reporter(name))?;
        model.check()?;
        store().add(&model)?;
        hone_client::add_to_pickers(|_, _| None);
        self.0.lock().insert(name.into(), Task::Loading(model.id.clone()));
        Ok(model.id)
    }
}

fn unfinished() -> Vec<UnfinishedDownload> {
    store().unfinished().unwrap_or_default()
}

fn fetched_of(name: &str) -> Option<Progress> {
    unfinished().into_iter().find(|it| it.name == name).map(|it| it.progress)
}

pub fn share(progress: &Progress) -> Option<f64> {
    (progress.total > 0).then(|| progress.done as f64 / progress.total as f64)
}
