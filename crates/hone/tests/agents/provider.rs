//! A mock of another provider and of the gateway's upstream, which notes every request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::sandbox::Sandbox;

/// As `foreign.json` has it.
pub const ADDRESS: &str = "127.0.0.1:10200";
const REFUSAL: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\ncontent-length: 2\r\nconnection: close\r\n\r\n{}";

#[derive(Clone, Default)]
pub struct Provider(Arc<Mutex<Vec<String>>>);

impl Provider {
    pub fn start() -> Self {
        let (listener, provider) = (TcpListener::bind(ADDRESS).unwrap(), Self::default());
        let listening = provider.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let provider = listening.clone();
                thread::spawn(move || provider.refuse(socket));
            }
        });
        provider
    }

    pub fn requests(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    /// Runs a command until a request with this text has come.
    pub fn hears(&self, sandbox: &Sandbox, words: &[&str], text: &str) {
        let mut agent = sandbox.spawn(words);
        sandbox.wait_until(|| self.requests().iter().any(|request| request.contains(text)));
        agent.kill().and_then(|()| agent.wait()).unwrap();
    }

    fn refuse(&self, mut socket: TcpStream) {
        let mut reader = BufReader::new(&socket);
        let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let head: String = lines.map(|line| line.to_lowercase() + "\n").collect();
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = Vec::new();
        let _ = reader.take(length.unwrap_or(0)).read_to_end(&mut body);
        self.0.lock().unwrap().push(head + &String::from_utf8_lossy(&body));
        let _ = socket.write_all(REFUSAL);
    }
}
