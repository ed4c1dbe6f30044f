//! Each device is checked in a process of its own, so that a driver that crashes is a finding.

use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use hone_devices::Subprocess;
use hone_messages::Result;
use hone_placement::Backend;

use crate::checks::OPEN;
use crate::finding::{Finding, Outcome};

/// For one check, which may compile a hundred kernels.
const PATIENCE: Duration = Duration::from_secs(600);
/// After so many crashes and hangs, more would tell nothing new.
const MOST_PROCESSES: usize = 3;

/// A new process goes on after the check that ended the last one.
pub fn check_device(
    (backend, number): (Backend, usize),
    is_named: bool,
    mut checks: &[&str],
    mut tell: impl FnMut(Finding) -> Result<()>,
) -> Result<()> {
    for attempt in 0..MOST_PROCESSES {
        let (number, is_named) = (number.to_string(), is_named.to_string());
        let command = ["check-device", backend.name(), &number, &is_named];
        let process = Subprocess::start(&[&command, checks].concat())?;
        let opening = next_finding(&process, OPEN);
        let is_open = opening.outcome == Outcome::Passed;
        if attempt == 0 || !is_open {
            tell(opening)?;
        }
        if !is_open {
            break;
        }
        while let Some(check) = checks.split_off_first() {
            let finding = next_finding(&process, check);
            let has_ended = matches!(finding.outcome, Outcome::Crashed | Outcome::Hung);
            tell(finding)?;
            if has_ended {
                break;
            }
        }
        if checks.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Drivers print lines of their own.
fn next_finding(process: &Subprocess, check: &str) -> Finding {
    let start = Instant::now();
    let outcome = loop {
        match process.lines.recv_timeout(PATIENCE.saturating_sub(start.elapsed())) {
            Ok(line) => match serde_json::from_str(&line) {
                Ok(finding) => return finding,
                Err(_) => continue,
            },
            Err(RecvTimeoutError::Timeout) => break Outcome::Hung,
            Err(RecvTimeoutError::Disconnected) => break Outcome::Crashed,
        }
    };
    let (check, seconds) = (check.into(), start.elapsed().as_secs_f32());
    Finding { check, outcome, seconds, detail: String::new() }
}
