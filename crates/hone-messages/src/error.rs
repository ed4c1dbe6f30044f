//! A failure as the user sees it: its cause, and the next step.

use std::path::Path;
use std::{fmt, io};

use hone_chat::OpenError;
use hone_connect::ConnectError;
use hone_engine::{Failure, Refusal};
use hone_graph::DeviceError;
use hone_models::ModelError;
use hone_store::StoreError;

use crate::note;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Error {
    pub message: String,
    pub hint: Option<String>,
    /// Whoever read the output has seen enough, which is no failure.
    pub is_closed_pipe: bool,
    /// A device refused an allocation, so a smaller plan may work.
    pub is_out_of_memory: bool,
}

impl Error {
    pub fn new(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            hint: None,
            is_closed_pipe: false,
            is_out_of_memory: false,
        }
    }

    /// About the file or folder at `path`.
    pub fn at(path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(format!("{}: {cause}", path.display()))
    }

    pub fn hint(self, hint: impl ToString) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub fn print(&self) {
        self.print_as("error");
    }

    /// For what does not stop the command.
    pub fn warn(&self) {
        self.print_as("warning");
    }

    fn print_as(&self, kind: &str) {
        note!("{kind}: {}", self.message);
        self.hint.iter().for_each(|hint| note!("hint: {hint}"));
    }
}

/// On one line, for a log or a client.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, " ({hint})"))
    }
}

impl From<hone_chat::Failure> for Error {
    fn from(failure: hone_chat::Failure) -> Self {
        match failure {
            hone_chat::Failure::TooLong { .. } => Self::new(failure).hint("shorten the prompt"),
            _ => Self::new(failure),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self { is_closed_pipe: error.kind() == io::ErrorKind::BrokenPipe, ..Self::new(error) }
    }
}

impl From<DeviceError> for Error {
    fn from(error: DeviceError) -> Self {
        match error {
            DeviceError::OutOfMemory { .. } => {
                let error = Self { is_out_of_memory: true, ..Self::new(error) };
                error.hint("close other programs, or use a smaller model")
            }
            _ => Self::new(error),
        }
    }
}

macro_rules! from_errors {
    ($($source:ty: $hint:expr,)*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self { hint: $hint(&error), ..Self::new(error) }
            }
        }
    )*};
}

from_errors! {
    OpenError: OpenError::hint,
    ModelError: ModelError::hint,
    StoreError: StoreError::hint,
    ConnectError: |it: &ConnectError| Some(it.hint().to_string()),
    Refusal: |_| None,
    Failure: |_| None,
}

impl From<Error> for hone_chat::Failure {
    fn from(error: Error) -> Self {
        Self::Internal(error.to_string())
    }
}
