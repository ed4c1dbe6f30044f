//! Replies that are slow, cut off, broken or abandoned.

use std::time::Duration;

use hone_chat::Failure;
use hone_server::Config;
use serde_json::json;

use crate::scripted::{Fault, Script};
use crate::support::*;

const FOR_EVER: Fault = Fault::Stalls(Duration::from_secs(3600));

fn with_fault(after: usize, fault: Fault) -> Server {
    let script = Script { fault: Some((after, fault)), ..Script::saying("Hm.</think>Yes.") };
    Server::new(script, Config { keep_alive: Duration::from_millis(10), ..config() })
}

#[test]
fn headers_and_real_events_come_while_the_model_is_silent() {
    let server = with_fault(0, FOR_EVER);
    let beats = [
        (CHAT, r#""delta":{}"#),
        (COMPLETIONS, r#""text":"""#),
        (RESPONSES, "event: response.in_progress"),
        (OLLAMA_CHAT, r#""content":""},"done":false"#),
        (MESSAGES, "event: ping"),
        (MESSAGES, r#"{"type":"thinking_delta","thinking":""}"#),
    ];
    for (route, beat) in beats {
        let mut socket =
            server.open(route, &request(route, "hi", json!({"stream": true})).to_string());
        read_until(&mut socket, "200 OK");
        (0..3).for_each(|_| read_until(&mut socket, beat));
    }
}

#[test]
fn work_stops_when_the_client_leaves() {
    // While queued, in prefill and in decode.
    for after in [0, 1, 3] {
        let server = with_fault(after, FOR_EVER);
        for (count, stream) in [(1, true), (2, false)] {
            let socket =
                server.open(CHAT, &request(CHAT, "hi", json!({"stream": stream})).to_string());
            while server.model.jobs().len() < count {
                std::thread::sleep(Duration::from_millis(2));
            }
            drop(socket);
            assert!(server.model.sees_cancelled(count));
        }
    }
}

#[test]
fn a_failure_in_mid_reply_is_an_error_event() {
    let out_of_pages = Fault::Fails(Failure::Busy("out of memory".into()));
    for (fault, status, cause) in
        [(out_of_pages, 503, "out of memory"), (Fault::Crashes, 500, "stopped")]
    {
        let server = with_fault(2, fault);
        for route in CONVERSATIONS {
            let body = request(route, "hi", json!({}));
            let last = server.stream(route, &body).pop().unwrap();
            let error =
                if route == RESPONSES { &last["response"]["error"] } else { &last["error"] };
            assert!(error["message"].as_str().unwrap().contains(cause), "{last}");
            let whole = server.post(route, &body);
            assert_eq!(
                (whole.status, whole.headers.contains_key("retry-after")),
                (status, status == 503)
            );
        }
    }
}

#[test]
fn a_call_that_is_cut_off_is_reported_so() {
    let server = saying(&format!("</think>{}", call("write", "text", &"line\n".repeat(40))));
    let reply = |route| {
        server
            .whole(route, &request(route, "hi", json!({"tools": [tool(route)], "max_tokens": 44})))
    };
    let chat = reply(CHAT)["choices"][0].take();
    assert_eq!(chat["finish_reason"], "length");
    assert_eq!(chat["message"]["tool_calls"][0]["function"]["arguments"], r#"{"text":"line\nli"#);
    let response = reply(RESPONSES);
    assert_eq!([&response["status"], &response["output"][0]["status"]], ["incomplete"; 2]);
    let message = reply(MESSAGES);
    assert_eq!(
        (&message["stop_reason"], &message["content"][0]["input"]),
        (&json!("max_tokens"), &json!({}))
    );
}
