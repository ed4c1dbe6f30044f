//! Starts child processes and hears stop signals, in each system's own way. Knows nothing of what
//! the processes do.

#[cfg_attr(windows, path = "windows/mod.rs")]
#[cfg_attr(not(windows), path = "unix.rs")]
mod system;

pub use system::*;
