//! Runs the server, and starts it again when it ends.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use hone_messages::log::Log;

use crate::shared::{Message, Sender};

/// The wait before the next start. It doubles up to the second, while starts keep failing.
const BACK_OFF: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(16));

/// The server drains and saves when its input closes, which happens however this program ends.
pub fn start(sender: Sender) {
    thread::spawn(move || {
        let mut wait = BACK_OFF.0;
        loop {
            let (started, mut log) = (Instant::now(), Log::of_home().follow());
            match serve(&sender) {
                Ok(true) => {}
                Ok(false) => report(log.last_error().unwrap_or_default(), &sender),
                Err(error) => report(format!("error: cannot run hone: {error}"), &sender),
            }
            wait =
                if started.elapsed() > BACK_OFF.1 { BACK_OFF.0 } else { BACK_OFF.1.min(2 * wait) };
            thread::sleep(wait);
        }
    });
}

fn report(log: String, sender: &Sender) {
    let _ = sender.send_event(Message::Failed(log));
}

/// Returns when the server has ended, and tells whether it ever served.
fn serve(sender: &Sender) -> io::Result<bool> {
    let mut command = hone()?;
    command.arg("serve-for-desktop").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn()?;
    let mut has_served = false;
    for url in BufReader::new(child.stdout.take().expect("a pipe")).lines().map_while(Result::ok) {
        has_served = true;
        let _ = sender.send_event(Message::Serving(url));
    }
    child.wait()?;
    Ok(has_served)
}

/// The command keeps the token off the browser's command line, which every user can read.
pub fn open_in_browser() {
    thread::spawn(|| hone()?.args(["app", "--browser"]).stdout(Stdio::null()).status());
}

fn hone() -> io::Result<Command> {
    let name = format!("hone{}", env::consts::EXE_SUFFIX);
    let mut command = Command::new(env::current_exe()?.with_file_name(name));
    hone_process::detach(&mut command);
    Ok(command)
}
