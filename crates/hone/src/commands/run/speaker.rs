//! Who answers: a running server, or this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hone_chat::{Chat, Conversation, Failure, Input, Message, Options, Request};
use hone_client::LocalServer;
use hone_devices::nvrtc;
use hone_engine::Engine;
use hone_loader::{Plan, SpeedRecorder, Vision, context_window};
use hone_messages::{Error, Result, Slowdown, note};
use hone_settings::{Config, LoadSettings};
use hone_store::{Model, model_files};
use serde_json::json;

use super::answer::Answer;
use super::chat_completions::{read_chunk, request_body};

pub struct Speaker {
    source: Source,
    /// All but its messages goes with every turn.
    pub conversation: Conversation,
    pub options: Options,
    pub shows_speed: bool,
}

enum Source {
    /// The model is loaded when it is first needed, so a prompt that is refused is refused quickly.
    Own { plan: Box<Plan>, chat: Arc<Chat>, running: Option<Box<Running>> },
    Server {
        server: LocalServer,
        id: String,
        /// They are known once the model has answered.
        has_shown_slowdowns: bool,
    },
}

struct Running {
    engine: Engine,
    recorder: Arc<SpeedRecorder>,
    vision: Vision,
}

impl Speaker {
    pub fn new(model: &Model, flags: &LoadSettings, config: &Config) -> Result<Self> {
        let (conversation, options, shows_speed) = Default::default();
        Ok(Self { source: Source::new(model, flags, config)?, conversation, options, shows_speed })
    }

    pub fn load(&mut self) -> Result<()> {
        match &mut self.source {
            Source::Own { plan, running, .. } => started(plan, running).map(drop),
            Source::Server { .. } => Ok(()),
        }
    }

    /// Prints the answer as it comes, and gives it as a turn.
    pub fn answer(&mut self, messages: &[Message], interrupted: &AtomicBool) -> Result<Message> {
        let conversation =
            Conversation { messages: messages.to_vec(), ..self.conversation.clone() };
        let (mut answer, options) = (Answer::default(), self.options.clone());
        let goes_on = || !interrupted.load(Ordering::Relaxed);
        let result = match &mut self.source {
            Source::Own { plan, chat, running } => {
                let request = Request { input: Input::Conversation(conversation), options };
                let job =
                    chat.prepare(request, plan.budget.window).map_err(|it| refusal(it, plan))?;
                let Running { engine, recorder, vision } = started(plan, running)?;
                let (request, mut reader) = vision.begin(chat, job);
                let events = engine.generate(request)?.inspect(|event| recorder.observe(event));
                answer.print(events.take_while(|_| goes_on()).flat_map(|it| reader.read(it)))
            }
            Source::Server { server, id, .. } => {
                let body = request_body(id, &conversation, &options);
                let lines = server.post("/v1/chat/completions", &body)?;
                answer.print(lines.take_while(|_| goes_on()).flat_map(read_chunk))
            }
        };
        if answer.is_cut_off_before(self.options.max_tokens) {
            note!("warning: the answer is cut off, since the window is full");
        }
        if self.shows_speed {
            answer.print_speed();
        }
        if let Source::Server { server, id, has_shown_slowdowns } = &mut self.source
            && !std::mem::replace(has_shown_slowdowns, true)
        {
            server.slowdowns(id).iter().for_each(Slowdown::print);
        }
        result.map(|()| answer.into())
    }
}

impl Source {
    /// A running server that offers these very files answers, unless flags ask for another load.
    fn new(model: &Model, flags: &LoadSettings, config: &Config) -> Result<Self> {
        let entry = json!({"id": model.id, "stamp": model_files::stamp(&model.path)});
        let offers_it = |server: &LocalServer| {
            server
                .ps()
                .is_ok_and(|ps| ps["offered"].as_array().is_some_and(|all| all.contains(&entry)))
        };
        let is_plain = *flags == LoadSettings { tune: flags.tune, ..LoadSettings::default() };
        if is_plain && let Some(server) = LocalServer::find(None).into_iter().find(offers_it) {
            return Ok(Self::Server { server, id: model.id.clone(), has_shown_slowdowns: false });
        }
        let settings = config.resolve(Some(&model.id), flags);
        nvrtc::offer(&settings);
        let plan = Box::new(Plan::new(model, settings)?);
        let chat = Arc::new(Chat::open(&model.path, &config.chat_settings(model))?);
        Ok(Self::Own { plan, chat, running: None })
    }
}

fn refusal(failure: Failure, plan: &Plan) -> Error {
    let Failure::TooLong { tokens, window } = failure else { return failure.into() };
    // No setting helps a prompt that the model itself cannot hold.
    let window = if tokens < plan.longest_window { window } else { plan.longest_window };
    let advice = context_window::advice(window, plan.wanted_window, plan.longest_window);
    Error::new(failure).hint(format!("shorten the prompt, or {advice}"))
}

fn started<'a>(plan: &mut Plan, running: &'a mut Option<Box<Running>>) -> Result<&'a Running> {
    Ok(match running {
        Some(running) => running,
        None => {
            let loaded = plan.load()?;
            let recorder = Arc::new(SpeedRecorder::new(plan));
            let stopped = Arc::clone(&recorder);
            let engine =
                plan.start_reloadable(loaded, plan.engine_config(), move |_| stopped.stop());
            running.insert(Box::new(Running { engine, recorder, vision: plan.vision(drop) }))
        }
    })
}
