//! A hub on loopback, with files on a second port, that misbehaves on request.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use hone_store::Hub;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};

pub const SILENCE: Duration = Duration::from_millis(1500);

/// What happens to one request for a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    DropAfter(usize),
    StallAfter(usize),
    IgnoreRange,
    FlipByte,
    Trickle,
    Status(u16),
    Gated,
    RetryAfter(u64),
    RateLimit(u64),
    /// It waits until another request for the file has come.
    AwaitCompany,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub offset: usize,
    pub authorization: Option<String>,
    pub proxied: bool,
}

#[derive(Default)]
pub struct State {
    pub files: Vec<(String, Vec<u8>)>,
    /// How often they have been replaced.
    pub commits: usize,
    pub faults: VecDeque<Fault>,
    /// For requests to the API.
    pub api_faults: VecDeque<Fault>,
    pub requests: Vec<Request>,
    pub claimed_size: Option<u64>,
    /// The request with this number, from one, gets no answer.
    pub hangs_at: Option<usize>,
}

impl State {
    fn blob_requests(&self) -> usize {
        self.requests.iter().filter(|it| it.path.starts_with("/blob/")).count()
    }
}

#[derive(Clone)]
pub struct Mock {
    pub state: Arc<Mutex<State>>,
    pub url: String,
    files_url: String,
}

impl Mock {
    pub fn start(files: &[(&str, &[u8])]) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [url, files_url] =
            listeners.each_ref().map(|it| format!("http://{}", it.local_addr().unwrap()));
        let mock = Self {
            state: Arc::new(Mutex::new(State { files: owned(files), ..State::default() })),
            url,
            files_url,
        };
        for listener in listeners {
            let mock = mock.clone();
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let mock = mock.clone();
                    thread::spawn(move || mock.answer(stream, false));
                }
            });
        }
        mock
    }

    pub fn hub(&self) -> Hub {
        let token = Some("dummy".into());
        let (endpoint, pause) = (format!("{}/", self.url), Duration::ZERO);
        Hub {
            endpoint,
            token,
            silence: SILENCE * 80,
            pause,
            piece_bytes: 1 << 20,
            cancelled: Arc::default(),
        }
    }

    /// A new commit, with these files alone.
    pub fn publish(&self, files: &[(&str, &[u8])]) {
        let mut state = self.state.lock().unwrap();
        state.files = owned(files);
        state.commits += 1;
    }

    pub fn plan(&self, faults: &[Fault]) {
        self.state.lock().unwrap().faults = faults.iter().copied().collect();
    }

    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    /// Where each request for a file's bytes started.
    pub fn take_offsets(&self) -> Vec<usize> {
        let requests = self.take_requests().into_iter();
        requests.filter(|it| it.path.starts_with("/blob/")).map(|it| it.offset).collect()
    }

    fn answer(&self, mut stream: TcpStream, proxied: bool) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        if lines[0].starts_with("CONNECT") {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            return self.answer(stream, true);
        }
        let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name));
        let path = lines[0].split(' ').nth(1).unwrap().to_owned();
        let range = header("range: bytes=").and_then(|it| it.split_once('-'));
        let range =
            range.map(|(first, last)| first.parse().unwrap()..last.parse::<usize>().unwrap() + 1);
        let offset = range.as_ref().map_or(0, |it| it.start);
        let authorization = header("authorization: ").map(String::from);
        let mut state = self.state.lock().unwrap();
        state.requests.push(Request { path: path.clone(), offset, authorization, proxied });
        if state.hangs_at == Some(state.requests.len()) {
            drop(state);
            return thread::sleep(Duration::MAX);
        }

        let (status, headers, body) = if let Some(name) = path.strip_prefix("/blob/") {
            let file = state.files.iter().find(|it| it.0 == name.replace("%20", " "));
            let (bytes, fault) = (file.unwrap().1.clone(), state.faults.pop_front());
            let seen = state.blob_requests();
            drop(state);
            while fault == Some(Fault::AwaitCompany)
                && self.state.lock().unwrap().blob_requests() == seen
            {
                thread::sleep(Duration::from_millis(5));
            }
            return send_file(stream, bytes, range, fault);
        } else if let Some(fault) = state.api_faults.pop_front() {
            return send_file(stream, Vec::new(), None, Some(fault));
        } else if let Some((_, rest)) = path.split_once("/resolve/") {
            let name = rest.split_once('/').unwrap().1;
            (307, format!("location: /cache/{name}\r\n"), Value::Null)
        } else if let Some(name) = path.strip_prefix("/cache/") {
            (302, format!("location: {}/blob/{name}\r\n", self.files_url), Value::Null)
        } else if path.contains("absent") {
            (401, String::new(), Value::Null)
        } else if path.ends_with("/revision/main") {
            (200, String::new(), json!({"sha": format!("{:x}", 0xc0ffee + state.commits)}))
        } else if path.ends_with("?recursive=true") {
            (200, "link: </page2>; rel=\"next\"\r\n".into(), listing(&state, 0..1))
        } else {
            (200, String::new(), listing(&state, 1..state.files.len()))
        };
        let body = body.to_string();
        let _ = write!(stream, "{}{headers}\r\n{body}", head(status, body.len()));
    }
}

fn owned(files: &[(&str, &[u8])]) -> Vec<(String, Vec<u8>)> {
    files.iter().map(|(name, bytes)| (name.to_string(), bytes.to_vec())).collect()
}

fn head(status: u16, len: usize) -> String {
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {len}\r\n")
}

fn listing(state: &State, range: Range<usize>) -> Value {
    let hex = |algorithm, bytes: &[u8]| -> String {
        digest(algorithm, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    };
    let entry = |(path, bytes): &(String, Vec<u8>)| {
        let blob = [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
        let lfs = (!path.ends_with(".json")).then(|| json!({"oid": hex(&SHA256, bytes)}));
        let size = state.claimed_size.unwrap_or(bytes.len() as u64);
        json!({"path": path, "size": size, "oid": hex(&SHA1_FOR_LEGACY_USE_ONLY, &blob), "lfs": lfs})
    };
    state.files[range].iter().map(entry).collect()
}

fn send_file(
    mut stream: TcpStream,
    mut bytes: Vec<u8>,
    range: Option<Range<usize>>,
    fault: Option<Fault>,
) {
    if fault == Some(Fault::FlipByte) {
        *bytes.last_mut().unwrap() ^= 1;
    }
    let (status, header, body) = match (fault, range) {
        (Some(Fault::Status(status)), _) => (status, String::new(), &[][..]),
        (Some(Fault::Gated), _) => (403, "x-error-code: GatedRepo\r\n".into(), &[][..]),
        (Some(Fault::RetryAfter(seconds)), _) => {
            (429, format!("retry-after: {seconds}\r\n"), &[][..])
        }
        (Some(Fault::RateLimit(seconds)), _) => (
            429,
            format!("RateLimit: \"api\";r=9;t=900, \"resolvers\";r=0;t={seconds}\r\n"),
            &[][..],
        ),
        (Some(Fault::IgnoreRange), _) | (_, None) => (200, String::new(), &bytes[..]),
        (_, Some(range)) => (206, String::new(), &bytes[range]),
    };
    let _ = write!(stream, "{}{header}\r\n", head(status, body.len()));
    match fault {
        Some(Fault::DropAfter(len)) => _ = stream.write_all(&body[..len]),
        Some(Fault::StallAfter(len)) => {
            let _ = stream.write_all(&body[..len]);
            thread::sleep(SILENCE * 100);
        }
        Some(Fault::Trickle) => {
            for chunk in body.chunks(body.len() / 10) {
                thread::sleep(SILENCE / 7);
                let _ = stream.write_all(chunk);
            }
        }
        _ => _ = stream.write_all(body),
    }
}
