//! What the server needs of whoever loads and runs its models.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hone_chat::{Chat, Event, Failure, Job};
use hone_embed::{Outcome, Purpose, Task, TaskBuilder};

/// The models that a server offers. Every method may block.
pub trait Models: Send + Sync {
    /// The chat models.
    fn list(&self) -> Vec<ModelInfo>;

    fn list_for(&self, purpose: Purpose) -> Vec<ModelInfo> {
        if purpose == Purpose::Chat { self.list() } else { Vec::new() }
    }

    /// Loads no weights.
    fn chat(&self, id: &str) -> Result<Arc<Chat>, Failure>;

    /// How many jobs may run or wait at once. Each choice of a request is a job.
    fn max_requests(&self, _id: &str) -> usize {
        usize::MAX
    }

    /// Runs `job`, and loads the model first if need be. Dropping the result cancels the job.
    fn start(&self, id: &str, job: Job, sink: Sink) -> Result<Box<dyn Send>, Failure>;

    /// For an embedding or reranking model. Loads no weights.
    fn task_builder(&self, id: &str) -> Result<Arc<TaskBuilder>, Failure> {
        Err(Failure::Invalid(format!("{id} only writes text")))
    }

    /// As [`Self::start`], for such a model.
    fn encode(&self, id: &str, _task: Task, _sink: VectorSink) -> Result<Box<dyn Send>, Failure> {
        Err(Failure::Invalid(format!("{id} only writes text")))
    }

    /// The entries that Codex expects for these models under `models` of `/v1/models`.
    fn codex_catalogue(&self, _models: &[ModelInfo]) -> serde_json::Value {
        serde_json::json!([])
    }

    /// In Prometheus's text format.
    fn metrics(&self) -> String;

    /// The loaded models, for `hone ps`.
    fn ps(&self) -> serde_json::Value;

    /// The same, for clients.
    fn loaded_models(&self) -> Vec<LoadedModel> {
        Vec::new()
    }

    /// Loads no weights.
    fn details(&self, _id: &str) -> ModelDetails {
        ModelDetails::default()
    }

    /// Loads a model, and tunes it if need be. An unload meanwhile ends that, and is no failure.
    fn load(&self, _id: &str) -> Result<(), Failure> {
        Ok(())
    }

    /// Sets how long a loaded model may be idle, until it is next unloaded. [`Duration::MAX`] is
    /// for ever. It never blocks.
    fn set_idle_unload(&self, _id: &str, _time: Duration) {}

    /// Unloads a model.
    fn stop(&self, id: &str) -> Result<(), Failure>;

    /// Hears of a request that never became a job. `model` may be empty. It never blocks.
    fn note_refusal(&self, _model: &str, _cause: &str) {}

    /// Why no model can be loaded any more. It never blocks.
    fn outage(&self) -> Option<String> {
        None
    }
}

/// Takes a reply's events, and never blocks.
pub type Sink = Box<dyn FnMut(Event) + Send>;

/// Takes a task's outcome, and never blocks.
pub type VectorSink = Arc<dyn Fn(Outcome) + Send + Sync>;

#[derive(Clone, Debug, PartialEq)]
pub struct ModelInfo {
    pub id: String,
    /// Further names. One that ends in `*` stands for every name that begins so.
    pub aliases: Vec<String>,
    /// What the model is served with, loaded or not.
    pub window: usize,
    pub sees_images: bool,
}

/// What a model's files say of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelDetails {
    /// Such as `gguf`.
    pub format: &'static str,
    pub file_bytes: usize,
    pub modified: Option<SystemTime>,
    /// Hexadecimal digits that change when the files do.
    pub stamp: String,
    pub architecture: String,
    pub parameters: usize,
    pub layers: usize,
    pub width: usize,
    /// The type that most bytes of its weights have.
    pub tensor_type: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoadedModel {
    pub id: String,
    pub window: usize,
    pub memory_bytes: usize,
    /// Of those.
    pub gpu_bytes: usize,
    /// If no more requests come. `None` for never.
    pub unloads_in: Option<Duration>,
}
