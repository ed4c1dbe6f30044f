//! The settings, from flags and `config.toml`. Loads nothing.

mod config;
mod config_editor;
mod flags;
mod home_state;
mod request_settings;
pub mod token_count;

pub use config::{Config, flags_set};
pub use config_editor::ConfigFile;
pub use flags::{
    DEFAULT_PORT, KvChoice, LoadSettings, NO_DRAFTER, ServerSettings, ServingSettings,
};
pub use home_state::{agents_using, connections, store};
