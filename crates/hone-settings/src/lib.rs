//! The settings, from flags and `config.toml`. Loads nothing.

mod config;
mod config_editor;
mod configured;
mod flags;
pub mod token_count;

pub use config::{Config, flags_set};
pub use config_editor::ConfigFile;
pub use configured::{agents_using, connections, store};
pub use flags::{DEFAULT_PORT, KvChoice, LoadSettings, ServedSettings, ServerSettings};
