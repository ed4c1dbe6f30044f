//! Finds a running hone server, and talks to it. Loads no model.

mod admin_token;
mod api_server;
mod local_server;
mod other_version;
mod pickers;
mod remove_model;

pub use admin_token::admin_token;
pub use api_server::{ApiServer, ServerState, root_url};
pub use local_server::{LocalServer, Registration};
pub use pickers::add_to_pickers;
pub use remove_model::{find_stored, remove_model};
