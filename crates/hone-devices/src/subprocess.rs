//! A hidden command of this program, for asking a driver that may hang or crash.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use crate::executable;

pub struct Subprocess {
    child: Option<Child>,
    /// Of its output.
    pub lines: Receiver<String>,
}

impl Subprocess {
    pub fn start(arguments: &[&str]) -> io::Result<Self> {
        let mut command = Command::new(executable::path()?);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = hone_process::spawn_bound(&mut command)?;
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        thread::spawn(move || {
            output.lines().map_while(Result::ok).all(|it| sender.send(it).is_ok())
        });
        Ok(Self { child: Some(child), lines })
    }
}

impl Drop for Subprocess {
    /// A process that is stuck inside a driver does not even die, so nobody waits for it.
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            thread::spawn(move || child.wait());
        }
    }
}
