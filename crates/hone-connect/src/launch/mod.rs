//! Starting an agent on hone with none of hone's keys in the user's files.

mod file_copy;
mod relative_paths;
mod sync_back;

use std::path::PathBuf;

use hone_files::Lock;

use self::relative_paths::make_paths_absolute;
use self::sync_back::{link_and_record, sync_back};
use crate::agent::{LaunchFolder, LaunchMode, LaunchOverrides, Overlay};
use crate::file_change::{Additions, FileChange};
use crate::{Agent, ConnectError, Connections, Document, SettingsFile, Target};
use crate::{key, symlinks};

/// One run of an agent, which has its folder to itself.
pub struct PreparedLaunch {
    pub overrides: LaunchOverrides,
    pub warnings: Vec<String>,
    folder: PathBuf,
    _lock: Lock,
}

impl Connections {
    /// Writes the agent's settings under hone's own `launch` folder.
    pub fn prepare_launch(
        &self,
        agent: &Agent,
        target: &Target,
    ) -> Result<PreparedLaunch, ConnectError> {
        let _lock = self.lock()?;
        let (folder, lock) = self.free_folder(agent)?;
        let mut warnings = sync_back(agent, &folder)?;
        let originals = (agent.files)(&self.environment);
        let source = originals[0].parent().unwrap_or(&folder).to_owned();
        let copy_of = |path: &PathBuf| folder.join(path.file_name().unwrap_or_default());
        let paths: Vec<PathBuf> = originals.iter().map(copy_of).collect();
        symlinks::remove_links(&folder, &source, &paths)?;

        let files = originals.iter().zip(&paths).zip(self.keys(agent, target, &paths)?);
        let (mut copies, mut layers, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for ((original, path), keys) in files {
            let mut document = self.without_hone(agent, original, Additions::Keep)?;
            let own = document.value().clone();
            if let LaunchMode::Overlay(_) = agent.launch {
                document = Document::parse(original, "")?;
            }
            make_paths_absolute(agent, &mut document, &source)?;
            let before = Some(document.text().into());
            key::apply(&keys, &mut document)?;
            layers.push(Overlay { path: original, own, keys: document.value().clone() });
            if original.parent() != Some(&source) {
                others.push((&**original, document));
            } else if keys.is_empty() {
                SettingsFile(path).write(None)?;
            } else {
                SettingsFile(path).write(Some(document.text()))?;
                let (path, after) = (path.clone(), document.text().into());
                copies.push(FileChange { path, before, after, keys, created_folders: Vec::new() });
            }
        }
        let environment = &self.environment;
        let variables = match agent.launch {
            LaunchMode::Overlay(overrides) => {
                let overrides = overrides(environment, &paths[0], layers);
                return Ok(PreparedLaunch { overrides, warnings, folder, _lock: lock });
            }
            LaunchMode::Folder(variable, _) => vec![(variable, folder.clone().into())],
            LaunchMode::File(variable, more) => {
                let launch = LaunchFolder { environment, folder: &folder, source: &source, others };
                [vec![(variable, paths[0].clone().into())], more(&launch)?].concat()
            }
        };
        warnings.extend(link_and_record(&folder, &source, copies, &target.url)?);
        let overrides = LaunchOverrides { arguments: Vec::new(), variables };
        Ok(PreparedLaunch { overrides, warnings, folder, _lock: lock })
    }

    /// Gives the user's files what the agent has changed in their copies. Returns warnings.
    pub fn finish_launch(
        &self,
        agent: &Agent,
        launched: PreparedLaunch,
    ) -> Result<Vec<String>, ConnectError> {
        let _lock = self.lock()?;
        sync_back(agent, &launched.folder)
    }

    fn free_folder(&self, agent: &Agent) -> Result<(PathBuf, Lock), ConnectError> {
        let root = self.hone_home.join("launch");
        let root = std::path::absolute(&root).map_err(ConnectError::io(&root))?;
        let (mut folder, mut count) = (root.join(agent.name), 1);
        loop {
            let lock = Lock::try_acquire(&folder.with_extension("lock"));
            if let Some(lock) = lock.map_err(ConnectError::io(&root))? {
                return Ok((folder, lock));
            }
            count += 1;
            folder = root.join(format!("{}-{count}", agent.name));
        }
    }
}
