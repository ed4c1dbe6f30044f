//! Why a settings file could not be read or changed.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{}, line {line}: {message}", .path.display())]
    Syntax { path: PathBuf, line: usize, message: String },
    #[error("{}: {key} cannot be changed without changing something else", .path.display())]
    UnsafeEdit { path: PathBuf, key: String },
    #[error("{}: {cause}", .path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: the record of this connection is damaged, or from a newer hone", .0.display())]
    Record(PathBuf),
}

impl ConnectError {
    /// The user's next step.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Syntax { .. } => "the file is untouched: correct it, and try again",
            Self::UnsafeEdit { .. } => {
                "the file is untouched: write that key once, without an anchor or an alias"
            }
            Self::Io { .. } => {
                "check the file and its folder, or use `hone launch`, which edits nothing"
            }
            Self::Record(_) => "upgrade hone, or delete the record and remove hone's keys by hand",
        }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

pub struct SyntaxError {
    pub line: usize,
    pub message: String,
}
