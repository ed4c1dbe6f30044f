//! What a large body costs. Each test runs again in a process of its own, and reads its peak.

#![cfg(target_os = "linux")]

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::images;
use crate::scripted::{Fault, Script};
use crate::support::*;

const ALONE: &str = "HONE_TEST_ALONE";
/// Where a body has its long list.
const LIST: &str = "LIST";

/// Whether this is the test's own process. If not, that has been run and has passed.
fn is_alone() -> bool {
    if std::env::var_os(ALONE).is_some() {
        return true;
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut test = Command::new(std::env::current_exe().unwrap());
    let output = test.args(["--exact", &name, "--nocapture"]).env(ALONE, "1").output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(said.contains("1 passed"), "{said}");
    print!("{said}");
    false
}

fn peak_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kilobytes = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next();
    kilobytes.unwrap().parse::<usize>().unwrap() << 10
}

struct Meter {
    server: Server,
    at_rest: usize,
}

impl Meter {
    fn new() -> Self {
        let server = saying("");
        server.whole(CHAT, &request(CHAT, "hi", json!({})));
        Self { server, at_rest: peak_bytes() }
    }

    /// Sends `body` with `bytes` of `item`s as its list, never holding it whole, and expects
    /// `words` in the answer.
    fn send(&self, path: &str, body: &str, item: &str, bytes: usize, words: &str) {
        let (head, tail) = body.split_once(&format!("\"{LIST}\"")).unwrap();
        let (open, close) = if item.contains(':') { ('{', '}') } else { ('[', ']') };
        let (head, tail) = (format!("{head}{open}"), format!("{item}{close}{tail}"));
        let part = format!("{item},").repeat(1000);
        let parts = bytes / part.len();
        let length = head.len() + parts * part.len() + tail.len();
        let mut socket = TcpStream::connect(&self.server.url["http://".len()..]).unwrap();
        let headers = format!("host: localhost\r\nconnection: close\r\ncontent-length: {length}");
        write!(socket, "POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{head}").unwrap();
        (0..parts).for_each(|_| socket.write_all(part.as_bytes()).unwrap());
        socket.write_all(tail.as_bytes()).unwrap();
        let mut answer = String::new();
        BufReader::new(socket).read_to_string(&mut answer).unwrap();
        assert!(answer.contains(words), "{path} {body}: {answer}");
        let multiple = (peak_bytes() - self.at_rest) as f64 / length as f64;
        println!("{multiple:.1} times the body, after {path} {body}");
        assert!(multiple < 5.0);
    }
}

#[test]
fn token_ids_cost_a_small_multiple_of_the_body() {
    if is_alone() {
        let body = json!({"prompt": LIST}).to_string();
        Meter::new().send(COMPLETIONS, &body, "1", 20_000_000, "10000001 tokens > 8192");
    }
}

#[test]
fn an_ignored_field_costs_a_small_multiple_of_the_body_in_every_route() {
    if !is_alone() {
        return;
    }
    let meter = Meter::new();
    let gateway = "/inference/anthropic/proxies/claude-code/v1/messages";
    let routes = [CHAT, COMPLETIONS, RESPONSES, MESSAGES].map(|route| (route, route));
    for (path, route) in
        [("/v1/messages/count_tokens", MESSAGES), (gateway, MESSAGES)].into_iter().chain(routes)
    {
        // Responses repeat this field.
        let more = json!({"metadata": LIST, "model": "anthropic-local/scripted"});
        meter.send(path, &request(route, "hi", more).to_string(), "[1]", 8_000_000, "200 OK");
    }
}

#[test]
fn a_long_list_in_a_field_that_is_read_is_refused_before_it_is_parsed() {
    if !is_alone() {
        return;
    }
    let meter = Meter::new();
    let tool = json!({"name": "a", "input_schema": {"enum": LIST}});
    for (route, more, item) in [
        (COMPLETIONS, json!({"prompt": LIST}), "[1]"),
        (COMPLETIONS, json!({"stop": LIST}), r#""a""#),
        (COMPLETIONS, json!({"logit_bias": LIST}), r#""1":1"#),
        (CHAT, json!({"chat_template_kwargs": {"a": LIST}}), "[1]"),
        (RESPONSES, json!({"input": LIST}), "{}"),
        (MESSAGES, json!({"tools": [tool]}), "[1]"),
    ] {
        let body = request(route, "hi", more).to_string();
        meter.send(route, &body, item, 4_000_000, "past the limit of 250000 JSON values");
    }
}

#[test]
fn damaged_images_and_bombs_are_refused_in_little_memory_while_another_request_runs() {
    if !is_alone() {
        return;
    }
    let server = images::seeing(Script {
        fault: Some((1, Fault::Stalls(Duration::from_secs(2)))),
        ..Script::saying("</think>Unharmed.")
    });
    let plain = request(CHAT, "hi", json!({}));
    server.whole(CHAT, &plain);
    let (bad_files, at_rest) = (images::bad_files(), peak_bytes());
    let mut other = server.open(CHAT, &request(CHAT, "hi", json!({"stream": true})).to_string());
    read_until(&mut other, "assistant");
    for (route, (file, cause)) in
        CONVERSATIONS.iter().flat_map(|route| bad_files.iter().map(move |it| (route, it)))
    {
        let answer = server.post(route, &images::question(route, images::part(route, file)));
        assert!(answer.status == 400 && answer.message().contains(cause), "{cause}: {answer:?}");
    }
    let growth = peak_bytes() - at_rest;
    assert!(growth < 16 << 20, "{growth} bytes");
    read_until(&mut other, "[DONE]");
    assert_eq!(server.model.jobs().len(), 2);
}
