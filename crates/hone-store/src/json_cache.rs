//! JSON files of what can be worked out again, each valid for one identity.

use std::path::Path;
use std::{fs, io};

use hone_files::Durability;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Wrapped<T> {
    version: u64,
    /// What the contents hold for.
    identity: String,
    #[serde(flatten)]
    contents: T,
}

/// `None` if the file is missing, damaged, of another format or for another `identity`.
pub fn read<T: DeserializeOwned>(path: &Path, identity: &str) -> Option<T> {
    read_with_identity(path).filter(|it| it.1 == identity).map(|it| it.0)
}

pub fn read_with_identity<T: DeserializeOwned>(path: &Path) -> Option<(T, String)> {
    let wrapped: Wrapped<T> = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    (wrapped.version == VERSION).then_some((wrapped.contents, wrapped.identity))
}

pub fn write(path: &Path, identity: &str, contents: &impl Serialize) -> io::Result<()> {
    let wrapped = Wrapped { version: VERSION, identity: identity.into(), contents };
    hone_files::replace(path, &[&serde_json::to_vec_pretty(&wrapped)?], Durability::Cache)
}
