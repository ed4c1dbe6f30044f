//! Reading a text file that the user names.

use std::path::Path;

use hone_messages::{Error, Result};

/// Never empty, and without a byte order mark or carriage returns.
pub fn read(path: &Path) -> Result<String> {
    match hone_files::text::read_file(path) {
        Ok(text) if text.trim().is_empty() => {
            Err(Error::at(path, "it is empty").hint("name another"))
        }
        read => read.map_err(|error| Error::at(path, &error).hint(error.hint())),
    }
}
