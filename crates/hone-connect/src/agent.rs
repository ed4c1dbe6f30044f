//! How one agent is described: its settings files, the keys to set there, and how to launch it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{ConnectError, Document, Environment, Key, KeyContext, Target};

/// How long an agent should wait: a long prompt can take most of this on a small processor.
pub const TIMEOUT_SECONDS: u64 = 3600;

pub struct Agent {
    pub name: &'static str,
    pub title: &'static str,
    pub program: &'static str,
    /// Below this many tokens, the agent spends its time compacting or does not start.
    pub min_window: usize,
    /// What the user should know before relying on the connection.
    pub notes: fn(&Target) -> Vec<&'static str>,
    /// Its settings files. Sub-agents' own files come last, and the rest are in one folder.
    pub(crate) files: fn(&Environment) -> Vec<PathBuf>,
    /// What to set in each of them. A file with no keys is left alone.
    pub(crate) keys: fn(&KeyContext) -> Vec<Vec<Key>>,
    pub(crate) launch: LaunchMode,
}

pub type EnvVariables = Vec<(&'static str, OsString)>;

/// What one process of an agent is started with.
#[derive(Debug, Default)]
pub struct LaunchOverrides {
    pub arguments: Vec<OsString>,
    pub variables: EnvVariables,
}

/// How an agent takes settings from elsewhere.
#[derive(Clone, Copy)]
pub enum LaunchMode {
    /// This variable names a folder of edited copies, with links to the rest of the user's folder.
    /// The listed keys hold paths that start from that folder.
    Folder(&'static str, &'static [&'static str]),
    /// The same, but the variable names the first file. The function gives any further variables.
    File(&'static str, fn(&LaunchFolder) -> Result<EnvVariables, ConnectError>),
    /// The agent lays settings over the user's. The path is of the first file, with hone's keys alone.
    Overlay(fn(&Environment, &Path, Vec<Overlay>) -> LaunchOverrides),
}

/// One of the user's files, and what is laid over it.
pub struct Overlay<'a> {
    pub path: &'a Path,
    pub own: Value,
    pub keys: Value,
}

/// What an agent may need beside its copies.
pub struct LaunchFolder<'a> {
    pub environment: &'a Environment,
    /// Where the copies are, and where they came from.
    pub folder: &'a Path,
    pub source: &'a Path,
    /// The agent's files from other folders, with hone's keys.
    pub others: Vec<(&'a Path, Document)>,
}
