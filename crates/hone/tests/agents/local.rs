//! Local means local: a session that starts from another provider's settings sends it nothing.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::process::Child;

use hone_connect::Document;
use serde::Deserialize;
use serde_json::Value;

use crate::provider::Provider;
use crate::sandbox::{Sandbox, read};
use crate::server::{Server, Template};
use crate::session::{Client, call, connect, has_tools, serve, task, tasks_in};

/// Stands for the step's prompt.
const PROMPT: &str = "PROMPT";
/// The sub-agent's task.
const ERRAND: usize = 0;

#[derive(Deserialize)]
struct Session {
    /// Answers to first-run questions, and limits that bring a compaction on early.
    files: Value,
    steps: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Step {
    run: Vec<String>,
    /// Runs at a terminal, until its request has come.
    is_interactive: bool,
    /// What it prints once it is ready.
    ready: String,
    types_prompt: bool,
    /// Runs on beside the later steps.
    is_service: bool,
    /// Tools and their arguments, in which `PROMPT` is the sub-agent's.
    calls: Vec<(String, Value)>,
    /// Words that make the prompt long.
    filler: usize,
    /// Its first request is refused as too long.
    overflows: bool,
    /// The text of the request for a title or a summary that must come, or `sub-agent`.
    asks_for: String,
}

pub fn connected(client: &Client, sandbox: &Sandbox) {
    let (sandbox, session, provider) = prepare(client, sandbox);
    connect(client, &sandbox);
    let server = converse(&sandbox, &session, &[]);
    assert_eq!(provider.requests(), [""; 0]);
    let output = sandbox.run(&["hone", "doctor"]);
    assert!(!output.contains("problem"), "{output}");

    // The mock does hear of a cloud model that is picked by name, and of all that is not connected.
    if client.name == "claude-code" {
        let picked = ["claude", "--model", "claude-opus-5", "-p", &task(98)];
        provider.hears(&sandbox, &picked, "TASK-98");
        let relayed = provider.requests().concat();
        assert!(relayed.contains("sk-ant-oat01-dummy") && !relayed.contains("foreign-"));
        let id = &server.info.id;
        assert!(sandbox.run(&["claude", "--model", id, "-p", &task(97)]).contains("DONE-97."));
    }
    assert!(sandbox.run(&["hone", "disconnect", client.name]).contains("is disconnected"));
    provider.hears(&sandbox, &[client.command, &[&task(99)]].concat(), "TASK-99");
}

pub fn launched(client: &Client, sandbox: &Sandbox) {
    let (sandbox, session, provider) = prepare(client, sandbox);
    let hone = env!("CARGO_BIN_EXE_hone");
    converse(&sandbox, &session, &[hone, "launch", client.name, "--url", "127.0.0.1:10100", "--"]);
    assert_eq!(provider.requests(), [""; 0]);
    provider.hears(&sandbox, &[client.command, &[&task(99)]].concat(), "TASK-99");
}

fn prepare(client: &Client, sandbox: &Sandbox) -> (Sandbox, Session, Provider) {
    let [foreign, session] = ["foreign.json", "sessions.json"].map(|name| {
        let text = read(format!("{}/tests/agents/{name}", env!("CARGO_MANIFEST_DIR")).as_ref());
        let text = text.replace("WORK", sandbox.work("").to_str().unwrap().trim_end_matches('/'));
        serde_json::from_str::<Value>(&text).unwrap()[client.name].take()
    });
    let session: Session = serde_json::from_value(session).unwrap();
    let files = [&foreign["files"], &session.files].map(|it| it.as_object().unwrap());
    for (name, settings) in files.into_iter().flatten() {
        let path = sandbox.root.join("home").join(name);
        let text = settings.as_str().map_or_else(|| read(&path), String::from);
        let edited = settings.as_object().map(|settings| {
            let mut document = Document::parse(&path, &text).unwrap();
            for (key, value) in settings {
                document
                    .set(&Vec::from_iter(key.split('>').map(String::from)), Some(value))
                    .unwrap();
            }
            document.text().to_owned()
        });
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, edited.unwrap_or(text)).unwrap();
    }
    let shell = serde_json::from_value(foreign["shell"].clone()).unwrap();
    (Sandbox { shell, ..sandbox.clone() }, session, Provider::start())
}

/// `launch` stands in for the agent's program, if it is given.
fn converse(sandbox: &Sandbox, session: &Session, launch: &[&str]) -> std::sync::Arc<Server> {
    let calls_of = |step: &Step| {
        let written =
            |(tool, it): &(String, Value)| call(tool, it.clone()).replace(PROMPT, &task(ERRAND));
        Vec::from_iter(step.calls.iter().map(written))
    };
    let calls: HashMap<usize, _> = (1..).zip(session.steps.iter().map(calls_of)).collect();
    let calls = move |task| calls.get(&task).cloned().unwrap_or_default();
    let (server, mut services) = (serve(sandbox, Template::DropsReasoning, calls), Vec::new());
    for (number, step) in (1..).zip(&session.steps) {
        let prompt = (0..step.filler).fold(task(number), |text, word| format!("{text} word{word}"));
        let words = Vec::from_iter(step.run.iter().map(|word| word.replace(PROMPT, &prompt)));
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let words = if launch.is_empty() { words } else { [launch, &words[1..]].concat() };
        let earlier = server.exchanges().len();
        let has_come = || {
            server.exchanges()[earlier..].iter().any(|it| match &*step.asks_for {
                "sub-agent" => {
                    has_tools(&it.prompt)
                        && tasks_in(&it.prompt).all(|it| it.0 == ERRAND)
                        && it.prompt.contains(&task(ERRAND))
                }
                text => it.prompt.contains(text),
            })
        };
        server.refuse_as_too_long(step.overflows.then(|| task(number)));
        if step.is_interactive || step.is_service {
            let mut agent = start(sandbox, step, &words, &prompt);
            if step.is_service {
                services.push(agent);
                continue;
            }
            sandbox.wait_until(has_come);
            // Its terminal goes with it.
            agent.kill().and_then(|()| agent.wait()).unwrap();
        } else {
            let output = sandbox.run(&words);
            match services.is_empty() {
                true => assert!(
                    has_come(),
                    "step {number} never asked for {:?}: {output}",
                    step.asks_for
                ),
                false => sandbox.wait_until(has_come),
            }
        }
        println!("step {number}: {} requests", server.exchanges().len() - earlier);
    }
    services.iter_mut().for_each(|service| sandbox.end_service(service));
    server
}

fn start(sandbox: &Sandbox, step: &Step, words: &[&str], prompt: &str) -> Child {
    let mut agent = if step.is_service {
        sandbox.spawn_service(words)
    } else {
        sandbox.spawn_at_terminal(words)
    };
    sandbox.wait_until(|| sandbox.output().contains(&step.ready));
    if step.types_prompt {
        let keyboard = agent.stdin.as_mut().unwrap();
        // As a paste, so that the key after it is not taken for part of one.
        write!(keyboard, "\x1b[200~{prompt}\x1b[201~").unwrap();
        sandbox.wait_until(|| sandbox.output().contains("TASK-"));
        write!(keyboard, "\r").unwrap();
    }
    agent
}
