//! This very program, for starting more processes of it after an upgrade has replaced its file.

use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{LazyLock, OnceLock};
use std::{env, fs, thread};

use hone_store::model_files;

/// Its file, and that file's stamp when it was first asked for.
static STARTED: LazyLock<Option<(PathBuf, String)>> = LazyLock::new(|| {
    let path = env::current_exe().ok().filter(|path| path.is_file())?;
    let stamp = model_files::stamp(&path);
    Some((path, stamp))
});

static COPY: OnceLock<PathBuf> = OnceLock::new();

/// For a process that runs long. Only Linux can start a program whose file is gone. The caller
/// deletes the copy.
pub fn keep_copy(place: PathBuf) -> io::Result<()> {
    if !cfg!(target_os = "linux") {
        fs::copy(path()?, &place)?;
        // Fails if the file was replaced while it was read.
        path()?;
        let _ = COPY.set(place);
    }
    Ok(())
}

/// Never another version's file, whose processes would not understand this one.
pub fn path() -> io::Result<PathBuf> {
    match &*STARTED {
        Some((path, stamp)) if model_files::stamp(path) == *stamp => Ok(path.clone()),
        _ if cfg!(target_os = "linux") => Ok("/proc/self/exe".into()),
        _ => COPY.get().filter(|copy| copy.is_file()).cloned().ok_or_else(|| {
            io::Error::other("hone's program was replaced or deleted: restart the server")
        }),
    }
}

/// A hidden command of this program, for asking a driver that may hang or crash.
pub struct Subprocess {
    child: Option<Child>,
    /// Of its output.
    pub lines: Receiver<String>,
}

impl Subprocess {
    pub fn start(arguments: &[&str]) -> io::Result<Self> {
        let mut command = Command::new(path()?);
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
