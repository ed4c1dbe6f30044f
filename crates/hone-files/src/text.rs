//! Reading text as users save it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub const BYTE_ORDER_MARK: &str = "\u{feff}";
const MAX_MEBIBYTES: u64 = 32;

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is over {MAX_MEBIBYTES} MiB")]
    TooLong,
    #[error("line {line} is not UTF-8 text")]
    NotUtf8 { line: usize },
}

impl TextError {
    /// The user's next step.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Io(_) => "check the path",
            Self::TooLong => "use a part of it",
            Self::NotUtf8 { .. } => "save it as UTF-8",
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::NotFound)
    }
}

/// The file's text, made [`clean`].
pub fn read_file(path: &Path) -> Result<String, TextError> {
    read(File::open(path)?)
}

/// The text, made [`clean`].
pub fn read(source: impl Read) -> Result<String, TextError> {
    read_exactly(source).map(|text| clean(&text))
}

/// The text as it was saved, for an edit that must keep every other byte.
pub fn read_exactly(source: impl Read) -> Result<String, TextError> {
    let (mut bytes, limit) = (Vec::new(), MAX_MEBIBYTES << 20);
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(TextError::TooLong);
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        TextError::NotUtf8 { line: valid.split(|&byte| byte == b'\n').count() }
    })
}

/// Without a byte order mark, and with Unix line endings.
pub fn clean(text: &str) -> String {
    text.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n")
}

/// For JSON, whose parser checks the encoding and skips carriage returns by itself.
pub fn without_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(bytes)
}
