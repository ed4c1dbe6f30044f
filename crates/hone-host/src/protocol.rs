//! What the server and a model's process tell each other: lines of JSON, over the pipes of the
//! process's stdin and stdout.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use hone_chat::{Event, Job, Summary};
use hone_embed::Task;
use hone_engine::Stats;
use hone_messages::Slowdown;
use hone_settings::{LoadSettings, ServingSettings};
use hone_store::Model;
use hone_tune::Progress;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cache_miss::Lookup;

pub type JobId = u64;

/// The first line that a process reads, with the window that clients are told and the model's
/// purpose. One with another setup cannot stand in for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelConfig {
    pub id: String,
    pub path: PathBuf,
    /// Changes when the model's files do.
    pub stamp: String,
    pub encoder_stamp: Option<String>,
    /// Changes with what Ollama adds to its files.
    pub modelfile: String,
    pub load: LoadSettings,
    pub served: ServingSettings,
    pub chat: hone_chat::Settings,
}

impl ModelConfig {
    pub fn model(&self) -> Model {
        Model { id: self.id.clone(), path: self.path.clone() }
    }

    pub fn saves_context(&self) -> bool {
        self.served.disk_cache.is_none_or(|size| size.0 > 0)
    }
}

/// When the pipe closes instead, the server is gone, and the process ends at once.
#[derive(Serialize, Deserialize)]
pub enum ToWorker {
    Run(JobId, Box<Job>),
    Encode(JobId, Task),
    Cancel(JobId),
    /// The model's share of the memory limit.
    MemoryShare(usize),
    /// Asks for [`FromWorker::Stats`], which also shows that the process is alive.
    Poll,
    /// Saves the context and ends.
    Quit,
}

#[derive(Serialize, Deserialize)]
pub enum FromWorker {
    Tuning(Tuning),
    /// The model has loaded, on the device described.
    Ready {
        device: String,
        /// What it may use, where other programs have left it less than was planned.
        memory_limit: Option<usize>,
        slowdowns: Vec<Slowdown>,
    },
    /// One more cause, found after the load.
    Slowed(Slowdown),
    /// It loads again with less on the GPU, and keeps its jobs. `Ready` follows.
    Reloading,
    Event(JobId, Event),
    /// A task's results, in place of its last event.
    Encoded(JobId, Vec<Vec<f32>>, Summary),
    /// It comes before the job's first event.
    Lookup(JobId, Lookup),
    /// How many tokens each job has behind it. It comes before `Stats`, and when a job ends.
    Computed(Vec<(JobId, usize)>),
    Stats(Stats),
    /// Why the process is about to end.
    Failed(String),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tuning {
    /// Kernels.
    pub done: usize,
    pub total: usize,
    pub seconds_left: u64,
}

impl From<&Progress> for Tuning {
    fn from(&Progress { done, total, left }: &Progress) -> Self {
        Self { done, total, seconds_left: left.as_secs() + 1 }
    }
}

pub fn send(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    pipe.write_all(&line).and_then(|()| pipe.flush())
}

pub struct MessageReader<R>(BufReader<R>);

impl<R: Read> MessageReader<R> {
    pub fn new(pipe: R) -> Self {
        Self(BufReader::new(pipe))
    }

    /// `None` once the pipe has closed. Other lines, such as a driver may print, are passed over.
    pub fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut lines = (&mut self.0).split(b'\n').map_while(Result::ok);
        lines.find_map(|line| serde_json::from_slice(&line).ok())
    }
}
