//! The web app: pages that the server draws, and the scripts that show them. Knows nothing of the
//! command line.

mod cli_wording;
mod document;
mod format;
mod hardware_profile;
mod icons;
mod markdown;
mod pages;
mod remote_servers;
mod requests;
mod routes;
mod settings_fields;
mod state;
mod tasks;
mod widgets;

pub use state::App;
