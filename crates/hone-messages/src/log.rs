//! The log that all servers of a home share, however they were started.
//!
//! It takes only the first line of hone's own notes. Further lines quote the user's files, and a
//! panic's message or a library's output may quote a prompt.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::panic;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use hone_files::Lock;

/// A file this long takes the older one's place, so the two hold at most twice this.
const FILE_BYTES: u64 = 2 << 20;
const LINE_CHARACTERS: usize = 1000;

static STARTED: OnceLock<Log> = OnceLock::new();

pub struct Log {
    current: PathBuf,
    older: PathBuf,
}

/// Gives what has been logged since it was last asked.
pub struct Follower {
    log: Log,
    offset: u64,
}

/// From now on, this process's notes go to the log too.
pub fn start() {
    STARTED.get_or_init(Log::of_home);
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        panic.location().inspect(|place| record(&format!("error: hone panicked at {place}")));
        print_panic(panic);
    }));
}

/// A server goes on serving when its log cannot be written.
pub fn record(note: &str) {
    STARTED.get().inspect(|log| _ = log.append(note));
}

impl Log {
    pub fn of_home() -> Self {
        Self::in_folder(&hone_store::home().join("logs"))
    }

    fn in_folder(folder: &Path) -> Self {
        Self { current: folder.join("server.log"), older: folder.join("server.old.log") }
    }

    /// All that it holds, oldest first, and what follows that.
    pub fn read(self) -> io::Result<(String, Follower)> {
        let older = read_from(&self.older, 0)?;
        let mut follower = Follower { log: self, offset: 0 };
        Ok((String::from_utf8_lossy(&older).into_owned() + &follower.read()?, follower))
    }

    pub fn follow(self) -> Follower {
        Follower { offset: length(&self.current), log: self }
    }

    /// The file is opened for each line, since another process may have moved it.
    fn append(&self, note: &str) -> io::Result<()> {
        if length(&self.current) >= FILE_BYTES
            && let Some(_lock) = Lock::try_acquire(&self.current.with_extension("lock"))?
            && length(&self.current) >= FILE_BYTES
        {
            fs::rename(&self.current, &self.older)?;
        }
        self.current.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let line = note.lines().next().unwrap_or_default().chars().filter(|it| !it.is_control());
        let line = String::from_iter(line.take(LINE_CHARACTERS));
        let entry = format!("{} {line}\n", chrono::Local::now().format("%F %T"));
        options.append(true).create(true).open(&self.current)?.write_all(entry.as_bytes())
    }
}

impl Follower {
    pub fn read(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        if length(&self.log.current) < self.offset {
            bytes = read_from(&self.log.older, std::mem::take(&mut self.offset))?;
        }
        let newest = read_from(&self.log.current, self.offset)?;
        self.offset += newest.len() as u64;
        Ok(String::from_utf8_lossy(&[bytes, newest].concat()).into())
    }

    /// The same from the last error on, and without times: why a server has ended.
    pub fn last_error(&mut self) -> Option<String> {
        let text = self.read().ok()?;
        let notes = Vec::from_iter(text.lines().filter_map(|line| line.splitn(3, ' ').nth(2)));
        let start = notes.iter().rposition(|note| note.starts_with("error: "))?;
        Some(notes[start..].join("\n"))
    }
}

fn length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

fn read_from(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?,
    };
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_bounded_and_a_follower_misses_no_line() {
        let folder = tempfile::tempdir().unwrap();
        let log = || Log::in_folder(folder.path());
        let (mut follower, mut followed) = (log().follow(), String::new());
        for number in 0..7000 {
            log().append(&format!("{number} {}\nquoted", "x".repeat(5000))).unwrap();
            if number % 300 == 299 {
                followed += &follower.read().unwrap();
            }
        }
        followed += &follower.read().unwrap();
        let numbers = followed.lines().map(|line| line.split(' ').nth(2).unwrap().parse::<usize>());
        assert!(numbers.map(Result::unwrap).eq(0..7000));
        let (kept, _) = log().read().unwrap();
        assert!(followed.ends_with(&kept) && !kept.contains("quoted"));
        assert!((FILE_BYTES..2 * FILE_BYTES).contains(&(kept.len() as u64)));
    }
}
