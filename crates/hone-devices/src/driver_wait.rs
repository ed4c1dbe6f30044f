//! Waiting for a GPU's driver. One that is waking up or compiling is slow, and not broken.

use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use hone_messages::ProgressLine;

use crate::subprocess::Subprocess;

const TIMEOUT_VARIABLE: &str = "HONE_DRIVER_TIMEOUT";
const TIMEOUT_SECONDS: u64 = 120;
/// A shorter wait goes unmentioned.
const QUIET_TIME: Duration = Duration::from_secs(3);

/// The next line of a process that is busy with `gpu`.
pub fn next_line(process: &Subprocess, gpu: &str) -> Result<String, RecvTimeoutError> {
    let (start, most, mut line) = (Instant::now(), timeout_seconds(), ProgressLine::default());
    loop {
        match process.lines.recv_timeout(Duration::from_millis(250)) {
            Err(RecvTimeoutError::Timeout) if start.elapsed().as_secs() < most => {}
            answer => return answer,
        }
        if start.elapsed() > QUIET_TIME {
            let seconds = start.elapsed().as_secs();
            line.show(|| format!("Waiting for the driver of {gpu}: {seconds} s of at most {most}"));
        }
    }
}

/// What the driver did, as the end of a sentence.
pub fn failure(error: RecvTimeoutError) -> String {
    match error {
        RecvTimeoutError::Disconnected => "crashed".into(),
        RecvTimeoutError::Timeout => {
            format!("did not answer in {} s, which {TIMEOUT_VARIABLE} raises", timeout_seconds())
        }
    }
}

fn timeout_seconds() -> u64 {
    std::env::var(TIMEOUT_VARIABLE).ok().and_then(|it| it.parse().ok()).unwrap_or(TIMEOUT_SECONDS)
}
