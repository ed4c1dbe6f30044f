//! Connecting and disconnecting, with one record for each agent under `connections`.
//!
//! A record is written before the files that it describes, and removed after them. So a kill at
//! any moment leaves a state that `disconnect` can undo.

use std::fs;
use std::path::{Path, PathBuf};

use hone_files::Lock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::file_change::{Additions, FileChange, RestoredFile, restore};
use crate::key_diff::{Edit, diff};
use crate::{
    Agent, ConnectError, Document, Environment, Key, KeyContext, SettingsFile, Target, key,
};

/// Version 1 has the same fields. Its connections left side models with other providers.
const RECORD_VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub version: u32,
    pub target: Target,
    pub changes: Vec<FileChange>,
}

pub struct Connections {
    pub(crate) hone_home: PathBuf,
    pub environment: Environment,
}

/// What connecting does to one file.
pub struct PlannedChange {
    change: FileChange,
    current: Option<String>,
    /// What the file is given.
    text: String,
    /// All that changes, with every credential hidden.
    pub edits: Vec<Edit>,
    /// The user's own keys inside hone's entry, which stay.
    pub kept: Vec<String>,
}

impl PlannedChange {
    pub(crate) fn writing(change: FileChange, current: String, text: String) -> Self {
        Self { change, current: Some(current), text, edits: Vec::new(), kept: Vec::new() }
    }

    pub fn path(&self) -> &Path {
        &self.change.path
    }

    pub fn changes_file(&self) -> bool {
        self.current.as_ref() != Some(&self.text)
    }
}

impl Connections {
    pub fn new(hone_home: &Path, environment: Environment) -> Self {
        Self { hone_home: hone_home.into(), environment }
    }

    /// What the agent was last connected to.
    pub fn target(&self, agent: &Agent) -> Result<Option<Target>, ConnectError> {
        Ok(self.record(agent)?.map(|record| record.target))
    }

    /// Why a connected agent should be connected again. Picking another main model is the user's
    /// right, and is no reason.
    pub fn stale_reason(&self, agent: &Agent) -> Result<Option<String>, ConnectError> {
        let Some(Record { version, target, changes }) = self.record(agent)? else {
            return Ok(None);
        };
        if version < RECORD_VERSION {
            let why = "an earlier hone made it, and titles, sub-agents or other settings may still \
                       send text to another provider";
            return Ok(Some(why.into()));
        }
        let names_server =
            |value: &Value| value.as_str().is_some_and(|it| it.contains(&target.url));
        let values = |keys: &[Key]| {
            Vec::from_iter(keys.iter().map(|it| (it.path.clone(), it.value.clone())))
        };
        for PlannedChange { change, current, edits, .. } in self.plan(agent, &target)? {
            let now = Document::parse(&change.path, current.as_deref().unwrap_or_default())?;
            let points_elsewhere = |key: &&Key| {
                key.keeps_local && now.get(&key.path).is_some_and(|value| !key.accepts(value))
            };
            if let Some(key) = change.keys.iter().find(points_elsewhere) {
                return Ok(Some(format!(
                    "{} may send text to another provider",
                    key.path.join(".")
                )));
            }
            let is_recorded = |it: &FileChange| {
                let (old, new) = (values(&it.keys), values(&change.keys));
                it.path == change.path
                    && old.len() == new.len()
                    && old.iter().all(|it| new.contains(it))
            };
            if current.is_none()
                || edits.iter().any(|edit| edit.new.as_ref().is_some_and(names_server))
                || change.keys.iter().any(|key| key.keeps_local && now.get(&key.path).is_none())
                || !changes.iter().any(is_recorded)
            {
                return Ok(Some("the agent's settings or login have changed".into()));
            }
        }
        Ok(None)
    }

    /// Writes nothing.
    pub fn plan(&self, agent: &Agent, target: &Target) -> Result<Vec<PlannedChange>, ConnectError> {
        let (earlier, paths) = (self.changes(agent)?, (agent.files)(&self.environment));
        let plan = |(path, keys): (&PathBuf, Vec<Key>)| {
            let current = SettingsFile(path).read()?;
            let before = restore(path, current.as_deref(), &earlier, Additions::Drop)?.text;
            let now = Document::parse(path, current.as_deref().unwrap_or_default())?;
            let (mut after, mut created_folders) =
                (now.clone(), SettingsFile(path).missing_folders());
            for change in earlier.iter().rev().filter(|change| change.path == *path) {
                change.remove_outdated(&keys, &mut after)?;
                created_folders.extend(change.created_folders.iter().cloned());
            }
            key::apply(&keys, &mut after)?;
            let edits = diff(&[], Some(now.value()), Some(after.value()));
            let edits = edits.into_iter().flat_map(Edit::flatten).map(Edit::masked).collect();
            let change = FileChange {
                path: path.clone(),
                before,
                after: after.text().into(),
                keys,
                created_folders,
            };
            let (kept, text) = (change.additions(&after)?, change.after.clone());
            Ok(PlannedChange { change, current, text, edits, kept })
        };
        let files = paths.iter().zip(self.keys(agent, target, &paths)?);
        files.filter(|(_, keys)| !keys.is_empty()).map(plan).collect()
    }

    /// What to set in each of the agent's files, which will be written to `paths`.
    pub(crate) fn keys(
        &self,
        agent: &Agent,
        target: &Target,
        paths: &[PathBuf],
    ) -> Result<Vec<Vec<Key>>, ConnectError> {
        let own =
            |path: PathBuf| Ok(self.without_hone(agent, &path, Additions::Drop)?.value().clone());
        let files = (agent.files)(&self.environment).into_iter();
        let existing = &files.map(own).collect::<Result<Vec<_>, ConnectError>>()?;
        let earlier = &Vec::from_iter(self.changes(agent)?.into_iter().flat_map(|it| it.keys));
        Ok((agent.keys)(&KeyContext {
            target,
            environment: &self.environment,
            paths,
            existing,
            earlier,
        }))
    }

    /// Changes all of the agent's files, or none.
    pub fn connect(
        &self,
        agent: &Agent,
        target: &Target,
    ) -> Result<Vec<PlannedChange>, ConnectError> {
        let _lock = self.lock()?;
        let plans = self.plan(agent, target)?;
        self.write(agent, (RECORD_VERSION, target.clone()), &plans).map(|()| plans)
    }

    /// The caller holds the lock.
    pub(crate) fn write(
        &self,
        agent: &Agent,
        (version, target): (u32, Target),
        plans: &[PlannedChange],
    ) -> Result<(), ConnectError> {
        let earlier = self.record(agent)?;
        let mut changes = earlier.as_ref().map_or(Vec::new(), |record| record.changes.clone());
        let outdated = changes.len();
        changes.extend(plans.iter().map(|plan| plan.change.clone()));
        let mut record = Record { version, target, changes };
        self.save(agent, Some(&record))?;
        for (index, plan) in plans.iter().enumerate() {
            if let Err(error) = SettingsFile(plan.path()).write(Some(&plan.text)) {
                for done in &plans[..index] {
                    SettingsFile(done.path()).write(done.current.as_deref())?;
                }
                self.save(agent, earlier.as_ref())?;
                return Err(error);
            }
        }
        // Files that were connected under another environment stay on record.
        let is_replaced =
            |change: &mut FileChange| plans.iter().any(|plan| plan.path() == change.path);
        record.changes.extract_if(..outdated, is_replaced).for_each(drop);
        self.save(agent, Some(&record))
    }

    /// Gives nothing if the agent was not connected.
    pub fn disconnect(&self, agent: &Agent) -> Result<Vec<RestoredFile>, ConnectError> {
        let _lock = self.lock()?;
        let changes = self.changes(agent)?;
        let mut paths: Vec<&PathBuf> = changes.iter().map(|change| &change.path).collect();
        paths.sort();
        paths.dedup();
        let restore = |path: &&PathBuf| {
            restore(path, SettingsFile(path).read()?.as_deref(), &changes, Additions::Keep)
        };
        let restored: Vec<_> = paths.iter().map(restore).collect::<Result<_, _>>()?;
        restored.iter().try_for_each(|it| SettingsFile(&it.path).write(it.text.as_deref()))?;
        for folder in changes.iter().flat_map(|change| &change.created_folders) {
            // Fails, as it should, once the agent keeps something there.
            let _ = fs::remove_dir(folder);
        }
        self.save(agent, None)?;
        Ok(restored)
    }

    /// The user's own settings in one of the agent's files.
    pub(crate) fn without_hone(
        &self,
        agent: &Agent,
        path: &Path,
        additions: Additions,
    ) -> Result<Document, ConnectError> {
        let current = SettingsFile(path).read()?;
        let restored = restore(path, current.as_deref(), &self.changes(agent)?, additions)?;
        Document::parse(path, &restored.text.unwrap_or_default())
    }

    fn changes(&self, agent: &Agent) -> Result<Vec<FileChange>, ConnectError> {
        Ok(self.record(agent)?.map_or(Vec::new(), |record| record.changes))
    }

    fn record_path(&self, agent: &Agent) -> PathBuf {
        self.hone_home.join("connections").join(agent.name).with_extension("json")
    }

    pub(crate) fn record(&self, agent: &Agent) -> Result<Option<Record>, ConnectError> {
        let path = self.record_path(agent);
        let Some(text) = SettingsFile(&path).read()? else { return Ok(None) };
        let record = serde_json::from_str::<Record>(&text).ok();
        record
            .filter(|it| (1..=RECORD_VERSION).contains(&it.version))
            .map(Some)
            .ok_or(ConnectError::Record(path))
    }

    fn save(&self, agent: &Agent, record: Option<&Record>) -> Result<(), ConnectError> {
        let path = self.record_path(agent);
        let text = record.map(serde_json::to_string_pretty).transpose();
        let text = text.map_err(|error| ConnectError::io(&path)(error.into()))?;
        SettingsFile(&path).write(text.as_deref())
    }

    pub(crate) fn lock(&self) -> Result<Lock, ConnectError> {
        let folder = self.hone_home.join("connections");
        Lock::acquire(&folder.join(".lock")).map_err(ConnectError::io(&folder))
    }
}
