//! `hone run`

mod answer;
mod chat;
mod chat_completions;
mod prompt;
mod reply_flags;
mod speaker;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use clap::Args;
use hone_chat::{Content, Message, Options, Sampling};
use hone_files::text;
use hone_loader::fetch;
use hone_messages::{Error, Result};
use hone_settings::{Config, LoadSettings};

use self::prompt::{read_images, read_prompt};
use self::reply_flags::Thinking;
use self::speaker::Speaker;
use crate::model_choice::choose_model;
use crate::pickers;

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
    /// The system prompt [default: the model's own]
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Reason before answering: true, false, minimal, low, medium, high or xhigh [default: the model's own]
    #[arg(long, value_name = "HOW", value_parser = reply_flags::thinking)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    think: Option<Thinking>,
    /// Answer in JSON: json for any object, or a JSON schema, or a file that holds one
    #[arg(long, value_name = "FORMAT")]
    format: Option<String>,
    /// Show each answer's tokens and speed
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    load: LoadSettings,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let config = Config::read()?;
    let Arguments { max_tokens, temperature, seed, .. } = arguments;
    let schema = arguments.format.as_deref().map(reply_flags::answer_schema).transpose()?;
    let name = arguments.model.map_or_else(|| choose_model(&arguments.load, "hone run"), Ok)?;
    let images = read_images(&arguments.images)?;
    let prompt = read_prompt(arguments.prompt)?;
    let model = fetch(&name)?;
    pickers::add_new_models();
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
    let max_tokens = max_tokens.or(config.chat_settings(&model).defaults.max_tokens);
    let sampling = Sampling { temperature, seed, ..Sampling::default() };
    speaker.options = Options { max_tokens, sampling, ..Options::default() };
    (speaker.conversation.answer, speaker.shows_speed) = (schema, arguments.verbose);
    arguments.think.inspect(|thinking| thinking.apply(&mut speaker.conversation));
    let mut messages = Vec::from_iter(arguments.system.map(|it| Message::System(text::clean(&it))));
    match prompt {
        Some(prompt) => {
            messages.push(Message::User(Content::join([images, prompt.into()], "")));
            speaker.answer(&messages, &AtomicBool::new(false)).map(drop)
        }
        None => chat::run(speaker, messages, images),
    }
}
