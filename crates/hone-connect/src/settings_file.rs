//! A settings file, read as it was saved and replaced in one step.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use hone_files::text::{TextError, read_exactly};
use hone_files::{Durability, link_target, remove_leftovers, replace};

use crate::ConnectError;

pub struct SettingsFile<'a>(pub &'a Path);

impl SettingsFile<'_> {
    /// `None` if there is no such file.
    pub fn read(&self) -> Result<Option<String>, ConnectError> {
        let file = match fs::metadata(self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            // Opening a pipe would wait for ever.
            Ok(found) if !found.is_file() => Err(io::Error::other("not a regular file")),
            _ => File::open(self.0),
        };
        read_exactly(file.map_err(ConnectError::io(self.0))?).map(Some).map_err(|error| match error
        {
            TextError::NotUtf8 { line } => {
                ConnectError::Syntax { path: self.0.into(), line, message: "not UTF-8 text".into() }
            }
            error => ConnectError::io(self.0)(io::Error::other(error)),
        })
    }

    /// Gives the file this text, or with `None` removes it.
    pub fn write(&self, text: Option<&str>) -> Result<(), ConnectError> {
        remove_leftovers(self.0);
        if self.read()?.as_deref() == text {
            return Ok(());
        }
        let result = match text {
            _ if fs::metadata(self.0).is_ok_and(|it| it.permissions().readonly()) => {
                Err(io::Error::new(ErrorKind::PermissionDenied, "the file is read-only"))
            }
            Some(text) => replace(self.0, &[text.as_bytes()], Durability::Synced),
            None => fs::remove_file(link_target(self.0)),
        };
        result.map_err(ConnectError::io(self.0))
    }

    /// The folders that writing would create, innermost first.
    pub(crate) fn missing_folders(&self) -> Vec<PathBuf> {
        let target = link_target(self.0);
        target.ancestors().skip(1).take_while(|it| !it.exists()).map(Into::into).collect()
    }
}

/// The first of these that exists, or else the last.
pub fn first_existing<const N: usize>(paths: [PathBuf; N]) -> PathBuf {
    paths.iter().find(|path| path.exists()).unwrap_or(&paths[N - 1]).clone()
}
