//! The gateway for Claude Code, against an upstream on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::JoinHandle;
use std::time::Duration;

use hone_server::Config;
use serde_json::json;

use crate::scripted::{Fault, Script};
use crate::support::*;

const BASE: &str = "/inference/anthropic/proxies/claude-code";
const ROUTE: &str = "/inference/anthropic/proxies/claude-code/v1/messages?beta=true";
const CLOUD: &str =
    "{ \"model\":\"claude-opus-5\",\n \"n\":1.50, \"text\":\"\\u00e9\\ud83e\", \"messages\":[] }";
const LOGIN: &[(&str, &str)] = &[("authorization", "Bearer sk-ant-dummy")];
const EVENTS: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
const EVENT: &str = "event: never_seen\ndata: { \"a\":1 }\n\n";

/// The upstream has read one request, whose head and body these are.
struct Received {
    head: String,
    body: String,
    socket: TcpStream,
}

fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

/// A gateway whose upstream answers one request with `reply`, and keeps the connection open.
fn gateway(script: Script, config: Config, reply: String) -> (Server, JoinHandle<Received>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let anthropic_upstream = format!("http://{}/", listener.local_addr().unwrap());
    let upstream = std::thread::spawn(move || {
        let mut socket = BufReader::new(listener.accept().unwrap().0);
        let lines = socket.by_ref().lines().map(Result::unwrap);
        let head: String = lines.take_while(|it| !it.is_empty()).map(|line| line + "\n").collect();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = String::new();
        socket.by_ref().take(length.unwrap().parse().unwrap()).read_to_string(&mut body).unwrap();
        socket.get_mut().write_all(reply.as_bytes()).unwrap();
        Received { head, body, socket: socket.into_inner() }
    });
    (Server::new(script, Config { anthropic_upstream, ..config }), upstream)
}

fn plain(reply: String) -> (Server, JoinHandle<Received>) {
    gateway(Script::default(), config(), reply)
}

#[test]
fn requests_and_errors_pass_byte_for_byte_without_hones_key() {
    let reply =
        "HTTP/1.1 429 Slow\r\nretry-after: 7\r\nx-new: é\r\ncontent-length: 9\r\n\r\n{ \"e\":1 }";
    let config = Config { api_key: Some("secret".into()), ..config() };
    let (server, upstream) = gateway(Script::default(), config, reply.into());
    let headers = [
        ("x-api-key", "secret"),
        ("authorization", "Bearer sk-ant-dummy"),
        ("anthropic-beta", "a"),
        ("anthropic-beta", "b"),
    ];
    let answer = server.send("POST", ROUTE, &headers, CLOUD);
    assert_eq!((answer.status, &*answer.body), (429, "{ \"e\":1 }"));
    assert!(answer.headers["retry-after"] == "7" && answer.headers["x-new"] == "é");
    let Received { head, body, .. } = upstream.join().unwrap();
    assert_eq!(body, CLOUD);
    assert!(head.starts_with("POST /v1/messages?beta=true ") && !head.contains("secret"), "{head}");
    assert!(head.contains("authorization: Bearer sk-ant-dummy\n"), "{head}");
    assert!(head.contains("anthropic-beta: a\nanthropic-beta: b\n"), "{head}");
}

#[test]
fn events_pass_as_they_come_while_a_local_model_crashes() {
    let script = Script { fault: Some((1, Fault::Crashes)), ..Script::default() };
    let (server, upstream) = gateway(script, config(), format!("{EVENTS}{}", chunk(EVENT)));
    let mut client = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    let head = "host: localhost\r\nx-api-key: sk-ant-dummy\r\ncontent-length";
    write!(client, "POST {ROUTE} HTTP/1.1\r\n{head}: {}\r\n\r\n{CLOUD}", CLOUD.len()).unwrap();
    client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut client = BufReader::new(client);
    read_until(&mut client, "data: { \"a\":1 }");
    let local = request(MESSAGES, "hi", json!({"model": "anthropic-local/scripted"}));
    assert_eq!(server.post(ROUTE, &local).status, 500);
    upstream.join().unwrap().socket.write_all(chunk("data: later\n\n").as_bytes()).unwrap();
    read_until(&mut client, "data: later");
}

#[test]
fn a_whole_stream_passes_unchanged() {
    let (server, _upstream) =
        plain(format!("{EVENTS}{}{}{}", chunk(EVENT), chunk(": note\n\n"), chunk("")));
    assert_eq!(server.send("POST", ROUTE, LOGIN, CLOUD).body, format!("{EVENT}: note\n\n"));
}

#[test]
fn an_upstream_that_is_absent_stalls_or_dies_gives_an_error() {
    let absent = saying("").send("POST", ROUTE, LOGIN, CLOUD);
    assert_eq!((absent.status, &absent.json()["error"]["type"]), (502, &json!("api_error")));

    let impatient = || Config { upstream_silence: Duration::from_secs(1), ..config() };
    let (server, _upstream) = gateway(Script::default(), impatient(), String::new());
    assert_eq!(server.send("POST", ROUTE, LOGIN, CLOUD).status, 504);
    let (server, _upstream) =
        gateway(Script::default(), impatient(), format!("{EVENTS}{}", chunk(EVENT)));
    assert!(server.send("POST", ROUTE, LOGIN, CLOUD).body.contains("timeout_error"));

    // Dropping the handle makes the upstream close its connection once it has written.
    let server = plain(format!("{EVENTS}{}", chunk(EVENT))).0;
    let body = server.send("POST", ROUTE, LOGIN, CLOUD).body;
    assert!(body.starts_with(&format!("{EVENT}event: error\n")), "{body}");
}

#[test]
fn only_thinking_that_hone_signed_is_cut() {
    let local = saying("Hm.</think>").whole(MESSAGES, &request(MESSAGES, "hi", json!({})));
    let own = &local["content"][0];
    let foreign = r#"{"type":"thinking", "thinking":"x","signature":"Eq1"}"#;
    let quoted = json!({"type": "text", "text": own.to_string()});
    let body = |first: &str, rest: &str| {
        format!(
            r#"{{"model": "claude-opus-5", "messages": [ {{"role":"assistant", "content": [ {first} ]}}{rest} ] }}"#
        )
    };
    let (server, upstream) = plain("HTTP/1.1 204 No Content\r\n\r\n".into());
    let sent = body(
        &format!("{own}, {own},{foreign} , {own}, {quoted}"),
        &format!(r#", {{"content":[{own}]}}"#),
    );
    server.send("POST", ROUTE, LOGIN, &sent);
    assert_eq!(upstream.join().unwrap().body, body(&format!("{foreign}, {quoted}"), ""));
}

#[test]
fn local_models_are_listed_and_never_relayed() {
    let server = saying("</think>Yes.");
    let list = server.send("GET", &format!("{BASE}/v1/models?limit=1000"), &[], "").json();
    let model = &list["data"][0]["id"];
    assert_eq!([model, &list["data"][0]["display_name"]], ["anthropic-local/scripted", "scripted"]);
    let body = request(MESSAGES, "hi", json!({"model": model}));
    let reply = server.whole(ROUTE, &body);
    assert_eq!((&reply["model"], &reply["content"][0]["text"]), (model, &json!("Yes.")));
    assert_eq!(
        server.whole(&format!("{BASE}/v1/messages/count_tokens"), &body)["input_tokens"],
        2 + TEMPLATE_TOKENS
    );
    // Anything relayed would get a 502 here.
    assert_eq!(server.post(ROUTE, &json!({"model": "anthropic-local/absent"})).status, 404);
    assert_eq!(server.post(&format!("{BASE}/v1/other"), &body).status, 404);
    assert_eq!(
        server.send("POST", ROUTE, &[], r#"{"model": "anthropic-local/scripted", "#).status,
        400
    );
}

/// Anything relayed would get a 502 in these.
#[test]
fn ids_and_aliases_run_here_and_an_unknown_name_is_not_found() {
    let server = saying("</think>Yes.");
    let status = |model: &str| {
        let body = request(MESSAGES, "hi", json!({"model": model}));
        server.send("POST", ROUTE, LOGIN, &body.to_string()).status
    };
    assert_eq!(["scripted", "SCRIPTED", "gpt-5"].map(status), [200; 3]);
    let others = ["qwen3-coder:30b", "glm-5", "anthropic/claude-opus-5", "opus"];
    assert_eq!(others.map(status), [404; 4]);
    // As on the other routes, an only model stands in for any other name that begins so.
    assert_eq!(status("claude-opus-5@2026"), 200);
    assert_eq!(status("claude-opus-5"), 502);
    for (method, body) in [("GET", ""), ("POST", "{\"text\": \"mine\"}")] {
        assert_eq!(server.send(method, &format!("{BASE}/v1/files"), LOGIN, body).status, 404);
    }
}

#[test]
fn nothing_is_relayed_with_a_dummy_token_or_another_providers() {
    let server = saying("");
    let foreign = [
        ("authorization", "Bearer hone"),
        ("authorization", "Bearer sk-or-1"),
        ("x-api-key", "ollama"),
    ];
    for headers in foreign.chunks(1).chain([&foreign[..], &[]]) {
        let answer = server.send("POST", ROUTE, headers, CLOUD);
        assert!(answer.status == 403 && answer.body.contains("nothing was sent"), "{answer:?}");
    }
    let (server, upstream) = plain("HTTP/1.1 204 No Content\r\n\r\n".into());
    server.send("POST", ROUTE, &[foreign[1], ("x-api-key", "sk-ant-dummy")], CLOUD);
    let head = upstream.join().unwrap().head;
    assert!(head.contains("sk-ant-dummy") && !head.contains("sk-or-1"), "{head}");

    let company =
        Server::new(Script::default(), Config { upstream_key_prefix: "sk-or-".into(), ..config() });
    assert_eq!(company.send("POST", ROUTE, &foreign[1..2], CLOUD).status, 502);
}
