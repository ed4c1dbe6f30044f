//! The JSON files that stand beside a folder's weights.

use std::path::Path;

use serde_json::Value;

use crate::file::map;
use crate::{FileError, Problem};

pub fn read_json(path: &Path) -> Result<Value, FileError> {
    let file = map(path).map_err(|problem| problem.at(path))?;
    let text = hone_files::text::without_byte_order_mark(&file);
    // Python writes this word, which JSON lacks, into Nemotron's configurations.
    let finite = || String::from_utf8_lossy(text).replace("Infinity", "1e308");
    (serde_json::from_slice(text).or_else(|_| serde_json::from_str(&finite())))
        .map_err(|error| Problem::Damaged(error.to_string()).at(path))
}

/// `Null` if there is no such file.
pub fn read_optional_json(path: &Path) -> Result<Value, FileError> {
    if path.exists() { read_json(path) } else { Ok(Value::Null) }
}
