//! The real server, chat layer and engine over a small hybrid model, whose tokens are scripted.

use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use hone_chat::{Chat, Failure, Job, Settings};
use hone_cpu::{Cpu, Options};
use hone_engine::{Engine, Event, Grammar};
use hone_graph::CacheFormat;
use hone_image::Image;
use hone_server::{ModelInfo, Models, Sink};
use hone_store::Model;

use crate::session::has_tools;

/// Has Qwen3.5's syntax, and like it drops reasoning before the last user message.
const TEMPLATE: &str = include_str!("../../../hone-chat/src/scripted.jinja");

#[derive(Clone, Copy)]
pub enum Template {
    /// Each message of the user's rewrites the turn before it, whatever the agent sends.
    DropsReasoning,
    /// Has Qwen3.6's switch against that.
    KeepsReasoning,
}

impl Template {
    fn source(self) -> String {
        let recent = "loop.index0 > last.user";
        match self {
            Self::DropsReasoning => TEMPLATE.into(),
            Self::KeepsReasoning => {
                TEMPLATE.replace(recent, &format!("(preserve_thinking or {recent})"))
            }
        }
    }
}

/// From a prompt's text to the reply.
pub type Script = Box<dyn Fn(&str) -> String + Send + Sync>;

#[derive(Clone)]
pub struct Exchange {
    pub prompt: String,
    pub tokens: Arc<[u32]>,
    pub images: Vec<Image>,
    pub cached: usize,
    pub is_finished: bool,
}

pub struct Server {
    pub info: ModelInfo,
    chat: Arc<Chat>,
    engine: Engine,
    script: Script,
    exchanges: Arc<Mutex<Vec<Exchange>>>,
    too_long: Mutex<Option<String>>,
}

impl Server {
    /// On hone's usual port, with the tokenizer of `file`.
    pub fn start(file: &Path, template: Template, window: usize, script: Script) -> Arc<Self> {
        let source = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&source, template.source()).unwrap();
        let images = Model { id: String::new(), path: file.into() }.image_layout().unwrap();
        let settings =
            Settings { template: Some(source.path().into()), images, ..Settings::default() };
        let chat = Arc::new(Chat::open(file, &settings).unwrap());
        let graph = hone_testkit::conformance::tiny_hybrid(chat.tokenizer().vocabulary_size());
        let (cache, id) = (CacheFormat::K8V4, file.file_stem().unwrap().to_str().unwrap().into());
        let config = hone_engine::Config {
            speculation: false,
            ..hone_engine::Config::new(&graph, cache, window)
        };
        let cpu = Cpu::load(graph, Options { cache, threads: Some(1), level: None }).unwrap();
        let (info, engine) = (
            ModelInfo { id, aliases: Vec::new(), window, sees_images: chat.sees_images() },
            Engine::start(Box::new(cpu), config),
        );
        let (exchanges, too_long) = Default::default();
        let server = Arc::new(Self { info, chat, engine, script, exchanges, too_long });

        let (listener, models) = (TcpListener::bind("127.0.0.1:10100").unwrap(), server.clone());
        let config = hone_server::Config {
            anthropic_upstream: format!("http://{}", crate::provider::ADDRESS),
            ..Default::default()
        };
        std::thread::spawn(move || hone_server::serve_forever(listener, models, config));
        server
    }

    /// For the next turn whose prompt has this text.
    pub fn refuse_as_too_long(&self, text: Option<String>) {
        *self.too_long.lock().unwrap() = text;
    }

    pub fn exchanges(&self) -> Vec<Exchange> {
        self.exchanges.lock().unwrap().clone()
    }
}

impl Models for Server {
    fn list(&self) -> Vec<ModelInfo> {
        vec![self.info.clone()]
    }

    fn chat(&self, _: &str) -> Result<Arc<Chat>, Failure> {
        Ok(self.chat.clone())
    }

    fn start(&self, _: &str, job: Job, mut sink: Sink) -> Result<Box<dyn Send>, Failure> {
        let (tokenizer, tokens) = (self.chat.tokenizer(), job.prompt.as_slice().into());
        let prompt = tokenizer.decode(&job.prompt);
        let is_refused = |text: &mut String| has_tools(&prompt) && prompt.contains(&**text);
        if self.too_long.lock().unwrap().take_if(is_refused).is_some() {
            let window = self.info.window;
            return Err(Failure::TooLong { tokens: window + 1000, window });
        }
        let mut reply = tokenizer.encode(&(self.script)(&prompt));
        reply.extend(tokenizer.encode("<|im_end|>"));
        let images = job.images.iter().map(|it| it.image.clone()).collect();
        let (mut request, mut reader) = self.chat.begin(job);
        request.grammar =
            Some(Box::new(Scripted { reply, said: 0, grammar: request.grammar.take() }));

        let (exchanges, mut log) = (self.exchanges.clone(), self.exchanges.lock().unwrap());
        let number = log.len();
        log.push(Exchange { prompt, tokens, images, cached: 0, is_finished: false });
        drop(log);
        let ticket = self.engine.submit(request, move |event| {
            match &event {
                Event::Started(reuse) => exchanges.lock().unwrap()[number].cached = reuse.cached,
                Event::Finished(summary) => {
                    exchanges.lock().unwrap()[number].is_finished =
                        summary.finish != hone_engine::Finish::Cancelled;
                }
                _ => {}
            }
            reader.read(event).into_iter().for_each(&mut sink);
        });
        Ok(Box::new(ticket?))
    }

    fn codex_catalogue(&self, models: &[ModelInfo]) -> serde_json::Value {
        let served = |it: &ModelInfo| hone_connect::ServedModel {
            id: it.id.clone(),
            window: it.window,
            sees_images: it.sees_images,
        };
        hone_connect::codex_catalogue(Vec::from_iter(models.iter().map(served)).iter())
    }

    fn metrics(&self) -> String {
        String::new()
    }

    fn ps(&self) -> serde_json::Value {
        serde_json::Value::Null
    }

    fn stop(&self, _: &str) -> Result<(), Failure> {
        Ok(())
    }
}

/// Allows only the reply's next token, and fails if the request's own grammar forbids that.
struct Scripted {
    reply: Vec<u32>,
    said: usize,
    grammar: Option<Box<dyn Grammar>>,
}

impl Grammar for Scripted {
    fn mask(&mut self) -> Result<Option<Arc<[u32]>>, String> {
        let token = self.reply[self.said.min(self.reply.len() - 1)];
        let (word, bit) = (token as usize / 32, 1 << (token % 32));
        let allowed = self.grammar.as_mut().map_or(Ok(None), |grammar| grammar.mask())?;
        if allowed.is_some_and(|mask| mask.get(word).is_none_or(|it| it & bit == 0)) {
            return Err(format!("token {} of the script is not allowed", self.said));
        }
        Ok(Some([vec![0; word], vec![bit]].concat().into()))
    }

    fn advance(&mut self, token: u32) -> Result<(), String> {
        self.said += 1;
        self.grammar.as_mut().map_or(Ok(()), |grammar| grammar.advance(token))
    }

    fn roll_back(&mut self, tokens: usize) {
        self.said -= tokens;
        self.grammar.iter_mut().for_each(|grammar| grammar.roll_back(tokens));
    }
}
