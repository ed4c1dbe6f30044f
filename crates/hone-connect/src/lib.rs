//! Points coding agents at hone, and undoes that. Knows nothing of inference.

mod agent;
mod agents;
mod connections;
mod document;
mod environment;
mod error;
mod file_change;
mod format;
mod key;
mod key_diff;
mod key_inputs;
mod launch;
mod picker;
mod provider_entry;
mod settings_file;
mod symlinks;
mod target;

use agent::LaunchMode;
pub use agent::{Agent, LaunchOverrides};
pub use agents::{AGENTS, codex_catalogue};
pub use connections::{Connections, PlannedChange};
pub use document::Document;
pub use environment::Environment;
pub use error::ConnectError;
pub use file_change::RestoredFile;
use key::{Key, Ownership};
pub use key_diff::Edit;
use key_inputs::KeyContext;
pub use launch::PreparedLaunch;
pub use settings_file::SettingsFile;
pub use target::{ServedModel, Target};
