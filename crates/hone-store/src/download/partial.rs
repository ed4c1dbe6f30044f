//! An unfinished file, `NAME.partial`, and the ledger of what it lacks, `NAME.partial.json`.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::checksum::Checksum;
use crate::hub::RemoteFile;
use crate::json_cache;

/// The most that a killed download loses.
const SAVE_INTERVAL: Duration = Duration::from_millis(250);

pub struct Partial<'a> {
    file: &'a RemoteFile,
    path: &'a Path,
    output: File,
    ledger: MissingRanges,
    saved: Instant,
    /// It follows the end of the part that has no gaps.
    checksum: Checksum<'a>,
}

#[derive(Serialize, Deserialize)]
struct MissingRanges {
    /// In order, and none empty.
    missing: Vec<Range<u64>>,
    /// What was asked for.
    #[serde(default)]
    name: String,
}

/// One file of a download, as far as the disk tells.
pub struct PartialState {
    pub present: u64,
    pub size: u64,
    /// What was asked for, or nothing.
    pub name: String,
}

impl PartialState {
    /// `path` is the name that the finished file gets.
    pub fn read(path: &Path) -> Self {
        let [data, ledger] = partial_files(path);
        let by_ledger = json_cache::read_with_identity(&ledger).and_then(|(ledger, identity)| {
            let (MissingRanges { missing, name }, size) = (ledger, identity.split(' ').next()?);
            let size: u64 = size.parse().ok().filter(|_| data.exists())?;
            let less =
                |left: u64, gap: &Range<u64>| left.checked_sub(gap.end.checked_sub(gap.start)?);
            Some(Self { present: missing.iter().try_fold(size, less)?, size, name })
        });
        by_ledger.unwrap_or_else(|| {
            let len = fs::metadata(data).or_else(|_| fs::metadata(path)).map_or(0, |it| it.len());
            Self { present: len, size: len, name: String::new() }
        })
    }
}

impl<'a> Partial<'a> {
    /// `path` is the name that the finished file gets.
    pub fn open(path: &'a Path, file: &'a RemoteFile, name: &str) -> io::Result<Self> {
        let ledger = MissingRanges { name: name.into(), ..MissingRanges::read(path, file) };
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let [data, _] = partial_files(path);
        let is_empty = ledger.downloaded_bytes(file) == 0;
        let output =
            File::options().read(true).write(true).create(true).truncate(is_empty).open(data)?;
        let checksum = Checksum::new(file);
        let mut partial = Self { file, path, output, ledger, saved: Instant::now(), checksum };
        partial.save()?;
        Ok(partial)
    }

    pub fn len(&self) -> u64 {
        self.ledger.downloaded_bytes(self.file)
    }

    /// What is missing, cut into pieces of at most `bytes`.
    pub fn pieces(&mut self, bytes: u64) -> Vec<Range<u64>> {
        let cut = |Range { start, end }: Range<u64>| {
            let starts = (start..end).step_by(bytes as usize);
            starts.map(move |start| start..end.min(start.saturating_add(bytes)))
        };
        self.ledger.missing = self.ledger.missing.iter().cloned().flat_map(cut).collect();
        self.ledger.missing.clone()
    }

    /// `offset` is the start of what one piece still lacks.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.output.seek(SeekFrom::Start(offset))?;
        self.output.write_all(bytes)?;
        for piece in self.ledger.missing.iter_mut().filter(|piece| piece.start == offset) {
            piece.start += bytes.len() as u64;
        }
        self.ledger.missing.retain(|piece| !piece.is_empty());
        Ok(())
    }

    /// Moves the checksum on, and saves the ledger now and then. Tells whether there was work.
    pub fn advance_checksum(&mut self) -> io::Result<bool> {
        if self.saved.elapsed() > SAVE_INTERVAL {
            self.save()?;
        }
        let first_gap = self.ledger.missing.first().map_or(self.file.size, |piece| piece.start);
        let is_behind = self.checksum.len < first_gap;
        if is_behind {
            self.checksum.advance(&self.output, first_gap)?;
        }
        Ok(is_behind)
    }

    pub fn is_checked(&self) -> bool {
        self.checksum.len == self.file.size
    }

    pub fn is_intact(&self) -> bool {
        self.checksum.matches()
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.ledger.missing = MissingRanges::from(0, self.file).missing;
        self.checksum = Checksum::new(self.file);
        self.output.set_len(0)?;
        self.save()
    }

    pub fn finish(self) -> io::Result<()> {
        self.output.sync_all()?;
        let (path, [data, ledger]) = (self.path, partial_files(self.path));
        drop(self);
        fs::rename(data, path)?;
        fs::remove_file(ledger)
    }

    fn save(&mut self) -> io::Result<()> {
        self.saved = Instant::now();
        json_cache::write(&partial_files(self.path)[1], &identity(self.file), &self.ledger)
    }
}

impl Drop for Partial<'_> {
    /// On a full disk this fails, and the ledger before it stays, which is as true.
    fn drop(&mut self) {
        let _ = self.save();
    }
}

impl MissingRanges {
    fn from(start: u64, file: &RemoteFile) -> Self {
        let missing = Vec::from_iter((start < file.size).then_some(start..file.size));
        Self { missing, name: String::new() }
    }

    /// A file without a ledger was written from its start on. One whose ledger is for other
    /// contents, or claims more than is there, counts for nothing.
    fn read(path: &Path, file: &RemoteFile) -> Self {
        let [data, ledger] = partial_files(path);
        let len = fs::metadata(data).map_or(0, |it| it.len());
        let is_true = |ledger: &Self| {
            let edges = ledger.missing.iter().flat_map(|piece| [piece.start, piece.end]);
            let gaps = ledger.missing.iter().rev();
            let written =
                gaps.fold(file.size, |end, gap| if gap.end == end { gap.start } else { end });
            edges.chain([file.size]).is_sorted()
                && !ledger.missing.iter().any(Range::is_empty)
                && written <= len
        };
        match json_cache::read(&ledger, &identity(file)).filter(is_true) {
            _ if len > file.size => Self::from(0, file),
            Some(ledger) => ledger,
            None => Self::from(if ledger.exists() { 0 } else { len }, file),
        }
    }

    fn downloaded_bytes(&self, file: &RemoteFile) -> u64 {
        file.size - self.missing.iter().map(|piece| piece.end - piece.start).sum::<u64>()
    }
}

/// The bytes of `file` that an earlier download to `path` got.
pub fn downloaded_bytes(path: &Path, file: &RemoteFile) -> u64 {
    MissingRanges::read(path, file).downloaded_bytes(file)
}

/// The files of an unfinished download to `path`: its data and its ledger.
pub fn partial_files(path: &Path) -> [PathBuf; 2] {
    ["partial", "partial.json"].map(|extension| path.with_added_extension(extension))
}

fn identity(file: &RemoteFile) -> String {
    format!("{} {}", file.size, file.checksum().unwrap_or_default())
}
