//! Noticing a server that an upgrade has left running.

use std::env;
use std::path::PathBuf;

use hone_messages::Error;
use hone_store::model_files;
use serde::{Deserialize, Serialize};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The program that a server started as.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Program {
    version: String,
    path: PathBuf,
    /// Builds from source share a version, so only their files tell them apart.
    stamp: String,
}

impl Program {
    pub fn running() -> Self {
        let path = env::current_exe().unwrap_or_default();
        let stamp = model_files::stamp(&path);
        // A path that is not Unicode has no form in JSON.
        match path.to_str() {
            Some(_) => Self { version: VERSION.into(), path, stamp },
            None => Self { version: VERSION.into(), ..Self::default() },
        }
    }

    /// What the user should know of a server on `port` that runs this.
    pub fn mismatch(&self, port: u16) -> Option<Error> {
        let is_replaced = || !self.stamp.is_empty() && model_files::stamp(&self.path) != self.stamp;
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
