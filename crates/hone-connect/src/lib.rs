//! Points coding agents at hone, and undoes that. Knows nothing of inference.

mod agents;
mod change;
mod connections;
mod difference;
mod disk;
mod document;
mod entry;
mod environment;
mod error;
mod format;
mod launch;
mod target;

pub use agents::{AGENTS, Agent, codex_catalogue};
pub use connections::{Connections, Plan, Undone};
pub use difference::Edit;
pub use disk::SettingsFile;
pub use document::Document;
use document::Key;
pub use environment::Environment;
pub use error::ConnectError;
pub use launch::{Launched, Overrides};
pub use target::{ServedModel, Target};
