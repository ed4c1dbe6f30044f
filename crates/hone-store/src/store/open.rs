//! Opening the store, and what it knows besides its folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::{ExternalFolders, Hub};

#[derive(Clone)]
pub struct Store {
    pub(super) root: PathBuf,
    pub(super) hub: Hub,
    pub(super) external_folders: ExternalFolders,
    pub(super) aliases: fn(&str) -> Vec<String>,
}

impl Store {
    pub fn new(home: &Path) -> Self {
        Self::with_hub(home, Hub::from_environment())
            .with_external(ExternalFolders::from_environment())
    }

    /// It knows of no other program's files.
    pub fn with_hub(home: &Path, hub: Hub) -> Self {
        let (root, external_folders) = (home.join("models"), ExternalFolders::default());
        Self { root, hub, external_folders, aliases: |_| Vec::new() }
    }

    pub fn with_external(self, external_folders: ExternalFolders) -> Self {
        Self { external_folders, ..self }
    }

    /// `aliases` gives the further names of the stored model with an id.
    pub fn with_aliases(self, aliases: fn(&str) -> Vec<String>) -> Self {
        Self { aliases, ..self }
    }

    /// Setting `flag` makes [`Self::fetch`] end with [`StoreError::Cancelled`]. Fetching the
    /// model again resumes.
    pub fn cancelled_by(mut self, flag: Arc<AtomicBool>) -> Self {
        self.hub.cancelled = flag;
        self
    }
}
