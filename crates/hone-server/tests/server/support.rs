use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;

use hone_server::Config;
use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request};

use crate::scripted::{MODEL, Script, Scripted};

pub const WINDOW: usize = 8192;
/// What the template puts around a lone user message.
pub const TEMPLATE_TOKENS: usize = 21;
pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETIONS: &str = "/v1/completions";
pub const RESPONSES: &str = "/v1/responses";
pub const MESSAGES: &str = "/v1/messages";
pub const OLLAMA_CHAT: &str = "/api/chat";
pub const GENERATE: &str = "/api/generate";
pub const CONVERSATIONS: [&str; 3] = [CHAT, RESPONSES, MESSAGES];

pub struct Server {
    pub url: String,
    pub model: Arc<Scripted>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

/// No test may reach the real upstream, and nothing listens on port 1.
pub fn config() -> Config {
    Config { anthropic_upstream: "http://127.0.0.1:1".into(), ..Config::default() }
}

pub fn saying(text: &str) -> Server {
    Server::new(Script::saying(text), config())
}

pub fn call(name: &str, key: &str, value: &str) -> String {
    format!(
        "<tool_call>\n<function={name}>\n<parameter={key}>\n{value}\n</parameter>\n</function>\n</tool_call>"
    )
}

/// A small request for `route`, in which the user says `text`, with the fields of `more`.
pub fn request(route: &str, text: &str, more: Value) -> Value {
    let messages = json!([{"role": "user", "content": text}]);
    let mut body = match route {
        COMPLETIONS | GENERATE => json!({"prompt": text}),
        RESPONSES => json!({"input": text}),
        MESSAGES => {
            json!({"messages": messages, "max_tokens": 500, "thinking": {"type": "adaptive"}})
        }
        _ => json!({"messages": messages}),
    };
    body["model"] = MODEL.into();
    body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    body
}

/// The tool `write`, as `route` declares it.
pub fn tool(route: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
    match route {
        MESSAGES => json!({"name": "write", "input_schema": schema}),
        RESPONSES => json!({"type": "function", "name": "write", "parameters": schema}),
        _ => json!({"type": "function", "function": {"name": "write", "parameters": schema}}),
    }
}

impl Server {
    pub fn new(script: Script, config: Config) -> Self {
        let model = Scripted::new(WINDOW, move |_| script.clone());
        Self { url: model.serve(config), model }
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let agent = ureq::Agent::from(config.build());
        let sent = match method {
            "POST" => agent.run(request.body(body).unwrap()),
            _ => agent.run(request.body(()).unwrap()),
        };
        let (head, mut body) = sent.unwrap().into_parts();
        let body = body.read_to_string().unwrap_or_else(|_| "(broken off)".into());
        Answer { status: head.status.into(), headers: head.headers, body }
    }

    pub fn post(&self, path: &str, body: &Value) -> Answer {
        self.send("POST", path, &[], &body.to_string())
    }

    pub fn whole(&self, path: &str, body: &Value) -> Value {
        let answer = self.post(path, body);
        assert_eq!(answer.status, 200, "{}", answer.body);
        answer.json()
    }

    pub fn stream(&self, path: &str, body: &Value) -> Vec<Value> {
        let mut body = body.clone();
        body["stream"] = true.into();
        let answer = self.post(path, &body);
        assert_eq!(answer.headers["content-type"], "text/event-stream", "{}", answer.body);
        answer.events()
    }

    /// The prompt that the model gets for this request.
    pub fn prompt(&self, path: &str, body: &Value) -> String {
        self.whole(path, body);
        self.model.jobs().pop().unwrap().1
    }

    /// Sends a request, and leaves reading or dropping the connection to the caller.
    pub fn open(&self, path: &str, body: &str) -> BufReader<TcpStream> {
        let mut socket = TcpStream::connect(&self.url["http://".len()..]).unwrap();
        let length = body.len();
        write!(
            socket,
            "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n{body}"
        )
        .unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        BufReader::new(socket)
    }
}

pub fn read_until(socket: &mut impl BufRead, wanted: &str) {
    assert!(socket.lines().any(|line| line.unwrap().contains(wanted)), "{wanted} never came");
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect(&self.body)
    }

    pub fn message(&self) -> String {
        self.json()["error"]["message"].as_str().expect(&self.body).into()
    }

    /// `[DONE]` is given as a string.
    pub fn events(&self) -> Vec<Value> {
        let data = self.body.lines().filter_map(|line| line.strip_prefix("data: "));
        data.map(|data| serde_json::from_str(data).unwrap_or(data.into())).collect()
    }
}

/// The strings at `pointer` in these events, joined.
pub fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

/// The types of these events, without repeats.
pub fn kinds(events: &[Value]) -> String {
    let mut kinds: Vec<_> = events.iter().filter_map(|event| event["type"].as_str()).collect();
    kinds.dedup();
    kinds.join(" ").replace("response.", "")
}
