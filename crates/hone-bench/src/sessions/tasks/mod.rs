//! The `tasks` workload: a small agent solves coding tasks with whatever the model replies.

mod repository;
mod suite;

use std::thread;

use clap::Args;
use hone_messages::{Result, note};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use self::suite::{SUITE, Task};
use super::endpoint::{Endpoint, RequestTiming};
use super::workloads::unique_prefix;

const MAX_TURNS: usize = 8;
const INSTRUCTIONS: &str = "You are a coding agent in a repository. Files change only through \
    your tool calls. Read a file before you edit it, and change only what the task asks for. When \
    the task is done, say so in one sentence.";

#[derive(Args)]
#[command(next_help_heading = "The tasks workload")]
#[group(skip)]
pub struct Settings {
    /// The tasks to run [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NAMES", hide_possible_values = true)]
    #[arg(value_parser = Vec::from_iter(SUITE.tasks.iter().map(|it| it.name.as_str())))]
    task: Vec<String>,
    /// The tasks that run at once
    #[arg(long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..))]
    pub agents: u8,
    /// Ask for replies without reasoning
    #[arg(long)]
    no_think: bool,
}

#[derive(Serialize)]
pub struct Attempt {
    task: &'static str,
    pub solved: bool,
    pub valid_calls: usize,
    pub invalid_calls: usize,
    ending: Ending,
    messages: Vec<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    Answered,
    CutOff,
    OutOfTurns,
    ServerFailed(String),
}

struct Agent<'a> {
    endpoint: &'a Endpoint,
    system: String,
    /// All of a request but its messages.
    request: Value,
    exchanges: Mutex<Vec<RequestTiming>>,
}

/// Sampling is left to the server, as agents leave it.
pub fn run(
    endpoint: &Endpoint,
    settings: &Settings,
    max_tokens: usize,
) -> Result<(Vec<RequestTiming>, Vec<Attempt>)> {
    let mut request = json!({"tools": repository::definitions(), "max_tokens": max_tokens});
    if settings.no_think {
        request["chat_template_kwargs"] = json!({"enable_thinking": false});
    }
    let system = format!("{} {INSTRUCTIONS}", unique_prefix());
    let agent = Agent { endpoint, system, request, exchanges: Mutex::default() };
    let is_chosen = |it: &&Task| settings.task.is_empty() || settings.task.contains(&it.name);
    let waiting = Mutex::new(SUITE.tasks.iter().filter(is_chosen));
    let next = || waiting.lock().next();
    let work = || Vec::from_iter(std::iter::from_fn(next).map(|task| agent.attempt(task)));
    let mut attempts: Vec<Attempt> = thread::scope(|scope| {
        let running = Vec::from_iter((0..settings.agents).map(|_| scope.spawn(work)));
        running.into_iter().flat_map(|it| it.join().expect("an agent does not panic")).collect()
    });
    attempts.sort_by_key(|it| it.task);
    let exchanges = agent.exchanges.into_inner();
    if exchanges.is_empty() {
        return Err(endpoint.failure("it answered no task").hint("check that it takes `tools`"));
    }
    Ok((exchanges, attempts))
}

impl Agent<'_> {
    fn attempt(&self, task: &'static Task) -> Attempt {
        let said = |role: &str, text: &str| json!({"role": role, "content": text});
        let mut attempt = Attempt {
            task: &task.name,
            solved: false,
            valid_calls: 0,
            invalid_calls: 0,
            ending: Ending::OutOfTurns,
            messages: vec![said("system", &self.system), said("user", &task.prompt)],
        };
        let mut files = task.start();
        for turn in 1..=MAX_TURNS {
            if let Some(ending) = self.take_turn(turn, &mut attempt, &mut files) {
                attempt.ending = ending;
                break;
            }
        }
        attempt.solved = task.is_solved_by(&files);
        note!("  {}: {}", task.name, if attempt.solved { "solved" } else { "not solved" });
        attempt
    }

    fn take_turn(
        &self,
        turn: usize,
        attempt: &mut Attempt,
        files: &mut repository::Files,
    ) -> Option<Ending> {
        let mut request = self.request.clone();
        request["messages"] = attempt.messages.clone().into();
        let (exchange, reply) =
            match self.endpoint.send(format!("{}, turn {turn}", attempt.task), request) {
                Ok(answered) => answered,
                Err(error) => {
                    note!("warning: {}", error.message);
                    return Some(Ending::ServerFailed(error.message));
                }
            };
        self.exchanges.lock().push(exchange);
        attempt.messages.push(reply.message());
        if reply.is_cut_off {
            return Some(Ending::CutOff);
        }
        for call in reply.calls.values() {
            let result = repository::call(files, &call.name, &call.arguments);
            attempt.valid_calls += usize::from(result.is_ok());
            attempt.invalid_calls += usize::from(result.is_err());
            let (Ok(content) | Err(content)) = result;
            attempt
                .messages
                .push(json!({"role": "tool", "tool_call_id": call.id, "content": content}));
        }
        reply.calls.is_empty().then_some(Ending::Answered)
    }
}
