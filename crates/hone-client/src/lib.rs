//! Finds a running hone server, and talks to it. Loads no model.

mod api_server;
mod local_server;
mod owner_token;
mod remove_model;

pub use api_server::{ApiServer, ServerState, root_url};
pub use local_server::{LocalServer, Registration};
pub use owner_token::owner_token;
pub use remove_model::{find_stored, remove_model};
