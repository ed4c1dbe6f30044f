//! hone's edits to agents' settings, on scratch homes.

mod entry;
mod launch;
mod local;
mod undo;
mod user;
