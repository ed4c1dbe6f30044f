//! Linux and macOS.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;

use signal_hook::consts::{SIGHUP, SIGTERM};

/// Keeps the terminal's Ctrl-C and hang-up from the child, which still writes to its stderr.
pub fn detach(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

/// For a detached child, since a service manager or `pkill` signals it together with its parent.
pub fn ignore_stop_signals() -> io::Result<()> {
    for signal in [SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    Ok(())
}

/// For a child that must not outlive this process. Here it learns of that end from its pipes.
pub fn spawn_bound(command: &mut Command) -> io::Result<Child> {
    command.spawn()
}

/// Runs a program that has the terminal until it ends.
pub fn run_in_foreground(command: &mut Command) -> io::Result<ExitStatus> {
    command.status()
}

/// Only Windows slows a process for having no window in front.
pub fn refuse_power_throttling() {}
