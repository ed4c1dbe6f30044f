//! A real server over a scripted model, which says what it is told to.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use hone_chat::{Chat, Event, Failure, Job, Settings, scripted};
use hone_server::{Config, ModelInfo, Models, Sink};

pub const MODEL: &str = "scripted";

/// What the model does with one prompt.
#[derive(Clone, Debug, Default)]
pub struct Script {
    /// In the syntax of [`scripted::TEMPLATE`], whose prompt has opened the reasoning.
    pub text: String,
    pub cached_tokens: usize,
    /// After this many events, the reply goes wrong.
    pub fault: Option<(usize, Fault)>,
}

#[derive(Clone, Debug)]
pub enum Fault {
    Fails(Failure),
    /// No last event comes, as when the model's process has died.
    Crashes,
    /// Nothing comes for this long, unless the job is cancelled.
    Stalls(Duration),
}

pub struct Scripted {
    chat: Arc<Chat>,
    window: usize,
    script: Box<dyn Fn(&str) -> Script + Send + Sync>,
    jobs: Mutex<Vec<Job>>,
    cancelled: Arc<(Mutex<usize>, Condvar)>,
}

impl Script {
    pub fn saying(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

impl Scripted {
    /// `script` gets each prompt's text. A token is one byte, or a control token.
    pub fn new(
        window: usize,
        script: impl Fn(&str) -> Script + Send + Sync + 'static,
    ) -> Arc<Self> {
        let chat =
            scripted::chat(scripted::TEMPLATE, &scripted::CONTROLS, &[], &Settings::default());
        Self::with_chat(chat, window, script)
    }

    /// The same, with another template or other settings.
    pub fn with_chat(
        chat: Chat,
        window: usize,
        script: impl Fn(&str) -> Script + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (jobs, cancelled) = Default::default();
        Arc::new(Self { chat: chat.into(), window, script: Box::new(script), jobs, cancelled })
    }

    /// Serves on a free loopback port for the rest of the process, and returns the URL.
    pub fn serve(self: &Arc<Self>, config: Config) -> String {
        let listener = hone_server::bind("127.0.0.1", 0, &config).expect("a free port");
        let url = format!("http://{}", listener.local_addr().expect("a bound port"));
        let models = self.clone();
        std::thread::spawn(move || hone_server::serve_forever(listener, models, config));
        url
    }

    /// Every job so far, with its prompt's text.
    pub fn jobs(&self) -> Vec<(Job, String)> {
        let jobs = self.jobs.lock().expect("no panic");
        jobs.iter().map(|job| (job.clone(), self.chat.tokenizer().decode(&job.prompt))).collect()
    }

    /// Waits until this many stalled jobs have been cancelled, and says whether they were.
    pub fn sees_cancelled(&self, count: usize) -> bool {
        let (cancelled, changed) = &*self.cancelled;
        let (patience, cancelled) = (Duration::from_secs(60), cancelled.lock().expect("no panic"));
        let waited = changed.wait_timeout_while(cancelled, patience, |seen| *seen < count);
        !waited.expect("no panic").1.timed_out()
    }
}

impl Models for Scripted {
    fn list(&self) -> Vec<ModelInfo> {
        vec![ModelInfo {
            id: MODEL.into(),
            aliases: vec!["gpt-*".into()],
            window: self.window,
            sees_images: self.chat.sees_images(),
        }]
    }

    fn chat(&self, _: &str) -> Result<Arc<Chat>, Failure> {
        Ok(self.chat.clone())
    }

    fn start(&self, _: &str, job: Job, mut sink: Sink) -> Result<Box<dyn Send>, Failure> {
        let script = (self.script)(&self.chat.tokenizer().decode(&job.prompt));
        self.jobs.lock().expect("no panic").push(job.clone());
        let (handle, dropped) = mpsc::channel::<()>();
        let (chat, cancelled, mut sent) = (self.chat.clone(), self.cancelled.clone(), 0);
        let mut pass = move |event| {
            match script.fault.clone().filter(|&(after, _)| after == sent) {
                Some((_, Fault::Fails(failure))) => {
                    sink(Event::Failed(failure));
                    return false;
                }
                Some((_, Fault::Crashes)) => return false,
                Some((_, Fault::Stalls(time)))
                    if dropped.recv_timeout(time) == Err(RecvTimeoutError::Disconnected) =>
                {
                    *cancelled.0.lock().expect("no panic") += 1;
                    cancelled.1.notify_all();
                    return false;
                }
                _ => {}
            }
            sent += 1;
            sink(event);
            true
        };
        std::thread::spawn(move || {
            scripted::run(&chat, job, &script.text, script.cached_tokens, &mut pass)
        });
        Ok(Box::new(handle))
    }

    /// The last job, so that a test in another process can see what its request asked of the model.
    fn metrics(&self) -> String {
        serde_json::json!(self.jobs.lock().expect("no panic").last()).to_string()
    }

    fn ps(&self) -> serde_json::Value {
        serde_json::json!([])
    }

    fn stop(&self, _: &str) -> Result<(), Failure> {
        Ok(())
    }
}
