//! Reading a text file that the user names.

use std::path::Path;

use crate::error::{Error, Result};

/// Never empty, and without a byte order mark or carriage returns.
pub fn read(path: &Path) -> Result<String> {
    let refuse = |problem: &dyn ToString, hint| {
        Error::new(format!("{}: {}", path.display(), problem.to_string())).hint(hint)
    };
    match hone_files::text::read_file(path) {
        Ok(text) if text.trim().is_empty() => Err(refuse(&"it is empty", "name another")),
        Ok(text) => Ok(text),
        Err(error) => Err(refuse(&error, error.hint())),
    }
}
