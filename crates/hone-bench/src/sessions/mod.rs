//! `hone session-bench`: agents' workloads over HTTP, against one server or two in turn.

mod endpoint;
mod filler_text;
mod messages;
mod plot;
mod results;
mod server_memory;
mod tasks;
mod workloads;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use hone_messages::{Error, Result, note, printer, seconds};
use hone_settings::token_count;
use hone_store::model_files;
use serde_json::json;

use self::endpoint::{Endpoint, RequestTiming};
use self::filler_text::Filler;
use self::results::{Outcome, Run};
use self::server_memory::Process;
use self::workloads::{Conversation, ReplyStyle, Sizes, Workload};
use crate::text_file;

const MAX_CONTEXT: u32 = 1 << 21;
const SCRIPTED_REPLY: u32 = 256;
const TASK_REPLY: u32 = 4096;

#[derive(Args)]
pub struct Arguments {
    /// An OpenAI-compatible server, such as http://127.0.0.1:10100, or two to compare
    #[arg(required = true, num_args = 1..=2, value_name = "URL")]
    urls: Vec<String>,
    /// The model to ask for: one name, or one for each server [default: a server's only model]
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    model: Vec<String>,
    /// One key, or one for each server
    #[arg(long, value_delimiter = ',', value_name = "KEY")]
    api_key: Vec<String>,
    /// Each server's process on this machine, to measure its memory and that of its children
    #[arg(long, value_delimiter = ',')]
    pid: Vec<u32>,
    /// The model's file or folder, to tell the memory for context from that for weights
    #[arg(long, value_name = "FILE", requires = "pid")]
    weights: Option<PathBuf>,
    /// The workloads to run [default: all but tasks]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    workload: Vec<Workload>,
    /// The tokens that the longest conversation reaches
    #[arg(long, value_name = "N", default_value_t = 65_536)]
    #[arg(value_parser = parse_context)]
    context: u32,
    /// The tokens in each reply [default: 256, and for tasks at most 4096]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(2..))]
    reply: Option<u32>,
    /// The prose to fill the context with [default: made-up sentences]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// Give up on a server that is silent for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Draw the figures as an SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Print one JSON object, with every request
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    style: ReplyStyle,
    #[command(flatten)]
    tasks: tasks::Settings,
}

fn parse_context(text: &str) -> Result<u32, String> {
    let context = Some(token_count::tokens(text)?).filter(|&it| it <= MAX_CONTEXT);
    context.ok_or_else(|| format!("it may be {MAX_CONTEXT} at most"))
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { urls, .. } = arguments;
    let models = for_each_server("--model", &arguments.model, urls.len(), true)?;
    let keys = for_each_server("--api-key", &arguments.api_key, urls.len(), true)?;
    let pids = for_each_server("--pid", &arguments.pid, urls.len(), false)?;
    let processes = pids.into_iter().map(|pid| pid.copied().map(Process::new).transpose());
    let processes = processes.collect::<Result<Vec<_>>>()?;
    let weights = arguments.weights.as_deref().map(|path| match model_files::size(path) {
        0 => Err(Error::new(format!("{} holds no weights", path.display())).hint("check the path")),
        bytes => Ok(bytes),
    });
    let weights = weights.transpose()?;
    let mut filler = Filler::new(arguments.text.as_deref().map(text_file::read).transpose()?);
    let silence = Duration::from_secs(arguments.timeout.into());
    let endpoints = urls.iter().zip(models).zip(keys);
    let endpoints = endpoints.map(|((url, model), key)| Endpoint::new(url, model, key, silence));
    let endpoints = endpoints.collect::<Result<Vec<_>>>()?;
    let plot = arguments
        .plot
        .as_deref()
        .map(|path| File::create(path).map_err(|error| Error::at(path, error)));
    let plot = plot.transpose()?;

    note!("Warming up, and sizing the prompts");
    let context = arguments.context as usize;
    let [reply, task_reply] =
        [SCRIPTED_REPLY, TASK_REPLY].map(|default| arguments.reply.unwrap_or(default) as usize);
    let workloads =
        if arguments.workload.is_empty() { &Workload::SCRIPTED[..] } else { &arguments.workload };
    let sizes = if workloads.iter().any(|it| Workload::SCRIPTED.contains(it)) {
        Some(Sizes::measure(&endpoints, &mut filler, context, reply)?)
    } else {
        endpoints.iter().try_for_each(workloads::warm_up)?;
        None
    };
    let mut outcomes = Vec::new();
    for &workload in workloads {
        for (endpoint, process) in endpoints.iter().zip(&processes) {
            note!("Running {workload} on {}", endpoint.url);
            let conversations =
                sizes.map(|sizes| workload.conversations(&filler, sizes)).unwrap_or_default();
            let timed = || -> Result<Run> {
                let start = Instant::now();
                let (requests, tasks) = match workload {
                    Workload::Tasks => tasks::run(endpoint, &arguments.tasks, task_reply)?,
                    _ => (play(endpoint, &conversations, arguments.style)?, Vec::new()),
                };
                let agents = workload.agents(arguments.tasks.agents.into());
                Ok(Run { requests, tasks, seconds: start.elapsed().as_secs_f64(), agents })
            };
            let (run, usage) = server_memory::watch(process.as_ref(), timed);
            let run = run?;
            note!("Finished {} requests in {}", run.requests.len(), seconds(run.seconds));
            if run.requests.iter().any(|it| it.generated_tokens < it.wanted_tokens) {
                note!("warning: some replies ended early, so this server did less work");
            }
            outcomes.push(Outcome::new(workload, endpoint, run, usage, weights));
        }
    }
    let rows = Vec::from_iter(outcomes.chunks(endpoints.len()));
    if arguments.json {
        printer::json(&json!({"context": context, "reply": reply, "results": outcomes}))?;
    } else {
        results::print(&rows)?;
    }
    Ok(plot.map_or(Ok(()), |mut file| file.write_all(plot::draw(&rows).as_bytes()))?)
}

/// Runs the lanes side by side, and each one's requests in turn.
fn play(
    endpoint: &Endpoint,
    conversations: &[Conversation],
    style: ReplyStyle,
) -> Result<Vec<RequestTiming>> {
    let run = |conversation: &Conversation| {
        conversation.iter().map(|turn| turn.ask(endpoint, style)).collect::<Result<Vec<_>>>()
    };
    let lanes = thread::scope(|scope| {
        let running = Vec::from_iter(conversations.iter().map(|it| scope.spawn(|| run(it))));
        running
            .into_iter()
            .map(|it| it.join().expect("a lane does not panic"))
            .collect::<Result<Vec<_>>>()
    });
    Ok(lanes?.into_iter().flatten().collect())
}

fn for_each_server<'a, T>(
    flag: &str,
    values: &'a [T],
    servers: usize,
    may_share: bool,
) -> Result<Vec<Option<&'a T>>> {
    match values {
        [] => Ok(vec![None; servers]),
        [value] if may_share => Ok(vec![Some(value); servers]),
        _ if values.len() == servers => Ok(values.iter().map(Some).collect()),
        _ => Err(Error::new(format!("{flag} has {} values for {servers} URLs", values.len()))
            .hint("give one for each URL, with a comma between them")),
    }
}
