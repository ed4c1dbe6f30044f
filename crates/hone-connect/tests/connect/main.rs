//! hone's edits to agents' settings, on scratch homes.

mod launch;
mod picker;
mod reconnect;
mod side_models;
mod support;
mod undo;
