//! The official Python clients, on a model that reasons and speaks before it calls.

use hone_server::Config;

use crate::scripted::{Fault, MODEL, Script, Scripted};
use crate::support::{call, config};

#[test]
fn the_official_clients_finish_their_tool_loops() {
    let model = Scripted::new(8192, |prompt| {
        let reply = match prompt.contains("<|im_start|>tool") {
            true => r#"{"sky": "sunny"}"#.into(),
            false => call("weather", "city", "Oslo"),
        };
        // Long enough for keep-alives, which the clients must take in their stride.
        let fault = Some((1, Fault::Stalls(std::time::Duration::from_millis(50))));
        let thought = if prompt.ends_with("</think>\n") { "" } else { "Let me see.</think>" };
        Script { fault, ..Script::saying(&format!("{thought}{reply}")) }
    });
    let url = model.serve(Config { keep_alive: std::time::Duration::from_millis(10), ..config() });
    hone_testkit::run_clients(&[&url, MODEL, "--reasoning", "Let me see."]);
}

#[test]
fn ollamas_client_finishes_its_tool_loops() {
    let model = Scripted::new(8192, |prompt| {
        let reply = match prompt.contains("tool\nsunny") {
            true => r#"{"sky": "sunny"}"#.into(),
            false => call("weather", "city", "Oslo"),
        };
        let fault = Some((1, Fault::Stalls(std::time::Duration::from_millis(50))));
        Script { fault, ..Script::saying(&format!("Let me see.</think>{reply}")) }
    });
    let url = model.serve(Config { keep_alive: std::time::Duration::from_millis(10), ..config() });
    hone_testkit::run_with_clients("check_ollama", &[&url, "--tools", MODEL]);
}
