//! A failure as the user sees it: its cause, and the next step.

use std::{fmt, io};

use hone_catalog::CatalogError;
use hone_engine::{Failure, Refusal};
use hone_graph::DeviceError;
use hone_models::ModelError;

use crate::printer::note;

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

    pub fn hint(self, hint: impl ToString) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub fn print(&self) {
        note!("error: {}", self.message);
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

impl From<hone_chat::OpenError> for Error {
    fn from(error: hone_chat::OpenError) -> Self {
        Self { hint: error.hint(), ..Self::new(error) }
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

impl From<ModelError> for Error {
    fn from(error: ModelError) -> Self {
        Self { hint: error.hint(), ..Self::new(error) }
    }
}

impl From<CatalogError> for Error {
    fn from(error: CatalogError) -> Self {
        Self { hint: error.hint(), ..Self::new(error) }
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

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure)
    }
}
