//! The official Python clients, on a model that reasons and speaks before it calls.

use std::time::Duration;

use hone_server::Config;

use crate::scripted::{Fault, MODEL, Script, Scripted};
use crate::support::{call, config};

/// It calls a tool, and answers once its prompt has `result`.
fn serve_tool_loop(result: &'static str) -> String {
    let model = Scripted::new(8192, move |prompt| {
        let reply = match prompt.contains(result) {
            true => r#"{"sky": "sunny"}"#.into(),
            false => call("weather", "city", "Oslo"),
        };
        // Long enough for keep-alives, which the clients must take in their stride.
        let fault = Some((1, Fault::Stalls(Duration::from_millis(50))));
        let thought = if prompt.ends_with("</think>\n") { "" } else { "Let me see.</think>" };
        Script { fault, ..Script::saying(&format!("{thought}{reply}")) }
    });
    model.serve(Config { keep_alive: Duration::from_millis(10), ..config() })
}

#[test]
fn the_official_clients_finish_their_tool_loops() {
    let url = serve_tool_loop("<|im_start|>tool");
    hone_testkit::run_clients(&[&url, MODEL, "--reasoning", "Let me see."]);
}

#[test]
fn ollamas_client_finishes_its_tool_loops() {
    let url = serve_tool_loop("tool\nsunny");
    hone_testkit::run_with_clients("check_ollama", &[&url, "--tools", MODEL]);
}
