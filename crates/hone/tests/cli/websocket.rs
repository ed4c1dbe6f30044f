//! WebSockets, while the server stops.

use serde_json::{Value, json};
use tungstenite::Message;

use crate::rig::{DENSE, Home, signal};

#[test]
fn a_drain_finishes_a_running_reply_and_waits_for_no_idle_socket() {
    let home = Home::with(&[DENSE]);
    let mut server = home.serve(&[]);
    let url = format!("ws://127.0.0.1:{}/v1/responses", server.port);
    let [mut busy, _idle] = [(); 2].map(|()| tungstenite::connect(&url).unwrap().0);
    let request = json!({"type": "response.create", "input": "a", "max_output_tokens": 200, "ignore_eos": true});
    busy.send(Message::text(request.to_string())).unwrap();
    busy.read().unwrap();
    signal("TERM", server.process.id());
    let last = std::iter::from_fn(|| busy.read().ok()).last().unwrap();
    let last: Value = serde_json::from_str(last.to_text().unwrap()).unwrap();
    assert_eq!(last["response"]["usage"]["output_tokens"], 200, "{last}");
    assert!(server.process.wait().unwrap().success());
}
