//! The Hugging Face hub, or a mirror of it: where it is, and the user's token.

mod client;
mod revision;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use self::client::{CANCEL_POLL, Client, MAX_RETRIES};
pub use self::revision::{LargeFile, RemoteFile, Revision};
use crate::home::{folder_in, user_cache};
use crate::variable;

#[derive(Clone)]
pub struct Hub {
    pub endpoint: String,
    /// Sent to the endpoint alone, never to where it redirects.
    pub token: Option<String>,
    /// How long a server may send nothing. A slow download has no limit.
    pub silence: Duration,
    /// Before the first retry. It doubles each time.
    pub pause: Duration,
    /// A larger file is fetched in pieces of this size, several at a time.
    pub piece_bytes: u64,
    pub cancelled: Arc<AtomicBool>,
}

impl Hub {
    pub fn from_environment() -> Self {
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: variable("HF_TOKEN").or(variable("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token),
            silence: Duration::from_secs(60),
            pause: Duration::from_secs(1),
            piece_bytes: 64 << 20,
            cancelled: Arc::default(),
        }
    }
}

/// Where the hub's own tools keep their files.
pub fn hub_home() -> Option<PathBuf> {
    folder_in("HF_HOME").or(user_cache().map(|it| it.join("huggingface")))
}

/// The token of `hf auth login`.
fn saved_token() -> Option<String> {
    let is_true = |it: String| ["1", "on", "yes", "true"].contains(&&*it.to_lowercase());
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_true) {
        return None;
    }
    let path = variable("HF_TOKEN_PATH").map(PathBuf::from);
    let text =
        hone_files::text::read_file(&path.or(hub_home().map(|it| it.join("token")))?).ok()?;
    text.split_whitespace().next().map(String::from)
}
