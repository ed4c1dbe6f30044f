//! Noticing a server that an upgrade has left running.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use hone_messages::Error;
use serde::{Deserialize, Serialize};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The program that a server started as.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Program {
    version: String,
    path: PathBuf,
    /// Builds from source share a version, so only their files tell them apart.
    stamp: Option<(u64, SystemTime)>,
}

impl Program {
    pub fn running() -> Self {
        let path = env::current_exe().unwrap_or_default();
        let stamp = stamp(&path);
        // A path that is not Unicode has no form in JSON.
        match path.to_str() {
            Some(_) => Self { version: VERSION.into(), path, stamp },
            None => Self { version: VERSION.into(), ..Self::default() },
        }
    }

    /// What the user should know of a server on `port` that runs this.
    pub fn mismatch(&self, port: u16) -> Option<Error> {
        let is_replaced = || self.stamp.is_some() && stamp(&self.path) != self.stamp;
        let runs = match self.version.as_str() {
            "" => "runs an earlier hone".into(),
            VERSION if is_replaced() => "started before hone was upgraded".into(),
            VERSION => return None,
            other => format!("runs hone {other}, and this is {VERSION}"),
        };
        let hint = "run `hone service restart`, or stop the server and start it again";
        Some(Error::new(format!("the server on port {port} {runs}")).hint(hint))
    }
}

/// A new link or new permissions leave it as it is.
fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    let file = fs::metadata(path).ok()?;
    Some((file.len(), file.modified().ok()?))
}
