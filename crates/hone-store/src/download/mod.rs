//! Fetches files so that an interruption loses nothing, and a damaged file never gets its name.

mod checksum;
pub mod partial;
mod transfer;

use std::fs;
use std::path::Path;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use self::checksum::Checksum;
use self::partial::Partial;
use self::transfer::TransferEvent;
use crate::hub::{CANCEL_POLL, MAX_RETRIES, RemoteFile, Revision};
use crate::{Progress, StoreError};

pub struct Download<'a> {
    pub revision: &'a Revision<'a>,
    pub folder: &'a Path,
    /// What was asked for. It stays with an unfinished file.
    pub name: &'a str,
    /// From [`plan`]. `done` counts the finished files alone.
    pub progress: Progress,
    pub report: &'a mut dyn FnMut(Progress),
}

/// Refuses at once if the files cannot fit.
pub fn plan(folder: &Path, files: &[RemoteFile]) -> Result<Progress, StoreError> {
    let (mut total, mut resumed) = (0u64, 0);
    for file in files {
        let path = folder.join(&file.path);
        resumed += if is_as_long(&path, file) {
            file.size
        } else {
            partial::downloaded_bytes(&path, file)
        };
        total = total.saturating_add(file.size);
    }
    let free = fs::create_dir_all(folder).and_then(|()| fs4::available_space(folder));
    let (needed, free) = (total - resumed, free.map_err(StoreError::io(folder))?);
    if needed > free {
        return Err(StoreError::NoSpace { needed, free, folder: folder.into() });
    }
    Ok(Progress { total, resumed, ..Progress::default() })
}

impl Download<'_> {
    /// Starts every file, so that a download that stops anywhere shows how much it lacks.
    pub fn begin(&self, files: &[RemoteFile]) -> Result<(), StoreError> {
        for file in files {
            let path = self.folder.join(&file.path);
            if !is_as_long(&path, file) {
                Partial::open(&path, file, self.name).map_err(StoreError::io(&path))?;
            }
        }
        Ok(())
    }

    /// A mismatch starts over once, so a byte that was damaged on the way or on disk needs no help.
    pub fn fetch(&mut self, file: &RemoteFile) -> Result<(), StoreError> {
        let path = self.folder.join(&file.path);
        let failed = StoreError::io(&path);
        if !is_copy(self.revision, &path, file, self.report)? {
            let mut partial = Partial::open(&path, file, self.name).map_err(&failed)?;
            self.complete(file, &mut partial)?;
            if !partial.is_intact() {
                partial.clear().map_err(&failed)?;
                self.complete(file, &mut partial)?;
            }
            if !partial.is_intact() {
                partial.clear().map_err(&failed)?;
                return Err(StoreError::Checksum { file: file.path.clone() });
            }
            partial.finish().map_err(&failed)?;
        }
        self.progress.done += file.size;
        (self.report)(self.progress);
        Ok(())
    }

    /// From a server that ignores ranges, the file comes whole and over one connection.
    fn complete(&mut self, file: &RemoteFile, partial: &mut Partial) -> Result<(), StoreError> {
        let mut piece_bytes = self.revision.client.hub.piece_bytes;
        for _ in 0..=MAX_RETRIES {
            if self.receive(file, partial, piece_bytes)? {
                return Ok(());
            }
            partial.clear().map_err(StoreError::io(self.folder))?;
            piece_bytes = u64::MAX;
        }
        let cause = "the connection keeps dropping, and the server cannot resume";
        Err(StoreError::network(&self.revision.file_url(file), cause))
    }

    /// False if the server ignored a range.
    fn receive(
        &mut self,
        file: &RemoteFile,
        partial: &mut Partial,
        piece_bytes: u64,
    ) -> Result<bool, StoreError> {
        let (client, url) = (&self.revision.client, self.revision.file_url(file));
        let path = self.folder.join(&file.path);
        let arrivals = transfer::start(client, url, file.size, partial.pieces(piece_bytes));
        while !partial.is_checked() {
            client.check_cancelled()?;
            let (done, waiting_seconds) = (self.progress.done + partial.len(), client.waiting());
            (self.report)(Progress { done, waiting_seconds, ..self.progress });
            let is_behind = partial.advance_checksum().map_err(StoreError::io(&path))?;
            match arrivals.recv_timeout(if is_behind { Duration::ZERO } else { CANCEL_POLL }) {
                Ok(TransferEvent::Bytes(offset, bytes)) => {
                    partial.write(offset, &bytes).map_err(StoreError::io(&path))?;
                }
                Ok(TransferEvent::RangeIgnored) => return Ok(false),
                Ok(TransferEvent::Failed(error)) => return Err(error),
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {}
            }
        }
        Ok(true)
    }
}

/// Whether `path` holds exactly the published `file`.
pub fn is_copy(
    revision: &Revision,
    path: &Path,
    file: &RemoteFile,
    report: &mut dyn FnMut(Progress),
) -> Result<bool, StoreError> {
    let Some(Ok(input)) = is_as_long(path, file).then(|| fs::File::open(path)) else {
        return Ok(false);
    };
    let mut checksum = Checksum::new(file);
    while checksum.len < file.size {
        revision.client.check_cancelled()?;
        report(Progress {
            done: checksum.len,
            total: file.size,
            checking: true,
            ..Progress::default()
        });
        checksum.advance(&input, file.size).map_err(StoreError::io(path))?;
    }
    Ok(checksum.matches())
}

fn is_as_long(path: &Path, file: &RemoteFile) -> bool {
    fs::metadata(path).is_ok_and(|it| it.len() == file.size)
}
