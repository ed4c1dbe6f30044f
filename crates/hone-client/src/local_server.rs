//! Finding the server that runs from this home, and talking to it.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hone_files::{Durability, Lock, replace};
use hone_messages::{Error, Result, Slowdown};
use hone_server::AdminToken;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ureq::http::Response;
use ureq::{Agent, Body, RequestBuilder};

use crate::other_version::Program;

const STATUS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct LocalServer {
    address: SocketAddr,
    pub api_key: Option<String>,
    token: String,
    /// The passing server of `hone launch` has none.
    pub has_app: bool,
    /// Names its lock, since the next server may take the port while this one still saves.
    run: u64,
    #[serde(default)]
    program: Program,
}

/// Tells other commands of a server. It counts only while its lock is held, so a server that was
/// killed leaves nothing that misleads.
pub struct Registration {
    path: PathBuf,
    run: u64,
    _lock: Lock,
}

impl Registration {
    pub fn new(server: &LocalServer) -> io::Result<Self> {
        let (path, run) = (folder().join(format!("{}.json", server.address.port())), server.run);
        let _lock = Lock::acquire(&lock_path(run))?;
        // Clears away what a killed server has left, while its record still leads to that.
        LocalServer::find(None);
        // A file that is replaced keeps its mode, and this one must be private.
        let _ = fs::remove_file(&path);
        replace(&path, &[&serde_json::to_vec(server)?], Durability::Cache)?;
        Ok(Self { path, run, _lock })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if LocalServer::read(&self.path).is_some_and(|server| server.run == self.run) {
            let _ = fs::remove_file(&self.path);
        }
        remove_files_of(self.run);
    }
}

/// Where this machine reaches a server that listens on `address`.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        let is_v4 = address.is_ipv4();
        address.set_ip(if is_v4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

fn folder() -> PathBuf {
    hone_store::home().join("servers")
}

fn lock_path(run: u64) -> PathBuf {
    folder().join(format!("{run:016x}.lock"))
}

fn program_path(run: u64) -> PathBuf {
    folder().join(format!("hone-{run:016x}{EXE_SUFFIX}"))
}

fn remove_files_of(run: u64) {
    let _ = fs::remove_file(program_path(run));
    let _ = fs::remove_file(lock_path(run));
}

fn record_paths() -> impl Iterator<Item = PathBuf> {
    let files = fs::read_dir(folder()).into_iter().flatten().flatten().map(|it| it.path());
    files.filter(|path| path.extension().is_some_and(|it| it == "json"))
}

impl LocalServer {
    /// The one that is about to serve on `address`.
    pub fn starting(address: SocketAddr, config: &hone_server::Config, has_app: bool) -> Self {
        let api_key = config.api_key.clone().filter(|key| !key.trim().is_empty());
        let (address, token) = (reachable(address), config.admin_token.as_str().into());
        Self {
            address,
            api_key,
            token,
            has_app,
            run: fastrand::u64(..),
            program: Program::running(),
        }
    }

    /// Where it may keep a copy of its program, which goes with its registration.
    pub fn program_copy(&self) -> PathBuf {
        program_path(self.run)
    }

    /// The running servers of this home in order of port, or just the one on `port`.
    pub fn find(port: Option<u16>) -> Vec<Self> {
        let mut servers = Vec::from_iter(record_paths().filter_map(|path| Self::read(&path)));
        servers.retain(|it| port.is_none_or(|port| port == it.address.port()) && it.is_running());
        servers.sort_by_key(|it| it.address.port());
        servers
    }

    /// One for each running server that an upgrade has left behind.
    pub fn version_mismatches() -> Vec<Error> {
        let mismatch = |path: PathBuf| match Self::read(&path) {
            Some(server) if server.is_running() => server.program.mismatch(server.address.port()),
            Some(_) => None,
            // The first release's server locks its record itself.
            None => {
                fs::File::open(&path).ok()?.try_lock().err()?;
                Program::default().mismatch(path.file_stem()?.to_str()?.parse().ok()?)
            }
        };
        record_paths().filter_map(mismatch).collect()
    }

    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    fn is_running(&self) -> bool {
        let path = lock_path(self.run);
        match path.exists().then(|| Lock::try_acquire(&path)) {
            Some(Ok(None)) => return true,
            Some(Ok(Some(_lock))) => remove_files_of(self.run),
            _ => {}
        }
        false
    }

    /// The app's address with the token, for the owner's eyes alone.
    pub fn app_link(&self) -> String {
        self.url(&format!("/#token={}", self.token))
    }

    /// An address that lets the first browser in, for a command line that others can read.
    pub fn one_time_link(&self) -> Result<String> {
        let answer = self.post("/hone/code", &Value::Null)?.collect::<io::Result<String>>()?;
        let answer: Value = serde_json::from_str(&answer).map_err(Error::new)?;
        Ok(self.url(&format!("/#code={}", answer["code"].as_str().unwrap_or_default())))
    }

    pub fn ps(&self) -> Result<Value> {
        let request = agent(Some(STATUS_TIMEOUT)).get(self.url("/hone/ps"));
        let body = self.check(self.signed(request).call())?;
        serde_json::from_reader(BufReader::new(body.into_reader())).map_err(Error::new)
    }

    pub fn loaded_models(&self) -> Result<Vec<Value>> {
        Ok(self.ps()?["models"].as_array().cloned().unwrap_or_default())
    }

    /// None unless the model is loaded.
    pub fn slowdowns(&self, model: &str) -> Vec<Slowdown> {
        let loaded = self.loaded_models().unwrap_or_default();
        loaded.iter().find(|it| it["id"] == model).map(Self::slowdowns_of).unwrap_or_default()
    }

    /// Of one of the [loaded models](Self::loaded_models).
    pub fn slowdowns_of(model: &Value) -> Vec<Slowdown> {
        serde_json::from_value(model["slowdowns"].clone()).unwrap_or_default()
    }

    /// Waits until the model's context is saved.
    pub fn unload(&self, model: &str) -> Result<()> {
        self.post("/hone/stop", &json!({"model": model})).map(|lines| lines.for_each(drop))
    }

    /// The lines of the answer, as they come.
    pub fn post(
        &self,
        route: &str,
        body: &Value,
    ) -> Result<impl Iterator<Item = io::Result<String>> + use<>> {
        let request = agent(None).post(self.url(route)).content_type("application/json");
        let body = self.check(self.signed(request).send(body.to_string()))?;
        Ok(BufReader::new(body.into_reader()).lines())
    }

    pub fn url(&self, route: &str) -> String {
        format!("http://{}{route}", self.address)
    }

    fn signed<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        let key = self.api_key.as_deref().unwrap_or_default();
        request.header("x-api-key", key).header(AdminToken::HEADER, &self.token)
    }

    fn check(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Body> {
        let unreachable =
            |error| Error::new(format!("the server at {} does not answer: {error}", self.address));
        let (parts, body) = response.map_err(unreachable)?.into_parts();
        if parts.status.is_success() {
            return Ok(body);
        }
        let body: Value = serde_json::from_reader(body.into_reader()).unwrap_or_default();
        Err(Error::new(body["error"]["message"].as_str().unwrap_or(parts.status.as_str())))
    }
}

/// Calls to a hone never pass through a proxy.
pub(crate) fn agent(timeout: Option<Duration>) -> Agent {
    hone_http::client_config().proxy(None).timeout_global(timeout).build().into()
}
