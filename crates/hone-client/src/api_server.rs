//! Asking a server, on this machine or another, which models it serves.

use std::time::Duration;

use hone_connect::{ServedModel, Target};
use hone_messages::{Error, Result};
use hone_settings::{Config, DEFAULT_PORT, ServerSettings};
use hone_store::variable;
use serde_json::Value;
use ureq::http::Uri;

use crate::local_server::{LocalServer, agent};

const PATIENCE: Duration = Duration::from_secs(5);

pub struct ApiServer {
    /// Without `/v1`.
    pub url: String,
    pub api_key: Option<String>,
}

pub enum ServerState {
    Serving(Vec<ServedModel>),
    Down,
    /// It wants another key, or does not know itself by this name.
    Refusing(u16),
    /// Something else has the port.
    Foreign,
}

impl ApiServer {
    /// The server as an agent calls it.
    pub fn of(target: &Target) -> Self {
        Self { url: target.url.clone(), api_key: target.api_key.clone() }
    }

    /// This home's running server, whose flags no file shows, or else where `hone serve` would
    /// listen. `HONE_PORT` says which.
    pub fn local(config: &Config) -> Result<Self> {
        let expected = Self::configured(config)?;
        let lasting = LocalServer::find(None).into_iter().filter(|it| it.has_app);
        let running = lasting.map(|it| Self { url: it.url(""), api_key: it.api_key });
        let port = |server: &Self| server.url.rsplit(':').next().map(String::from);
        let is_elsewhere = |server: &Self| port(server) != port(&expected);
        let nearest = running.min_by_key(|server| (is_elsewhere(server), port(server)));
        let nearest = nearest.filter(|it| variable("HONE_PORT").is_none() || !is_elsewhere(it));
        Ok(nearest.unwrap_or(expected))
    }

    fn configured(config: &Config) -> Result<Self> {
        let port = variable("HONE_PORT").map(|port| port.parse()).transpose();
        let port = port.map_err(|_| Error::new("HONE_PORT is not a port number"))?;
        let flags =
            ServerSettings { port, api_key: variable("HONE_API_KEY"), ..Default::default() };
        let ServerSettings { host, port, api_key, .. } = config.resolve(None, &flags);
        let host = match host.as_deref().map(|host| host.trim_matches(['[', ']'])) {
            None | Some("0.0.0.0") => "127.0.0.1".into(),
            Some("::") => "[::1]".into(),
            Some(host) if host.contains(':') => format!("[{host}]"),
            Some(host) => host.into(),
        };
        Ok(Self { url: format!("http://{host}:{}", port.unwrap_or(DEFAULT_PORT)), api_key })
    }

    pub fn state(&self) -> ServerState {
        let mut request = agent(Some(PATIENCE)).get(format!("{}/v1/models", self.url));
        if let Some(key) = &self.api_key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let response = match request.call() {
            Ok(response) => response,
            Err(_) if self.accepts_connections() => return ServerState::Foreign,
            Err(_) => return ServerState::Down,
        };
        if let status @ (401 | 403) = response.status().as_u16() {
            return ServerState::Refusing(status);
        }
        let body = response.into_body().read_to_vec().unwrap_or_default();
        let list: Value = serde_json::from_slice(&body).unwrap_or_default();
        let model = |entry: &Value| {
            let (id, window) = (entry["id"].as_str()?, entry["context_length"].as_u64()?);
            let sees_images =
                entry["input_modalities"].as_array().is_some_and(|it| it.contains(&"image".into()));
            Some(ServedModel { id: id.into(), window: window as usize, sees_images })
        };
        let models = list["data"].as_array().and_then(|data| data.iter().map(model).collect());
        models.map_or(ServerState::Foreign, ServerState::Serving)
    }

    /// Only asked of this machine, where the answer is immediate.
    fn accepts_connections(&self) -> bool {
        let address = self.url.strip_prefix("http://").and_then(|it| it.parse().ok());
        let address = address.filter(|it: &std::net::SocketAddr| it.ip().is_loopback());
        address.is_some_and(|it| std::net::TcpStream::connect_timeout(&it, PATIENCE).is_ok())
    }
}

impl ServerState {
    /// Why an agent cannot use the server.
    pub fn problem(&self, ApiServer { url, .. }: &ApiServer) -> Error {
        match self {
            Self::Serving(_) | Self::Down => Error::new(format!("no server is running at {url}"))
                .hint("run `hone serve`, or `hone service install` to have it start at log-in"),
            Self::Refusing(401) => {
                Error::new(format!("{url} wants another API key")).hint("connect with --api-key")
            }
            Self::Refusing(_) => Error::new(format!("{url} refuses requests under that name"))
                .hint("add the name to allowed_hosts in that server's config.toml"),
            Self::Foreign => {
                Error::new(format!("the port of {url} is in use by something other than hone"))
                    .hint("stop that program, or set HONE_PORT to a free port and connect again")
            }
        }
    }
}

/// Takes a server's address as users paste it.
pub fn root_url(text: &str) -> Result<String, &'static str> {
    let root = text.trim().trim_end_matches('/').trim_end_matches("/v1");
    let root = if root.contains("://") { root.into() } else { format!("http://{root}") };
    let is_plain = |uri: Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.host().is_some_and(|it| !it.is_empty())
            && uri.query().is_none()
    };
    if root.parse().is_ok_and(is_plain) {
        Ok(root)
    } else {
        Err("not an address such as http://host:10100")
    }
}
