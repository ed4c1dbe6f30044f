//! One file an agent, and one line here.

mod claude_code;
mod cline;
mod codex;
mod definitions;
mod hermes;
mod oh_my_pi;
mod openclaw;
mod opencode;
mod pi;
mod setup;

use std::path::PathBuf;

use serde_json::Value;

pub use self::codex::catalogue as codex_catalogue;
use self::definitions::definitions;
pub use self::setup::Setup;
use self::setup::each;
use crate::document::Claim;
use crate::launch::{Launch, Overrides};
use crate::{Environment, Key, ServedModel, Target};

pub const AGENTS: [&Agent; 8] = [
    &claude_code::AGENT,
    &codex::AGENT,
    &opencode::AGENT,
    &pi::AGENT,
    &oh_my_pi::AGENT,
    &cline::AGENT,
    &hermes::AGENT,
    &openclaw::AGENT,
];

/// How long an agent should wait: a long prompt can take most of this on a small processor.
const PATIENCE_SECONDS: u64 = 3600;

pub struct Agent {
    pub name: &'static str,
    pub title: &'static str,
    pub program: &'static str,
    /// Below this many tokens, the agent spends its time compacting or does not start.
    pub least_window: usize,
    /// What the user should know before relying on the connection.
    pub notes: fn(&Target) -> Vec<&'static str>,
    /// Its settings files. Sub-agents' own files come last, and the rest are in one folder.
    pub(crate) files: fn(&Environment) -> Vec<PathBuf>,
    /// What to set in each of them. A file with no keys is left alone.
    pub(crate) keys: fn(&Setup) -> Vec<Vec<Key>>,
    pub(crate) launch: Launch,
}

/// hone's own entry in a map of providers.
fn provider(providers: &[&str], entry: Value) -> Key {
    Key::new(&[providers, &["hone"]].concat(), entry).claim(Claim::Whole)
}

fn no_notes(_: &Target) -> Vec<&'static str> {
    Vec::new()
}

/// The first of these that exists, or else the last.
fn first_existing<const N: usize>(paths: [PathBuf; N]) -> PathBuf {
    paths.iter().find(|path| path.exists()).unwrap_or(&paths[N - 1]).clone()
}
