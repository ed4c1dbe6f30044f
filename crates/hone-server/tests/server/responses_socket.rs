//! Responses over a WebSocket.

use std::net::TcpStream;
use std::time::Duration;

use hone_server::Config;
use serde_json::{Value, json};
use tungstenite::{ClientRequestBuilder, Error, HandshakeError, Message, WebSocket};

use crate::scripted::{Fault, Script, Scripted};
use crate::support::*;

struct Socket(WebSocket<TcpStream>);

impl Socket {
    /// Or the status of the refusal.
    fn open(server: &Server, headers: &[(&str, &str)]) -> Result<Self, u16> {
        let address = &server.url["http://".len()..];
        let request =
            ClientRequestBuilder::new(format!("ws://{address}{RESPONSES}").parse().unwrap());
        let request =
            headers.iter().fold(request, |it, &(name, value)| it.with_header(name, value));
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(HandshakeError::Failure(Error::Http(response))) => Err(response.status().into()),
            Err(error) => panic!("{error}"),
        }
    }

    fn create(&mut self, mut body: Value) {
        body["type"] = "response.create".into();
        self.0.send(Message::text(body.to_string())).unwrap();
    }

    /// Up to the next that ends a reply.
    fn events(&mut self) -> Vec<Value> {
        let (mut events, ends) = (Vec::<Value>::new(), ["response.completed", "error"]);
        while events.last().is_none_or(|event| !ends.iter().any(|end| event["type"] == *end)) {
            events.push(serde_json::from_str(self.0.read().unwrap().to_text().unwrap()).unwrap());
        }
        events
    }

    fn ask(&mut self, body: Value) -> Value {
        self.create(body);
        self.events().pop().unwrap()
    }
}

#[test]
fn a_warm_up_and_its_sequel_give_the_events_and_the_prompt_of_one_request() {
    let server = saying(&format!("Hm.</think>a\nb\n{}", call("write", "text", "a")));
    let (mut socket, tools) = (Socket::open(&server, &[]).unwrap(), json!([tool(RESPONSES)]));
    let [rules, task] = [("developer", "Rules."), ("user", "go")]
        .map(|(role, text)| json!({"role": role, "content": text}));
    let warm =
        socket.ask(json!({"input": [rules], "tools": tools, "generate": false, "store": false}));
    assert_eq!(
        (&warm["type"], &warm["response"]["output"]),
        (&json!("response.completed"), &json!([]))
    );

    socket.create(
        json!({"input": [task], "tools": tools, "previous_response_id": warm["response"]["id"]}),
    );
    let events = socket.events();
    let expected = server.stream(RESPONSES, &json!({"input": [rules, task], "tools": tools}));
    assert_eq!(
        (kinds(&events), joined(&events, "/delta")),
        (kinds(&expected), joined(&expected, "/delta"))
    );
    let jobs = server.model.jobs();
    assert_eq!(jobs[1].1, jobs[2].1);
}

#[test]
fn what_is_not_stored_is_known_only_to_its_own_socket() {
    let server = saying("");
    let [mut own, mut other] = [(); 2].map(|()| Socket::open(&server, &[]).unwrap());
    for (store, elsewhere, status) in [(false, "error", 400), (true, "response.completed", 200)] {
        let id = own.ask(json!({"input": "a", "store": store}))["response"]["id"].take();
        let next = json!({"input": "b", "previous_response_id": id});
        assert_eq!(own.ask(next.clone())["type"], "response.completed");
        assert_eq!(other.ask(next.clone())["type"], elsewhere);
        assert_eq!(server.post(RESPONSES, &next).status, status);
    }
}

#[test]
fn a_bad_message_gets_an_error_and_the_socket_goes_on() {
    let server = saying("");
    let mut socket = Socket::open(&server, &[]).unwrap();
    for (message, status, cause) in [
        ("{", 400, "no valid JSON"),
        (r#"{"type": "response.steer"}"#, 400, "\"response.steer\", which is not supported"),
        (r#"{"type": "response.create", "stream_id": 7}"#, 400, "stream_id is invalid"),
        (r#"{"type": "response.create", "model": "absent"}"#, 404, "no model"),
    ] {
        socket.0.send(Message::text(message)).unwrap();
        let event = socket.events().pop().unwrap();
        let says_why = event["error"]["message"].as_str().unwrap().contains(cause);
        assert!(event["status"] == status && says_why, "{event}");
    }
    assert_eq!(socket.ask(json!({"input": "a"}))["type"], "response.completed");

    // The header of a text frame of 4 GiB.
    let header = [&[0x81, 0xff][..], &(4_u64 << 30).to_be_bytes(), &[0; 4]].concat();
    std::io::Write::write_all(socket.0.get_mut(), &header).unwrap();
    assert!(socket.events()[0]["error"]["message"].as_str().unwrap().contains("too long"));
}

#[test]
fn streams_run_at_once_each_in_order_and_end_with_the_socket() {
    let model = Scripted::new(WINDOW, |prompt| {
        let fault =
            prompt.contains("stall").then_some((1, Fault::Stalls(Duration::from_secs(3600))));
        Script { fault, ..Script::default() }
    });
    let server = Server { url: model.serve(config()), model };
    let mut socket = Socket::open(&server, &[]).unwrap();
    for (id, input) in [("a", "stall"), ("a", "behind"), ("b\"", "first"), ("b\"", "second")] {
        socket.create(json!({"stream_id": id, "input": input, "metadata": {"input": input}}));
    }
    for input in ["first", "second"] {
        let last = socket.events().pop().unwrap();
        assert_eq!([&last["stream_id"], &last["response"]["metadata"]["input"]], ["b\"", input]);
    }
    (0..63).for_each(|_| socket.create(json!({"stream_id": "a", "input": "behind"})));
    assert_eq!(socket.events().pop().unwrap()["status"], 503);
    while server.model.jobs().len() < 3 {
        std::thread::sleep(Duration::from_millis(2));
    }
    drop(socket);
    assert!(server.model.sees_cancelled(1));
    assert!(server.model.jobs().iter().all(|job| !job.1.contains("behind")));
}

#[test]
fn the_upgrade_needs_the_key_and_an_allowed_origin() {
    let allowed_origins = vec!["https://mine.example".into()];
    let config = Config { api_key: Some("secret".into()), allowed_origins, ..config() };
    let (server, key) = (Server::new(Script::default(), config), ("x-api-key", "secret"));
    let refusal = |headers: &[(&str, &str)]| Socket::open(&server, headers).err();
    assert_eq!(refusal(&[]), Some(401));
    assert_eq!(refusal(&[key, ("origin", "https://site.example")]), Some(403));
    assert_eq!(refusal(&[key, ("origin", "https://mine.example")]), None);
    assert_eq!(server.send("GET", RESPONSES, &[key], "").status, 426);
}
