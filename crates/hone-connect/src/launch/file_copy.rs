//! Copies that stand in for links to files, which Windows allows only to administrators.
//!
//! Hard links would not do: they cannot cross drives, and SQLite damages a database that is open
//! under two names. A database and its journals are copied and synced back together.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use hone_files::{Durability, replace};
use serde::{Deserialize, Serialize};

use crate::symlinks::with_ending;

/// SQLite makes the `-shm` file anew from these.
const PARTS: [&str; 3] = ["", "-wal", "-journal"];

/// The size and the time of the last write, of each part that exists.
type Stamp = [Option<(u64, SystemTime)>; PARTS.len()];

/// With both files as they were when it was made.
#[derive(Default, Serialize, Deserialize)]
pub struct FileCopy {
    pub path: PathBuf,
    stamp: Stamp,
    original_stamp: Stamp,
}

impl FileCopy {
    pub fn make(original: &Path, path: PathBuf) -> io::Result<Self> {
        let original_stamp = stamp(original);
        remove(&path)?;
        let mut parts = PARTS.iter().zip(original_stamp).filter(|(_, stamp)| stamp.is_some());
        let copy = |part| fs::copy(with_ending(original, part), with_ending(&path, part));
        parts
            .try_for_each(|(part, _)| copy(part).map(drop))
            .inspect_err(|_| drop(remove(&path)))?;
        Ok(Self { stamp: stamp(&path), original_stamp, path })
    }

    /// A file that the agent made, of which the user had none.
    pub fn of_nothing(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }

    /// Gives the original what was changed in the copy, and removes that. If the original has
    /// changed too, or is in use, it stays as it is, and the result is where the copy is kept.
    pub fn sync_back(&self, original: &Path) -> io::Result<Option<PathBuf>> {
        let is_changed = self.path.exists() && stamp(&self.path) != self.stamp;
        let is_saved = !is_changed
            || stamp(original) == self.original_stamp && overwrite(original, &self.path).is_ok();
        let kept = (!is_saved).then(|| self.set_aside()).transpose()?;
        remove(&self.path)?;
        Ok(kept)
    }

    fn set_aside(&self) -> io::Result<PathBuf> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let folder = with_ending(self.path.parent().unwrap_or(&self.path), "-unsaved");
        let kept = folder.join(now.to_string()).join(self.path.file_name().unwrap_or_default());
        overwrite(&kept, &self.path)?;
        Ok(kept)
    }
}

fn stamp(path: &Path) -> Stamp {
    PARTS.map(|part| {
        let metadata = with_ending(path, part).metadata().ok()?;
        Some((metadata.len(), metadata.modified().ok()?))
    })
}

/// The file itself goes first, since that fails while a program has the database open.
fn overwrite(to: &Path, from: &Path) -> io::Result<()> {
    PARTS.iter().try_for_each(|part| match fs::read(with_ending(from, part)) {
        Err(error) if error.kind() == ErrorKind::NotFound => remove_part(to, part),
        bytes => replace(&with_ending(to, part), &[&bytes?], Durability::Synced),
    })
}

fn remove(path: &Path) -> io::Result<()> {
    PARTS.iter().chain(&["-shm"]).try_for_each(|part| remove_part(path, part))
}

fn remove_part(path: &Path, part: &str) -> io::Result<()> {
    match fs::remove_file(with_ending(path, part)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a launch in which each side writes these files. Gives the user's files, and the text
    /// of a copy that was set aside.
    fn launch(agent: &[(&str, &str)], user: &[(&str, &str)]) -> (String, Option<String>) {
        let root = tempfile::tempdir().unwrap();
        let [own, launch] = ["own", "launch"].map(|it| root.path().join(it));
        let write = |folder: &Path, files: &[(&str, &str)]| {
            fs::create_dir_all(folder).unwrap();
            for &(name, text) in files {
                match text {
                    "" => fs::remove_file(folder.join(name)).unwrap(),
                    text => fs::write(folder.join(name), text).unwrap(),
                }
            }
        };
        write(&own, &[("a.db", "old"), ("a.db-wal", "log")]);
        write(&launch, &[]);
        let copy = FileCopy::make(&own.join("a.db"), launch.join("a.db")).unwrap();
        assert_eq!(fs::read_to_string(launch.join("a.db-wal")).unwrap(), "log");
        write(&launch, agent);
        write(&own, user);
        let kept = copy.sync_back(&own.join("a.db")).unwrap();
        assert_eq!(fs::read_dir(&launch).unwrap().count(), 0);
        let texts = ["a.db", "a.db-wal"].map(|it| fs::read_to_string(own.join(it)));
        (
            texts.map(Result::unwrap_or_default).join("+"),
            kept.map(|it| fs::read_to_string(it).unwrap()),
        )
    }

    #[test]
    fn neither_sides_change_is_lost() {
        assert_eq!(launch(&[], &[]), ("old+log".into(), None));
        assert_eq!(launch(&[("a.db-wal", "longer")], &[]), ("old+longer".into(), None));
        assert_eq!(launch(&[("a.db", "merged"), ("a.db-wal", "")], &[]), ("merged+".into(), None));
        assert_eq!(launch(&[], &[("a.db", "theirs")]), ("theirs+log".into(), None));
        assert_eq!(launch(&[], &[("a.db", ""), ("a.db-wal", "")]), ("+".into(), None));
        assert_eq!(launch(&[("a.db", "")], &[]), ("old+log".into(), None));
        assert_eq!(
            launch(&[("a.db", "agent's")], &[("a.db-wal", "theirs")]),
            ("old+theirs".into(), Some("agent's".into()))
        );
    }
}
