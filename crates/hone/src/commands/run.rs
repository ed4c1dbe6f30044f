//! `hone run`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use clap::Args;
use hone_chat::{
    Chat, Content, Conversation, Event, Failure, Finish, Input, Job, Message, Options, Part,
    Request, Sampling,
};
use hone_client::LocalServer;
use hone_devices::nvrtc;
use hone_engine::Engine;
use hone_files::text;
use hone_image::Image;
use hone_loader::{Plan, SpeedRecorder, Vision, context_window, fetch};
use hone_messages::{Error, Result, Slowdown, note, write_to_stderr};
use hone_settings::{Config, LoadSettings};
use hone_store::{Model, model_files};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde_json::{Value, json};
use signal_hook::consts::SIGINT;

use super::recommend::top_pick;

const INPUT_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Arguments {
    /// A catalogue or stored id, hf:OWNER/REPO[:QUANT], a GGUF file or a safetensors folder
    /// [default: the top pick for this machine]
    model: Option<String>,
    /// What to answer, after any text that is piped in. With neither, a chat begins
    prompt: Option<String>,
    /// A PNG, JPEG, WebP or GIF file to show the model first. It may be given several times
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
    /// The most tokens in an answer
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Zero takes the likeliest tokens [default: the model's own]
    #[arg(long, allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Makes sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The system text
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    #[command(flatten)]
    load: LoadSettings,
}

/// Who answers.
enum Speaker {
    /// The model is loaded when it is first needed, so a prompt that is refused is refused quickly.
    Own { plan: Box<Plan>, chat: Arc<Chat>, running: Option<Running> },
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
    vision: Box<Vision>,
}

/// An answer as it is printed: reasoning on stderr, and the rest on stdout.
#[derive(Default)]
struct Answer {
    reasoning: String,
    text: String,
    is_cut_off: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let config = Config::read()?;
    let Arguments { max_tokens, temperature, seed, .. } = arguments;
    let sampling = Sampling { temperature, seed, ..Sampling::default() };
    let options = Options { max_tokens, sampling, ..Options::default() };
    let name = arguments.model.map_or_else(|| top_pick(&arguments.load, "hone run"), Ok)?;
    let images = read_images(&arguments.images)?;
    let prompt = prompt(arguments.prompt)?;
    let model = fetch(&name)?;
    if !images.is_empty() && model.image_layout().map_err(hone_chat::OpenError::from)?.is_none() {
        return Err(Error::new(format!(
            "{} cannot see images, since it has no image encoder",
            model.id
        ))
        .hint(
            "if it was published with one, `hone pull` it again or put its mmproj file beside it",
        ));
    }
    let mut speaker = Speaker::new(&model, &arguments.load, &config)?;
    let mut messages = Vec::from_iter(arguments.system.map(|it| Message::System(text::clean(&it))));
    match prompt {
        Some(prompt) => {
            messages.push(Message::User(Content::join([images, prompt.into()], "")));
            speaker.answer(&messages, &options, &AtomicBool::new(false)).map(drop)
        }
        None => chat(speaker, messages, images, &options),
    }
}

fn read_images(paths: &[PathBuf]) -> Result<Content> {
    let read = |path: &PathBuf| {
        let image = Image::open(path).and_then(|image| image.check().map(|()| Part::Image(image)));
        image.map_err(|error| Error::new(format!("{}: {error}", path.display())))
    };
    paths.iter().map(read).collect::<Result<_>>().map(Content)
}

/// What is piped in, and then the argument. `None` for a chat.
fn prompt(argument: Option<String>) -> Result<Option<String>> {
    let is_piped = !io::stdin().is_terminal();
    if argument.is_none() && !is_piped {
        return Ok(None);
    }
    let argument = argument.filter(|it| it != "-").map(|it| text::clean(&it));
    let input = (is_piped || argument.is_none()).then(|| read_input(argument.is_some()));
    let input = input.transpose()?;
    let parts = input.iter().chain(&argument).filter(|part| !part.trim().is_empty());
    match Vec::from_iter(parts.map(|part| part.trim_end_matches('\n'))).join("\n\n") {
        prompt if prompt.is_empty() => Err(Error::new("the prompt is empty")
            .hint("give one as an argument or through a pipe, or chat in a terminal")),
        prompt => Ok(Some(prompt)),
    }
}

fn read_input(is_optional: bool) -> Result<String> {
    // A pipe that was only inherited may never close, which would look like a hang.
    let (_reading, done) = mpsc::channel::<()>();
    thread::spawn(move || {
        if is_optional && done.recv_timeout(INPUT_PATIENCE) == Err(RecvTimeoutError::Timeout) {
            note!("Waiting for stdin to end; `< /dev/null` runs without it");
        }
    });
    text::read(io::stdin())
        .map_err(|error| Error::new(format!("stdin: {error}")).hint(error.hint()))
}

/// `images` go with the first line that is answered.
fn chat(
    mut speaker: Speaker,
    mut messages: Vec<Message>,
    mut images: Content,
    options: &Options,
) -> Result<()> {
    if let Speaker::Own { plan, running, .. } = &mut speaker {
        started(plan, running)?;
    }
    let (mut editor, start) = (DefaultEditor::new().map_err(Error::new)?, messages.len());
    // The first Ctrl-C ends the answer, and a second one before that the program.
    let interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, Arc::clone(&interrupted))?;
    signal_hook::flag::register(SIGINT, Arc::clone(&interrupted))?;
    note!("/clear starts over, and /bye or Ctrl-D ends the chat.");
    loop {
        let line = match editor.readline("> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line.map_err(Error::new)?,
        };
        let _ = editor.add_history_entry(&line);
        match line.trim() {
            "" => {}
            "/bye" | "/exit" | "/quit" => return Ok(()),
            "/clear" => messages.truncate(start),
            _ => {
                messages.push(Message::User(Content::join([images.clone(), line.into()], "")));
                interrupted.store(false, Ordering::Relaxed);
                match speaker.answer(&messages, options, &interrupted) {
                    Ok(Answer { reasoning, text, .. }) => {
                        messages.push(Message::Assistant { reasoning, text, calls: Vec::new() });
                        images = Content::default();
                    }
                    Err(error) if !error.is_closed_pipe => {
                        error.print();
                        messages.pop();
                    }
                    Err(error) => return Err(error),
                }
            }
        }
    }
}

impl Speaker {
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

    fn answer(
        &mut self,
        messages: &[Message],
        options: &Options,
        interrupted: &AtomicBool,
    ) -> Result<Answer> {
        let mut answer = Answer::default();
        let goes_on = || !interrupted.load(Ordering::Relaxed);
        let result = match self {
            Self::Own { plan, chat, running } => {
                let conversation =
                    Conversation { messages: messages.to_vec(), ..Conversation::default() };
                let request =
                    Request { input: Input::Conversation(conversation), options: options.clone() };
                let job =
                    chat.prepare(request, plan.budget.window).map_err(|it| refusal(it, plan))?;
                answer.generate(chat, started(plan, running)?, job, goes_on)
            }
            Self::Server { server, id, .. } => {
                let lines =
                    server.post("/v1/chat/completions", &request_body(id, messages, options))?;
                lines.take_while(|_| goes_on()).try_for_each(|line| answer.read_chunk(&line?))
            }
        };
        if !answer.text.ends_with('\n') && (result.is_ok() || !answer.text.is_empty()) {
            writeln!(io::stdout())?;
        }
        if answer.is_cut_off && options.max_tokens.is_none() {
            note!("warning: the answer is cut off, since the window is full");
        }
        if let Self::Server { server, id, has_shown_slowdowns } = self
            && !std::mem::replace(has_shown_slowdowns, true)
        {
            server.slowdowns(id).iter().for_each(Slowdown::print);
        }
        result.map(|()| answer)
    }
}

fn refusal(failure: Failure, plan: &Plan) -> Error {
    let Failure::TooLong { tokens, window } = failure else { return failure.into() };
    // No setting helps a prompt that the model itself cannot hold.
    let window = if tokens < plan.longest_window { window } else { plan.longest_window };
    let advice = context_window::advice(window, plan.wanted_window, plan.longest_window);
    Error::new(failure).hint(format!("shorten the prompt, or {advice}"))
}

fn started<'a>(plan: &mut Plan, running: &'a mut Option<Running>) -> Result<&'a Running> {
    Ok(match running {
        Some(running) => running,
        None => {
            let loaded = plan.load()?;
            let recorder = Arc::new(SpeedRecorder::new(plan));
            let stopped = Arc::clone(&recorder);
            let engine =
                plan.start_reloadable(loaded, plan.engine_config(), move |_| stopped.stop());
            running.insert(Running { engine, recorder, vision: plan.vision(drop).into() })
        }
    })
}

fn request_body(id: &str, messages: &[Message], options: &Options) -> Value {
    let messages = messages.iter().map(|message| match message {
        Message::System(text) => json!({"role": "system", "content": text}),
        Message::User(content) | Message::Tool { text: content, .. } => {
            let parts = content.0.iter().map(|part| match part {
                Part::Text(text) => json!({"type": "text", "text": text}),
                Part::Image(it) => {
                    json!({"type": "image_url", "image_url": {"url": it.data_url()}})
                }
            });
            json!({"role": "user", "content": Value::from_iter(parts)})
        }
        Message::Assistant { reasoning, text, .. } => {
            json!({"role": "assistant", "content": text, "reasoning_content": reasoning})
        }
    });
    json!({
        "model": id,
        "messages": Vec::from_iter(messages),
        "stream": true,
        "max_tokens": options.max_tokens,
        "temperature": options.sampling.temperature,
        "seed": options.sampling.seed,
    })
}

impl Answer {
    fn generate(
        &mut self,
        chat: &Arc<Chat>,
        Running { engine, recorder, vision }: &Running,
        job: Job,
        goes_on: impl Fn() -> bool,
    ) -> Result<()> {
        let (request, mut reader) = vision.begin(chat, job);
        let events = engine.generate(request)?.inspect(|event| recorder.observe(event));
        for event in events.take_while(|_| goes_on()).flat_map(|it| reader.read(it)) {
            match event {
                Event::Reasoning(text) => self.think(&text),
                Event::Text(text) => self.say(&text)?,
                Event::Failed(failure) => return Err(failure.into()),
                Event::Done(summary) => {
                    self.is_cut_off = summary.finish == Finish::Length;
                    break;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes a line of a streamed chat completion.
    fn read_chunk(&mut self, line: &str) -> Result<()> {
        let data = line.strip_prefix("data:").unwrap_or_default();
        let chunk: Value = serde_json::from_str(data).unwrap_or_default();
        if let Some(message) = chunk["error"]["message"].as_str() {
            return Err(Error::new(message));
        }
        let choice = &chunk["choices"][0];
        self.is_cut_off |= choice["finish_reason"] == "length";
        self.think(choice["delta"]["reasoning_content"].as_str().unwrap_or_default());
        self.say(choice["delta"]["content"].as_str().unwrap_or_default())
    }

    fn think(&mut self, text: &str) {
        self.reasoning += text;
        write_to_stderr(text);
    }

    fn say(&mut self, text: &str) -> Result<()> {
        if self.text.is_empty() && !text.is_empty() && !self.reasoning.is_empty() {
            write_to_stderr("\n\n");
        }
        self.text += text;
        io::stdout().write_all(text.as_bytes())?;
        Ok(io::stdout().flush()?)
    }
}
