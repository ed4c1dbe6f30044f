//! The server's models: it takes requests, and hands them to the supervisor.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use hone_chat::{Chat, Event, Failure, Input, Job, Options, Request};
use hone_connect::{ServedModel, codex_catalogue};
use hone_devices::executable;
use hone_embed::{Purpose, Task, TaskBuilder};
use hone_messages::Result;
use hone_server::{LoadedModel, ModelDetails, ModelInfo, Models, Sink, VectorSink};
use serde_json::{Value, json};

use crate::activity_log::{ActivityLog, End};
use crate::protocol::{JobId, ToWorker};
use crate::supervisor::{self, Message, PendingJob, Supervisor};
use crate::worker_handle::{Caller, Worker};
use crate::{ModelConfig, ModelRegistry, ServableModel, WorkerStatus, metrics, model_details};

pub struct Host {
    pub registry: Arc<ModelRegistry>,
    pub activity: ActivityLog,
    messages: Sender<Message>,
    next_job: AtomicU64,
}

/// Cancels its job when dropped.
struct Running(JobId, Sender<Message>, ActivityLog);

impl Host {
    pub fn start(registry: ModelRegistry) -> Result<Self> {
        let (registry, (messages, inbox)) = (Arc::new(registry), mpsc::channel());
        executable::path()?;
        let supervisor = Supervisor::new(Arc::clone(&registry), messages.clone());
        let activity = supervisor.activity.clone();
        thread::spawn(move || supervisor.run(&inbox));
        Ok(Self { registry, activity, messages, next_job: AtomicU64::new(0) })
    }

    pub fn loaded(&self) -> Vec<WorkerStatus> {
        self.ask(|it| it.processes.values().map(Worker::status).collect())
    }

    fn offer(&self, id: &str) -> Result<Arc<ServableModel>> {
        self.registry.offer(&self.registry.setup(id)?)
    }

    fn next_job(&self) -> JobId {
        self.next_job.fetch_add(1, Ordering::Relaxed)
    }

    fn submit(&self, job: PendingJob) -> Running {
        let id = job.id;
        let _ = self.messages.send(Message::Start(job));
        Running(id, self.messages.clone(), self.activity.clone())
    }

    /// Unloads a model, or all, and waits until the context is saved.
    pub fn unload(&self, id: Option<&str>) {
        let (done, wait) = mpsc::channel();
        let _ = self.messages.send(Message::Stop(id.map(str::to_owned), done));
        let _ = wait.recv();
    }

    fn ask<T: Default + Send + 'static>(
        &self,
        question: impl FnOnce(&Supervisor) -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = mpsc::channel();
        let _ =
            self.messages.send(Message::Ask(Box::new(move |it| drop(reply.send(question(it))))));
        answer.recv().unwrap_or_default()
    }
}

impl Models for Host {
    fn list(&self) -> Vec<ModelInfo> {
        self.list_for(Purpose::Chat)
    }

    /// A model that cannot be served is listed for chat, with no window. A request is told why.
    fn list_for(&self, purpose: Purpose) -> Vec<ModelInfo> {
        let describe = |setup: ModelConfig| {
            let offer = self.registry.offer(&setup);
            let (own, window) =
                offer.map_or((Purpose::Chat, 0), |it| (it.purpose, it.budget.window));
            let sees_images = setup.chat.images.is_some();
            let aliases = setup.served.aliases.unwrap_or_default();
            (own == purpose).then_some(ModelInfo { window, sees_images, aliases, id: setup.id })
        };
        self.registry.setups().into_iter().filter_map(describe).collect()
    }

    fn chat(&self, id: &str) -> Result<Arc<Chat>, Failure> {
        let setup = self.registry.setup(id)?;
        self.registry.offer(&setup)?;
        let _ = self.messages.send(Message::Chatted);
        Ok(self.registry.chat(&setup)?)
    }

    fn max_requests(&self, id: &str) -> usize {
        let most = self.registry.setup(id).ok().and_then(|setup| setup.served.max_requests);
        most.map_or(supervisor::MAX_REQUESTS, usize::from)
    }

    fn start(&self, model: &str, job: Job, sink: Sink) -> Result<Box<dyn Send>, Failure> {
        let offer = self.offer(model).inspect_err(|it| self.note_refusal(model, &it.message))?;
        let id = self.next_job();
        let sink = self.activity.follow(id, model, &job.prompt, sink);
        let caller =
            Caller { sink, vectors: None, arrival: Some(Instant::now()), only_loads: false };
        let order = ToWorker::Run(id, job.into());
        Ok(Box::new(self.submit(PendingJob { id, offer, order, caller })))
    }

    fn task_builder(&self, id: &str) -> Result<Arc<TaskBuilder>, Failure> {
        let offer = self.offer(id)?;
        let _ = self.messages.send(Message::Chatted);
        Ok(self.registry.task_builder(&offer)?)
    }

    /// Tasks stay out of the activity log, where an indexer's would crowd out the agents' requests.
    fn encode(&self, model: &str, task: Task, sink: VectorSink) -> Result<Box<dyn Send>, Failure> {
        let (offer, id, vectors) = (self.offer(model)?, self.next_job(), Some(Arc::clone(&sink)));
        let sink = Box::new(move |event| {
            if let Event::Failed(failure) = event {
                sink(Err(failure));
            }
        });
        let caller = Caller { sink, vectors, arrival: None, only_loads: false };
        let order = ToWorker::Encode(id, task);
        Ok(Box::new(self.submit(PendingJob { id, offer, order, caller })))
    }

    fn note_refusal(&self, model: &str, cause: &str) {
        self.activity.refuse(self.next_job(), model, cause);
    }

    fn outage(&self) -> Option<String> {
        executable::path().err().map(|error| error.to_string())
    }

    fn codex_catalogue(&self, models: &[ModelInfo]) -> Value {
        codex_catalogue(Vec::from_iter(models.iter().map(as_served)).iter())
    }

    fn metrics(&self) -> String {
        let ids: Vec<String> = self.registry.setups().into_iter().map(|setup| setup.id).collect();
        self.ask(move |supervisor| metrics::render(supervisor, &ids))
    }

    fn ps(&self) -> Value {
        let loaded: Value = self.ask(|it| it.processes.values().map(Worker::describe).collect());
        let offered =
            self.registry.setups().into_iter().map(|it| json!({"id": it.id, "stamp": it.stamp}));
        json!({"models": loaded, "offered": Vec::from_iter(offered)})
    }

    fn loaded_models(&self) -> Vec<LoadedModel> {
        let staying = |process: &&Worker| !process.is_quitting;
        self.ask(move |it| it.processes.values().filter(staying).map(Worker::as_loaded).collect())
    }

    fn details(&self, id: &str) -> ModelDetails {
        let Ok(setup) = self.registry.setup(id) else { return ModelDetails::default() };
        let offer = self.registry.offer(&setup);
        offer.map_or_else(|_| model_details::of_files(&setup), |it| it.details.clone())
    }

    /// The model reads one token.
    fn load(&self, id: &str) -> Result<(), Failure> {
        let (offer, job_id) = (self.offer(id)?, self.next_job());
        let order = if offer.purpose == Purpose::Chat {
            let options = Options { max_tokens: Some(0), ..Options::default() };
            let request = Request { input: Input::Tokens(vec![0]), options };
            ToWorker::Run(job_id, self.chat(id)?.prepare(request, usize::MAX)?.into())
        } else {
            ToWorker::Encode(job_id, Task { sequences: vec![vec![0].into()], dimensions: None })
        };
        let (sender, events) = mpsc::channel();
        let sink = Box::new(move |it| drop(sender.send(it)));
        let caller = Caller { sink, vectors: None, arrival: None, only_loads: true };
        let _running = self.submit(PendingJob { id: job_id, offer, order, caller });
        match events.iter().find(Event::is_last) {
            Some(Event::Failed(failure)) => Err(failure),
            _ => Ok(()),
        }
    }

    fn set_idle_unload(&self, id: &str, time: Duration) {
        let _ = self.messages.send(Message::SetIdleUnload(id.into(), time));
    }

    fn stop(&self, id: &str) -> Result<(), Failure> {
        self.unload(Some(id));
        Ok(())
    }
}

pub fn as_served(model: &ModelInfo) -> ServedModel {
    ServedModel { id: model.id.clone(), window: model.window, sees_images: model.sees_images }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.1.send(Message::Cancel(self.0));
        self.2.end(self.0, End::Cancelled);
    }
}
