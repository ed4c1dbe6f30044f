//! `hone doctor --report`: tests and times each device, and writes one file for a bug report.
//! It reads no prompt, key or agent's settings, and uses no network.

mod checks;
mod finding;
mod redaction;
mod report;
mod supervision;

pub use checks::{check_names, run_checks};
pub use report::{Request, write_report};
