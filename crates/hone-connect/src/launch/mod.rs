//! Starting an agent on hone with none of hone's keys in the user's files.

pub mod links;
mod paths;
mod record;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use hone_files::Lock;
use serde_json::Value;

use self::paths::anchor_paths;
use self::record::carry_back;
use crate::change::{Additions, Change};
use crate::{Agent, ConnectError, Connections, Document, Environment, SettingsFile, Target};

pub type Variables = Vec<(&'static str, OsString)>;

/// What one process of an agent is started with.
#[derive(Debug, Default)]
pub struct Overrides {
    pub arguments: Vec<OsString>,
    pub variables: Variables,
}

/// How an agent takes settings from elsewhere.
#[derive(Clone, Copy)]
pub enum Launch {
    /// This variable names a folder of edited copies, with links to the rest of the user's folder.
    /// The listed keys hold paths that start from that folder.
    Folder(&'static str, &'static [&'static str]),
    /// The same, but the variable names the first file. The function gives any further variables.
    File(&'static str, fn(&Beside) -> Result<Variables, ConnectError>),
    /// The agent lays settings over the user's. The path is of the first file, with hone's keys alone.
    Layer(fn(&Environment, &Path, Vec<Layer>) -> Overrides),
}

/// One run of an agent, which has its folder to itself.
pub struct Launched {
    pub overrides: Overrides,
    folder: PathBuf,
    _lock: Lock,
}

/// One of the user's files, and what is laid over it.
pub struct Layer<'a> {
    pub path: &'a Path,
    pub own: Value,
    pub keys: Value,
}

/// What an agent may need beside its copies.
pub struct Beside<'a> {
    pub environment: &'a Environment,
    /// Where the copies are, and where they came from.
    pub folder: &'a Path,
    pub source: &'a Path,
    /// The agent's files from other folders, with hone's keys.
    pub others: Vec<(&'a Path, Document)>,
}

impl Connections {
    /// Writes the agent's settings under hone's own `launch` folder.
    pub fn prepare_launch(&self, agent: &Agent, target: &Target) -> Result<Launched, ConnectError> {
        let _lock = self.lock()?;
        let (folder, lock) = self.free_folder(agent)?;
        carry_back(agent, &folder)?;
        let originals = (agent.files)(&self.environment);
        let source = originals[0].parent().unwrap_or(&folder).to_owned();
        let copy_of = |path: &PathBuf| folder.join(path.file_name().unwrap_or_default());
        let paths: Vec<PathBuf> = originals.iter().map(copy_of).collect();
        links::remove_links(&folder, &source, &paths)?;

        let files = originals.iter().zip(&paths).zip(self.keys(agent, target, &paths)?);
        let (mut copies, mut layers, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for ((original, path), keys) in files {
            let mut document = self.without_hone(agent, original, Additions::Keep)?;
            let own = document.value().clone();
            if let Launch::Layer(_) = agent.launch {
                document = Document::parse(original, "")?;
            }
            anchor_paths(agent, &mut document, &source)?;
            let before = Some(document.text().into());
            document.apply(&keys)?;
            layers.push(Layer { path: original, own, keys: document.value().clone() });
            if original.parent() != Some(&source) {
                others.push((&**original, document));
            } else if keys.is_empty() {
                SettingsFile(path).write(None)?;
            } else {
                SettingsFile(path).write(Some(document.text()))?;
                let (path, after) = (path.clone(), document.text().into());
                copies.push(Change { path, before, after, keys, created_folders: Vec::new() });
            }
        }
        let variables = match agent.launch {
            Launch::Layer(overrides) => {
                return Ok(Launched {
                    overrides: overrides(&self.environment, &paths[0], layers),
                    folder,
                    _lock: lock,
                });
            }
            Launch::Folder(variable, _) => vec![(variable, folder.clone().into())],
            Launch::File(variable, more) => {
                let beside = Beside {
                    environment: &self.environment,
                    folder: &folder,
                    source: &source,
                    others,
                };
                [vec![(variable, paths[0].clone().into())], more(&beside)?].concat()
            }
        };
        record::lay_out(&folder, &source, copies, &target.url)?;
        Ok(Launched {
            overrides: Overrides { arguments: Vec::new(), variables },
            folder,
            _lock: lock,
        })
    }

    /// Gives the user's files what the agent has changed in their copies.
    pub fn finish_launch(&self, agent: &Agent, launched: Launched) -> Result<(), ConnectError> {
        let _lock = self.lock()?;
        carry_back(agent, &launched.folder)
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
