//! Programs that speak Ollama's API. They find `hone serve` on Ollama's port, with random models.
//! For tools they are pointed at the scripted model.

use std::fs;
use std::net::TcpStream;
use std::process::Child;
use std::sync::Arc;

use hone_image::RgbImage;
use serde_json::{Value, json};

use crate::sandbox::{CLIENTS, Sandbox, embedding_model};
use crate::server::{Server, Template};
use crate::session::{call, serve, task};

const CHAT: &str = "tiny-qwen35-q4_k_m";
const EMBEDDER: &str = "tiny-bert";
const SCRIPTED: &str = "http://127.0.0.1:10100";

/// The process ends with the test's namespace.
fn hone_serve(sandbox: &Sandbox) -> Child {
    let home = sandbox.root.join("home/.hone");
    fs::create_dir(&home).unwrap();
    let settings = "device = 'cpu'\nthreads = 1\ntune = false\ntemperature = 0\nmax_tokens = 60";
    fs::write(home.join("config.toml"), settings).unwrap();
    for model in [sandbox.model.clone(), embedding_model()] {
        sandbox.run(&["hone", "pull", model.to_str().unwrap()]);
    }
    RgbImage::from_pixel(64, 64, [255, 0, 0].into()).save(sandbox.work("red.png")).unwrap();
    let server = sandbox.spawn(&["hone", "serve", "--port", "11434"]);
    sandbox.wait_until(|| TcpStream::connect("127.0.0.1:11434").is_ok());
    server
}

fn calling_weather(sandbox: &Sandbox) -> Arc<Server> {
    serve(sandbox, Template::DropsReasoning, |_| vec![call("weather", json!({"city": "Oslo"}))])
}

#[track_caller]
fn prints(sandbox: &Sandbox, words: &[&str], parts: &[&str]) -> String {
    let output = sandbox.run(words);
    assert!(parts.iter().all(|part| output.contains(part)), "{words:?}: {output}");
    output
}

pub fn javascript_client(sandbox: &Sandbox) {
    let _servers = (hone_serve(sandbox), calling_weather(sandbox));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/ollama_client.js");
    let folder = format!("{CLIENTS}/../ollama/");
    prints(
        sandbox,
        &["node", script, &folder, CHAT, EMBEDDER, SCRIPTED, &task(1)],
        &["All passed"],
    );
}

pub fn command_line(sandbox: &Sandbox) {
    let mut server = hone_serve(sandbox);
    prints(sandbox, &["ollama", "list"], &[&format!("{CHAT}:latest"), EMBEDDER]);
    prints(sandbox, &["ollama", "show", CHAT], &["qwen35", "context length", "vision"]);
    let run = ["ollama", "run", CHAT, "--verbose", "--keepalive=-1s", "What is ./red.png"];
    prints(sandbox, &run, &["Added image", "60 token(s)", "eval rate"]);
    prints(sandbox, &["ollama", "ps"], &[CHAT, "100% CPU", "Forever"]);
    sandbox.run(&["ollama", "stop", CHAT]);
    assert!(!prints(sandbox, &["ollama", "ps"], &["UNTIL"]).contains(CHAT));
    prints(sandbox, &["ollama", "run", EMBEDDER, "a"], &["[", ",0."]);
    prints(sandbox, &["ollama", "run", "absent", "a"], &["hone pull"]);
    prints(sandbox, &["ollama", "rm", CHAT], &["hone rm"]);
    sandbox.interrupt(&mut server);
}

/// The plugin through which the `llm` command reaches Ollama.
pub fn llm(sandbox: &Sandbox) {
    let _servers = (hone_serve(sandbox), calling_weather(sandbox));
    let [chat, embedder] = [CHAT, EMBEDDER].map(|id| format!("ollama/{id}"));
    prints(sandbox, &["llm", "models"], &[&chat]);
    prints(
        sandbox,
        &["llm", "-m", &chat, "--usage", "-a", "red.png", "What is it?"],
        &["60 output"],
    );
    prints(sandbox, &["llm", "embed", "-m", &embedder, "-c", "a"], &["[", ", 0."]);

    let mut scripted = sandbox.clone();
    scripted.shell.insert("OLLAMA_HOST".into(), SCRIPTED.into());
    let function = "def weather(city: str):\n    return 'sunny in ' + city";
    let run = ["llm", "-m", &chat, "--functions", function, "--tools-debug", &task(1)];
    prints(&scripted, &run, &["sunny in Oslo", "DONE-1."]);
}

/// ollama-chat has a client of its own, and speaks no other API. This asks it what its page would.
pub fn web_app(sandbox: &Sandbox) {
    let _processes = (hone_serve(sandbox), sandbox.spawn(&["ollama-chat", "-n", "-q"]));
    sandbox.wait_until(|| TcpStream::connect("127.0.0.1:8080").is_ok());
    let app = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let ask = |action: &str, body: Option<Value>| -> Value {
        let url = format!("http://127.0.0.1:8080/{action}");
        let answer = match body {
            Some(body) => app.post(url).send(body.to_string()),
            None => app.get(url).call(),
        };
        serde_json::from_reader(answer.unwrap().into_body().into_reader()).unwrap()
    };
    let model = format!("{CHAT}:latest");
    assert!(
        ask("getModels", None)["models"].as_array().unwrap().iter().any(|it| it["id"] == model)
    );
    let id = ask("startConversation", Some(json!({"model": model, "user": "Hello"})))["id"].take();
    let conversation = || {
        ask(&format!("getConversation?id={}", id.as_str().unwrap()), None)["conversation"].take()
    };
    sandbox.wait_until(|| conversation()["generating"] == false);

    let request = json!({"model": model, "messages": [{"role": "user", "content": "Hello"}], "think": true, "stream": false});
    let direct = app.post("http://127.0.0.1:11434/api/chat").send(request.to_string()).unwrap();
    let direct: Value = serde_json::from_reader(direct.into_body().into_reader()).unwrap();
    let (shown, said) = (conversation()["exchanges"][0].take(), &direct["message"]);
    assert_eq!([&shown["thinking"], &shown["model"]], [&said["thinking"], &said["content"]]);
    assert!(said["thinking"].is_string() || said["content"] != "");
}
