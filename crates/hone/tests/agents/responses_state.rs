//! Clients that send each request only what is new.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::json;

use crate::sandbox::{CLIENTS, Sandbox, read};
use crate::server::Template;
use crate::session::{Client, call, connect, has_tools, serve, task};

/// Codex falls back to HTTP in silence, so a relay records what it sends.
pub fn codex_over_a_websocket(client: &Client, sandbox: &Sandbox) {
    connect(client, sandbox);
    let file = sandbox.work("made.txt");
    let write = (client.write)(file.to_str().unwrap(), "written over a WebSocket");
    let server = serve(sandbox, Template::DropsReasoning, move |_| vec![write.clone()]);
    let sent = relay("127.0.0.1:10101");
    let settings = [
        "--config=model_providers.hone.supports_websockets=true",
        "--config=model_providers.hone.base_url='http://127.0.0.1:10101/v1'",
    ];
    let output = sandbox.run(&[client.command, &settings, &[&task(1)]].concat());
    assert!(read(&file).contains("over a WebSocket") && output.contains("DONE-1."), "{output}");

    let (sent, exchanges) = (sent.lock().unwrap(), server.exchanges());
    let count = |start: &str| String::from_utf8_lossy(&sent).matches(start).count();
    assert_eq!([count("GET /v1/responses "), count("POST /v1/")], [1, 0], "{output}");
    let turns = Vec::from_iter(exchanges.iter().filter(|it| has_tools(&it.prompt)));
    let [.., first, second] = &turns[..] else { panic!("{} requests with tools", turns.len()) };
    println!(
        "{:?} tokens cached of each prompt",
        Vec::from_iter(turns.iter().map(|it| (it.cached, it.tokens.len())))
    );
    assert!(second.cached * 10 >= first.tokens.len() * 9);
}

/// To hone's usual port. It gives all that clients have sent.
fn relay(address: &str) -> Arc<Mutex<Vec<u8>>> {
    let (listener, sent) = (TcpListener::bind(address).unwrap(), Arc::<Mutex<Vec<u8>>>::default());
    let record = sent.clone();
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let (server, record) = (TcpStream::connect("127.0.0.1:10100").unwrap(), record.clone());
            thread::spawn(move || {
                thread::scope(|scope| {
                    scope.spawn(|| io::copy(&mut &server, &mut &client));
                    let mut bytes = [0; 4096];
                    while let Ok(length @ 1..) = (&client).read(&mut bytes) {
                        record.lock().unwrap().extend(&bytes[..length]);
                        (&server).write_all(&bytes[..length]).unwrap();
                    }
                });
            });
        }
    });
    sent
}

pub fn agents_sdk(sandbox: &Sandbox) {
    let server = serve(sandbox, Template::DropsReasoning, |_| {
        vec![call("weather", json!({"city": "Oslo"}))]
    });
    let python = format!("{CLIENTS}/../openai-agents/bin/python");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/clients/check_agents_sdk.py");
    let output = sandbox.run(&[
        &python,
        script,
        "http://127.0.0.1:10100",
        &server.info.id,
        &task(1),
        &task(2),
    ]);
    assert!(output.matches("DONE-2.").count() == 3 && !output.contains("Traceback"), "{output}");
    let last_turns = server
        .exchanges()
        .into_iter()
        .map(|it| it.prompt)
        .filter(|it| it.matches("sunny").count() == 2);
    let last_turns = Vec::from_iter(last_turns);
    assert!(
        last_turns.len() == 3
            && last_turns.iter().all(|it| it.contains("DONE-1.") && *it == last_turns[0])
    );
}
