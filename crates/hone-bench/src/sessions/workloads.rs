//! What the agents send. Histories are scripted, so every server reads the same prompts whatever
//! it replies.

use std::fmt;

use clap::{Args, ValueEnum};
use hone_messages::{Error, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::endpoint::{Endpoint, RequestTiming};
use super::filler_text::{Filler, Kind};
use super::messages::tool_definition;

const CODING_TURNS: usize = 20;
const SUB_AGENTS: usize = 8;
const SUB_AGENT_TURNS: usize = 3;
const TITLE_TOKENS: usize = 16;
/// More than any vocabulary's average, so that a forced call outlasts its reply.
const CHARACTERS_A_TOKEN: usize = 16;
/// Sizes are only worked out from samples.
const FILLED_SHARE: f64 = 0.96;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Read prose that fills the context, and repeat its last passage
    Prose,
    /// A session that grows over 20 turns of tool results, with a title request on the side
    Coding,
    /// Eight agents at once on one long system prompt, three turns each
    SubAgents,
    /// Solve small coding tasks with tools, with nothing scripted
    Tasks,
}

/// How the scripted workloads' replies are written.
#[derive(Clone, Copy, Default, Args)]
pub struct ReplyStyle {
    /// Sample as agents do, with top-k, top-p and a presence penalty [default: greedy]
    #[arg(long)]
    sample: bool,
    /// Write each reply as the argument of a forced tool call, where the workload has tools
    #[arg(long)]
    in_call: bool,
}

#[derive(Clone, Copy)]
pub struct Sizes {
    /// The tokens that the longest prompt has for filler and history.
    budget: usize,
    /// A call, and the frame of its result.
    call: usize,
    reply: usize,
}

/// Requests that follow one another.
pub type Conversation = Vec<Turn>;

pub struct Turn {
    name: String,
    script: Script,
    reply: usize,
}

/// A conversation so far.
#[derive(Clone)]
struct Script {
    messages: Vec<Value>,
    tools: Option<Value>,
}

/// Has the server load its model, so that no workload is timed with that.
pub fn warm_up(endpoint: &Endpoint) -> Result<()> {
    Script::plain("").task("").turn("warm-up", 2).ask(endpoint, ReplyStyle::default()).map(drop)
}

impl Sizes {
    /// Has each server count some short prompts, which also warms it up.
    pub fn measure(
        endpoints: &[Endpoint],
        filler: &mut Filler,
        context: usize,
        reply: usize,
    ) -> Result<Self> {
        let (mut overhead, mut call) = (0, 0);
        for endpoint in endpoints {
            let script = Script::agent("");
            let count = |script: &Script| {
                script
                    .turn("sample", 2)
                    .ask(endpoint, ReplyStyle::default())
                    .map(|it| it.prompt_tokens)
            };
            let mut calling = script.clone().task("");
            let bare = count(&calling)?;
            calling.read_file("");
            (overhead, call) =
                (overhead.max(bare), call.max(count(&calling)?.saturating_sub(bare)));
            for kind in [Kind::Prose, Kind::Code] {
                let filled = count(&script.clone().task(&filler.sample(kind)))?;
                filler.calibrate(kind, filled.saturating_sub(bare));
            }
        }
        let budget = ((context as f64 * FILLED_SHARE) as usize).saturating_sub(reply + overhead);
        if budget <= 3 * CODING_TURNS * call / 2 {
            return Err(Error::new(format!(
                "a context of {context} is too small for the workloads"
            ))
            .hint("raise --context, or lower --reply"));
        }
        Ok(Self { budget, call, reply })
    }
}

impl Workload {
    pub const SCRIPTED: [Self; 3] = [Self::Prose, Self::Coding, Self::SubAgents];

    /// The agents whose context is held at once.
    pub fn agents(self, tasks_at_once: usize) -> usize {
        match self {
            Self::Prose | Self::Coding => 1,
            Self::SubAgents => SUB_AGENTS,
            Self::Tasks => tasks_at_once,
        }
    }

    pub fn conversations(
        self,
        filler: &Filler,
        Sizes { budget, call, reply }: Sizes,
    ) -> Vec<Conversation> {
        let session = |mut script: Script, name: &str, turns, seed: u64, result_tokens| {
            let turn = |turn: usize| {
                script.read_file(&filler.text(Kind::Code, seed + turn as u64, result_tokens));
                script.turn(&format!("{name}turn {turn}"), reply)
            };
            Conversation::from_iter((1..=turns).map(turn))
        };
        match self {
            Self::Tasks => Vec::new(),
            Self::Prose => {
                let prose = filler.text(Kind::Prose, 0, budget);
                let task = format!("{prose}\n\nRepeat the last passage above, word for word.");
                vec![vec![Script::plain("You copy text exactly.").task(&task).turn("prose", reply)]]
            }
            Self::Coding => {
                let task = "The totals are wrong. Read the code, find out why, and fix it.";
                let script = Script::agent(&filler.text(Kind::Prose, 0, budget / 5)).task(task);
                let result = (budget - budget / 5) / CODING_TURNS - call;
                let title = Script::plain("Write a short title for this task.").task(task);
                let title = title.turn("title", TITLE_TOKENS.min(reply));
                vec![session(script, "", CODING_TURNS, 0, result), vec![title]]
            }
            Self::SubAgents => {
                let script = Script::agent(&filler.text(Kind::Prose, 0, budget / 4));
                let conversation = |agent: usize| {
                    let script = script.clone().task(&format!("{agent}: review your own module."));
                    let name = format!("agent {agent}, ");
                    session(script, &name, SUB_AGENT_TURNS, 100 * agent as u64, budget / 64)
                };
                (1..=SUB_AGENTS).map(conversation).collect()
            }
        }
    }
}

impl Turn {
    /// For a reply of a fixed length.
    pub fn ask(&self, endpoint: &Endpoint, style: ReplyStyle) -> Result<RequestTiming> {
        let mut body = json!({
            "messages": self.script.messages,
            "max_tokens": self.reply,
            "ignore_eos": true,
            "temperature": 0,
        });
        if style.sample {
            (body["temperature"], body["presence_penalty"]) = (1.into(), 1.5.into());
            (body["top_k"], body["top_p"]) = (20.into(), 0.95.into());
        }
        // A call that could end would end the reply before its length.
        if let Some(tools) = &self.script.tools {
            (body["tools"], body["tool_choice"]) = (tools.clone(), "none".into());
            if style.in_call {
                let shell = &mut body["tools"][1]["function"]["parameters"]["properties"];
                shell["command"]["minLength"] = (CHARACTERS_A_TOKEN * self.reply).into();
                body["tool_choice"] = json!({"type": "function", "function": {"name": "shell"}});
            }
        }
        let (timing, _) = endpoint.send(self.name.clone(), body)?;
        Ok(RequestTiming { wanted_tokens: self.reply, ..timing })
    }
}

impl Script {
    fn plain(system: &str) -> Self {
        let content = format!("{} {system}", unique_prefix());
        Self { messages: vec![json!({"role": "system", "content": content})], tools: None }
    }

    fn agent(notes: &str) -> Self {
        let tools = [
            tool_definition("read", &format!("{} Reads a file.", unique_prefix()), &["path"]),
            tool_definition("shell", "Runs a command.", &["command"]),
        ];
        let system = format!("You are a coding agent. The project's notes follow.\n\n{notes}");
        Self { tools: Some(json!(tools)), ..Self::plain(&system) }
    }

    fn task(mut self, text: &str) -> Self {
        self.messages.push(json!({"role": "user", "content": format!("Task {text}")}));
        self
    }

    fn turn(&self, name: &str, reply: usize) -> Turn {
        Turn { name: name.into(), script: self.clone(), reply }
    }

    fn read_file(&mut self, contents: &str) {
        let number = self.messages.len() / 2;
        let (id, arguments) =
            (format!("call{number:05}"), json!({"path": format!("part{number}.py")}));
        let function = json!({"name": "read", "arguments": arguments.to_string()});
        let call = json!({"id": id, "type": "function", "function": function});
        self.messages.push(json!({"role": "assistant", "content": "", "tool_calls": [call]}));
        self.messages.push(json!({"role": "tool", "tool_call_id": id, "content": contents}));
    }
}

/// Starts the system text and the tools, so that nothing is cached from an earlier run.
pub fn unique_prefix() -> String {
    format!("Session {}.", fastrand::u32(100_000_000..1_000_000_000))
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is skipped").get_name())
    }
}
