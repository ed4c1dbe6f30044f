//! A scratch home, and a server in it on a port of its own.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

pub const DENSE: &str = "tiny-llama-q4_k_m";
pub const HYBRID: &str = "tiny-qwen35moe-q4_k_m";
pub const SLIDING: &str = "tiny-gemma3-q4_k_m";
/// One for each way in which a model keeps its context.
pub const KINDS: [&str; 3] = [DENSE, HYBRID, SLIDING];

/// The variable that names the user's own folder.
pub const USER_HOME: &str = if cfg!(windows) { "USERPROFILE" } else { "HOME" };

pub fn model(id: &str) -> PathBuf {
    hone_testkit::preset(id.trim_end_matches("-q4_k_m"), "q4_k_m")
}

/// The same weights, with a window that no reply will fill.
pub fn long_model(id: &str) -> PathBuf {
    hone_testkit::preset_with(id.trim_end_matches("-q4_k_m"), "q4_k_m", &["--context", "500000"])
}

pub struct Home(TempDir);

pub struct Server<'a> {
    home: &'a Home,
    pub process: Child,
    pub port: u16,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub headers: String,
    pub body: String,
}

impl Home {
    /// With two models stored, one thread, no tuning, and a window that no reply will fill.
    pub fn new() -> Self {
        Self::with(&[DENSE, HYBRID])
    }

    pub fn with(models: &[&str]) -> Self {
        let home = Self::empty();
        home.configure("");
        for &id in models {
            assert_eq!(home.run(&["pull", long_model(id).to_str().unwrap()]).trim(), id);
        }
        home
    }

    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Empty until a server has started.
    pub fn token(&self) -> String {
        fs::read_to_string(self.path("token")).unwrap_or_default().trim().into()
    }

    pub fn configure(&self, more: &str) {
        let text = format!("device = 'cpu'\nthreads = 1\ntune = false\ncontext = 500000\n{more}");
        fs::write(self.path("config.toml"), text).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hone"));
        command.args(arguments).env_clear().current_dir(self.0.path()).stdin(Stdio::null());
        command.env("HONE_HOME", self.0.path()).env("HF_ENDPOINT", "http://127.0.0.1:1");
        // Windows opens no socket without it.
        command.envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
        command
    }

    pub fn output(&self, arguments: &[&str], input: &str) -> (String, String, Option<i32>) {
        fs::write(self.path("input"), input).unwrap();
        let mut command = self.command(arguments);
        let output = command.stdin(File::open(self.path("input")).unwrap()).output();
        let Output { stdout, stderr, status } = output.unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8(it).unwrap());
        (stdout, stderr, status.code())
    }

    /// The stdout of a command that must succeed.
    pub fn run(&self, arguments: &[&str]) -> String {
        let (stdout, stderr, code) = self.output(arguments, "");
        assert_eq!(code, Some(0), "{arguments:?}: {stderr}");
        stdout
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// Checks that a command fails as every command should, and names `cause`.
    pub fn refuses(&self, arguments: &[&str], cause: &str) -> String {
        let (stdout, stderr, code) = self.output(arguments, "");
        assert!(
            matches!(code, Some(1 | 2)) && stdout.is_empty(),
            "{arguments:?}: {code:?} {stderr}"
        );
        assert!(stderr.starts_with("error:") && stderr.contains(cause), "{arguments:?}: {stderr}");
        stderr
    }

    pub fn serve(&self, flags: &[&str]) -> Server<'_> {
        self.serve_with(self.command(&[&["serve", "--port", "0"], flags].concat()))
    }

    pub fn serve_with(&self, mut command: Command) -> Server<'_> {
        let process = command.stderr(File::create(self.path("log")).unwrap()).spawn();
        let mut server = Server { home: self, process: process.unwrap(), port: 0 };
        server.port = wait_for("the server to listen", || {
            let log = server.log();
            assert!(server.process.try_wait().unwrap().is_none(), "{log}");
            log.split_once("http://127.0.0.1:")?.1.split_once(['\n', ','])?.0.parse().ok()
        });
        server
    }
}

impl Server<'_> {
    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path("log")).unwrap()
    }

    /// Sends a request, whose answer ends with the connection.
    pub fn open(&self, method: &str, route: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let token = self.home.token();
        let head = format!(
            "{method} {route} HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\n\
             X-Hone-Token: {token}"
        );
        stream
            .write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
            .unwrap();
        stream
    }

    pub fn get(&self, route: &str) -> Reply {
        Reply::read(self.open("GET", route, ""))
    }

    pub fn post(&self, route: &str, body: &Value) -> Reply {
        Reply::read(self.open("POST", route, &body.to_string()))
    }

    /// A text completion that must succeed.
    pub fn complete(&self, id: &str, prompt: &[u32], max_tokens: usize) -> Value {
        let reply = self.post("/v1/completions", &completion(id, prompt, max_tokens));
        assert_eq!(reply.status, 200, "{reply:?}\n{}", self.log());
        reply.json()
    }

    /// Starts a reply that runs for as long as the test lets it, and waits until it runs.
    pub fn occupy(&self, id: &str) -> TcpStream {
        // The engine may still count a request that has just been answered.
        let before = wait_for("ended requests are no longer counted", || {
            let model = self.loaded().into_iter().find(|it| it["id"] == id);
            let open = model.map_or(0.0, |it| it["requests"].as_f64().unwrap());
            Some(self.metric(id, "requests_running")).filter(|&running| running <= open)
        });
        let stream =
            self.open("POST", "/v1/completions", &completion(id, &[1], 1 << 20).to_string());
        wait_until("the request runs", || self.metric(id, "requests_running") > before);
        stream
    }

    pub fn metric(&self, id: &str, name: &str) -> f64 {
        let (text, start) = (self.get("/metrics").body, format!("hone_{name}{{model=\"{id}\"}} "));
        text.lines().find_map(|line| line.strip_prefix(&start)).expect(name).parse().unwrap()
    }

    pub fn loaded(&self) -> Vec<Value> {
        self.get("/hone/ps").json()["models"].as_array().unwrap().clone()
    }

    pub fn model_process(&self) -> u32 {
        self.loaded()[0]["pid"].as_u64().unwrap() as u32
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Reply {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (headers, body) = text.split_once("\r\n\r\n").unwrap();
        Self {
            status: headers[9..12].parse().unwrap(),
            headers: headers.to_lowercase(),
            body: body.into(),
        }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn error(&self) -> String {
        self.json()["error"]["message"].as_str().unwrap().into()
    }
}

pub fn completion(id: &str, prompt: &[u32], max_tokens: usize) -> Value {
    json!({"model": id, "prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": true})
}

pub fn cached(reply: &Value) -> u64 {
    reply["timings"]["cache_n"].as_u64().unwrap()
}

pub fn tokens(seed: u64, len: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u32(32..127)).collect()
}

/// A copy of a model with its bytes edited.
pub fn edited(id: &str, to: &Path, edit: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut bytes = fs::read(long_model(id)).unwrap();
    edit(&mut bytes);
    let _ = fs::remove_file(to);
    fs::write(to, bytes).unwrap();
    to.to_str().unwrap().into()
}

pub fn position(bytes: &[u8], part: &[u8]) -> usize {
    bytes.windows(part.len()).position(|window| window == part).unwrap()
}

/// Where a tensor of the dense model has its data.
pub fn tensor_position(bytes: &[u8], name: &str) -> usize {
    let graph = hone_testkit::preset_graph("tiny-llama", "q4_k_m");
    position(bytes, &graph.weights().iter().find(|it| it.name() == name).unwrap().bytes(0..1)[..64])
}

#[cfg(unix)]
pub fn signal(name: &str, process: u32) {
    let kill = Command::new("sh").arg("-c").arg(format!("kill -{name} {process}")).status();
    assert!(kill.unwrap().success());
}

/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(25));
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
