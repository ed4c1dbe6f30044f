//! What the scripted model says, and what must come of it.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hone_image::RgbImage;
use serde_json::Value;

use crate::sandbox::{Sandbox, read};
use crate::server::{Server, Template};

/// Twice the largest first prompt, in the test model's short tokens.
const WINDOW: usize = 96_000;
/// In a call, stands for the id that Codex gave its latest sub-agent.
pub const SUB_AGENT: &str = "SUB-AGENT";
const TEXT: &str = "written through hone";

pub struct Client {
    pub name: &'static str,
    /// Takes a prompt as its last argument.
    pub command: &'static [&'static str],
    /// The call that creates a file.
    pub write: fn(path: &str, text: &str) -> String,
    /// The call that looks at an image's file.
    pub view: fn(path: &str) -> String,
}

/// In Qwen3.5's syntax.
pub fn call(tool: &str, arguments: Value) -> String {
    let parameter = |(key, value): (&String, &Value)| {
        let value = value.as_str().map_or(value.to_string(), String::from);
        format!("<parameter={key}>\n{value}\n</parameter>\n")
    };
    let parameters: String = arguments.as_object().unwrap().iter().map(parameter).collect();
    format!("<tool_call>\n<function={tool}>\n{parameters}</function>\n</tool_call>")
}

/// The prompt of task `number`.
pub fn task(number: usize) -> String {
    format!("Please do TASK-{number} now")
}

/// The tasks that a prompt names, each with where it does.
pub fn tasks_in(prompt: &str) -> impl Iterator<Item = (usize, usize)> {
    prompt.match_indices("do TASK-").filter_map(|(at, marker)| {
        let rest = &prompt[at + marker.len()..];
        Some((rest.split(' ').next()?.parse().ok()?, at))
    })
}

pub fn has_tools(prompt: &str) -> bool {
    prompt.starts_with("<|im_start|>system\n{\"name\"")
}

/// A model that makes the `calls` of the latest task one by one, and then says that it is done.
/// Requests for titles and summaries get a summary.
pub fn serve(
    sandbox: &Sandbox,
    template: Template,
    calls: impl Fn(usize) -> Vec<String> + Send + Sync + 'static,
) -> Arc<Server> {
    let (root, count) = (sandbox.root.clone(), AtomicUsize::new(0));
    let script = move |prompt: &str| {
        let number = count.fetch_add(1, Ordering::Relaxed);
        fs::write(root.join(format!("prompt-{number:03}")), prompt).unwrap();
        let latest = tasks_in(prompt).max_by_key(|&(task, at)| (task, std::cmp::Reverse(at)));
        // Claude Code leaves its tools in the prompt when it asks for a summary.
        let last_message = prompt.rsplit("<|im_start|>user").next().unwrap();
        let works = has_tools(prompt) && !last_message.contains("a <summary> block");
        let reply = match latest.filter(|_| works) {
            Some((task, at)) => {
                let replies = prompt[at..].matches("<|im_start|>assistant").count() - 1;
                let reply = calls(task).into_iter().nth(replies);
                let started = prompt.rsplit("\"agent_id\":\"").next().unwrap();
                let id = started.split('"').next().unwrap();
                reply.map_or(format!("DONE-{task}."), |call| call.replace(SUB_AGENT, id))
            }
            None => "<summary>COMPACTED: all went well so far.</summary>".into(),
        };
        let thought =
            if prompt.trim_end().ends_with("<think>") { "I see.\n</think>\n" } else { "" };
        format!("{thought}{reply}")
    };
    Server::start(&sandbox.model, template, WINDOW, Box::new(script))
}

pub fn connect(client: &Client, sandbox: &Sandbox) {
    let (model, window) = (sandbox.model.to_str().unwrap(), WINDOW.to_string());
    let output =
        sandbox.run(&["hone", "connect", client.name, "--model", model, "--context", &window]);
    assert!(output.contains("Connected"), "{output}");
}

fn tool_loop(client: &Client, sandbox: &Sandbox, command: &[&str]) {
    let file = sandbox.work("made.txt");
    let write = (client.write)(file.to_str().unwrap(), TEXT);
    let server = serve(sandbox, Template::DropsReasoning, move |_| vec![write.clone()]);
    let output = sandbox.run(&[command, &[&task(1)]].concat());
    assert!(read(&file).contains(TEXT) && output.contains("DONE-1."), "{output}");

    let turns: Vec<_> = server.exchanges().into_iter().filter(|it| has_tools(&it.prompt)).collect();
    let [first, second] = &turns[..] else { panic!("{} requests with tools", turns.len()) };
    println!(
        "{}: {} tokens, then {} of {} cached",
        client.name,
        first.tokens.len(),
        second.cached,
        second.tokens.len()
    );
    assert!(second.cached * 10 >= first.tokens.len() * 9);
}

pub fn connected(client: &Client, sandbox: &Sandbox) {
    connect(client, sandbox);
    tool_loop(client, sandbox, client.command);
    // The agent may have rewritten its files by now.
    let output = sandbox.run(&["hone", "doctor"]);
    assert!(!output.contains("problem"), "{output}");
    let output = sandbox.run(&["hone", "disconnect", client.name]);
    for path in output.lines().filter_map(|line| line.strip_prefix("Restored ")) {
        assert!(!read(path.as_ref()).contains("127.0.0.1"), "{path}");
    }
    assert!(output.contains("is disconnected") && !output.contains("note:"), "{output}");
}

pub fn launched(client: &Client, sandbox: &Sandbox) {
    let launch = ["hone", "launch", client.name, "--url", "127.0.0.1:10100", "--"];
    tool_loop(client, sandbox, &[&launch, &client.command[1..]].concat());
}

pub fn shows_a_screenshot(client: &Client, sandbox: &Sandbox) {
    let file = sandbox.work("screenshot.png");
    RgbImage::from_pixel(640, 384, [200, 0, 0].into()).save(&file).unwrap();
    connect(client, sandbox);
    let view = (client.view)(file.to_str().unwrap());
    let server = serve(sandbox, Template::DropsReasoning, move |_| vec![view.clone()]);
    let output = sandbox.run(&[client.command, &[&task(1)]].concat());
    assert!(output.contains("DONE-1.") && !output.contains("Note from hone"), "{output}");
    let last = server.exchanges().into_iter().rfind(|it| has_tools(&it.prompt)).unwrap();
    let [image] = &last.images[..] else { panic!("{:?} in {}", last.images, last.prompt) };
    // An agent may encode it again.
    let pixels = image.decode().unwrap();
    assert!(pixels.dimensions() == (640, 384) && pixels[(9, 9)][0].abs_diff(200) < 9, "{image:?}");
}

/// Nothing is scripted here: `hone launch` starts the server, and trained weights answer.
pub fn answered(client: &Client, sandbox: &Sandbox) {
    let settings = sandbox.root.join("home/.hone");
    fs::create_dir(&settings).unwrap();
    fs::write(settings.join("config.toml"), "temperature = 0").unwrap();
    let model = sandbox.model.to_str().unwrap();
    let launch = ["hone", "launch", client.name, "--model", model, "--no-tune", "--"];
    let question = ["What is the capital of France?"];
    let output = sandbox.run(&[&launch, &client.command[1..], &question].concat());
    println!("{output}");
    assert!(output.contains("Started a server") && output.contains("Paris"));
}
