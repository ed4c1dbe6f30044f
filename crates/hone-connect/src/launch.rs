//! Starting an agent on hone with none of hone's keys in the user's files.

use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use hone_files::{Lock, link_target};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::change::{Additions, Change, restore};
use crate::difference::{Edit, differences};
use crate::{Agent, ConnectError, Connections, Document, SettingsFile, Target};

const RECORD_VERSION: u32 = 1;

/// What one process of an agent is started with.
#[derive(Debug, Default)]
pub struct Overrides {
    pub arguments: Vec<OsString>,
    pub variables: Vec<(&'static str, OsString)>,
}

/// How an agent takes settings from elsewhere.
#[derive(Clone, Copy)]
pub enum Launch {
    /// This variable names a folder of edited copies, with links to the rest of the user's folder.
    /// The listed keys hold paths that start from that folder.
    Folder(&'static str, &'static [&'static str]),
    /// The same, but the variable names the first file.
    File(&'static str),
    /// The agent lays settings over the user's. Given the first file with hone's keys alone, and
    /// hone's keys for each of the user's files.
    Layer(fn(&Path, Vec<(&Path, Value)>) -> Overrides),
}

/// One run of an agent, which has its folder to itself.
pub struct Launched {
    pub overrides: Overrides,
    folder: PathBuf,
    _lock: Lock,
}

/// How the folder was laid out. It is kept until what changed there has reached the user's files,
/// so the next launch makes up for one that was killed.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    url: String,
    /// The user's folder.
    source: PathBuf,
    copies: Vec<Change>,
    links: Vec<PathBuf>,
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
        // Writing through a link that an earlier launch made would change the user's file.
        for link in entries(&folder).filter(|path| path.is_symlink()) {
            let removed = fs::remove_file(&link).or_else(|_| fs::remove_dir(&link));
            removed.map_err(ConnectError::io(&link))?;
        }

        let keys = self.keys(agent, target, &paths)?;
        let (variable, value) = match agent.launch {
            Launch::Layer(overrides) => {
                let mut layers = Vec::new();
                for ((original, path), keys) in originals.iter().zip(&paths).zip(keys) {
                    let mut document = Document::parse(path, "")?;
                    document.apply(&keys)?;
                    SettingsFile(path).write(Some(document.text()))?;
                    layers.push((&**original, document.value().clone()));
                }
                return Ok(Launched {
                    overrides: overrides(&paths[0], layers),
                    folder,
                    _lock: lock,
                });
            }
            Launch::Folder(variable, _) => (variable, &folder),
            Launch::File(variable) => (variable, &paths[0]),
        };
        let mut copies = Vec::new();
        for ((original, path), keys) in originals.iter().zip(&paths).zip(keys) {
            if keys.is_empty() {
                SettingsFile(path).write(None)?;
                continue;
            }
            let mut document = self.without_hone(agent, original, Additions::Keep)?;
            anchor_paths(agent, &mut document, &source)?;
            let before = Some(document.text().into());
            document.apply(&keys)?;
            SettingsFile(path).write(Some(document.text()))?;
            let (path, after) = (path.clone(), document.text().into());
            copies.push(Change { path, before, after, keys, created_folders: Vec::new() });
        }
        let overrides =
            Overrides { arguments: Vec::new(), variables: vec![(variable, value.into())] };
        let others = entries(&source).filter(|path| !belongs_to(&copies, path));
        let links = others.filter_map(|path| link(&path, copy_of(&path))).collect();
        let record =
            Record { version: RECORD_VERSION, url: target.url.clone(), source, copies, links };
        let path = record_path(&folder);
        let text =
            serde_json::to_string(&record).map_err(|it| ConnectError::io(&path)(it.into()))?;
        SettingsFile(&path).write(Some(&text))?;
        Ok(Launched { overrides, folder, _lock: lock })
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

fn record_path(folder: &Path) -> PathBuf {
    folder.with_extension("json")
}

fn carry_back(agent: &Agent, folder: &Path) -> Result<(), ConnectError> {
    let path = record_path(folder);
    let Some(text) = SettingsFile(&path).read()? else { return Ok(()) };
    let record =
        serde_json::from_str::<Record>(&text).ok().filter(|it| it.version == RECORD_VERSION);
    let record = record.ok_or_else(|| ConnectError::Record(path.clone()))?;
    let original_of = |copy: &Path| record.source.join(copy.file_name().unwrap_or_default());
    for copy in &record.copies {
        let edits = changes_in(agent, copy, &record, folder)?;
        if !edits.is_empty() {
            let original = original_of(&copy.path);
            let text = SettingsFile(&original).read()?.unwrap_or_default();
            let mut document = Document::parse(&original, &text)?;
            edits.iter().try_for_each(|edit| document.set(&edit.path, edit.new.as_ref()))?;
            SettingsFile(&original).write(Some(document.text()))?;
        }
    }
    let is_folder = matches!(agent.launch, Launch::Folder(..));
    for made in entries(folder).filter(|it| !it.is_symlink() && !belongs_to(&record.copies, it)) {
        let original = link_target(&original_of(&made));
        // An agent that saves a file in one step replaces the link to it.
        let is_newer = record.links.contains(&made) && made.is_file();
        if is_newer || is_folder && !original.exists() {
            move_and_link(made, &original);
        }
    }
    SettingsFile(&path).write(None)
}

/// What was changed in a copy, but for what only makes sense with hone's keys.
fn changes_in(
    agent: &Agent,
    copy: &Change,
    record: &Record,
    folder: &Path,
) -> Result<Vec<Edit>, ConnectError> {
    let Some(current) = SettingsFile(&copy.path).read()? else { return Ok(Vec::new()) };
    let restored = restore(&copy.path, Some(&current), &record.copies, Additions::Drop)?;
    let mut now = Document::parse(&copy.path, &restored.text.unwrap_or_default())?;
    anchor_paths(agent, &mut now, folder)?;
    let names_hone = |edit: &Edit| {
        let text = format!("{:?}{}", edit.path, edit.new.clone().unwrap_or_default());
        text.contains(&record.url) || text.contains("\"hone/")
    };
    let edits = differences(&[], Some(copy.before()?.value()), Some(now.value()));
    Ok(edits.into_iter().flat_map(Edit::key_by_key).filter(|edit| !names_hone(edit)).collect())
}

/// Makes absolute the paths that lead out of `folder`, which no link can stand in for.
fn anchor_paths(agent: &Agent, document: &mut Document, folder: &Path) -> Result<(), ConnectError> {
    let Launch::Folder(_, keys) = agent.launch else { return Ok(()) };
    for path in keys.iter().map(|key| [key.to_string()]) {
        if let Some(mut value) = document.get(&path).cloned() {
            anchor(&mut value, folder);
            document.update(&path, &value)?;
        }
    }
    Ok(())
}

fn anchor(value: &mut Value, folder: &Path) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| anchor(item, folder)),
        Value::Object(map) => map.get_mut("source").into_iter().for_each(|it| anchor(it, folder)),
        Value::String(text) => {
            // A sign before a path includes or excludes it.
            let path = text.trim_start_matches(['+', '-', '!']);
            if Path::new(path.trim_start_matches("./")).starts_with("..") {
                let mut whole = folder.to_owned();
                for part in Path::new(path).components() {
                    match part {
                        Component::ParentDir => _ = whole.pop(),
                        Component::CurDir => {}
                        part => whole.push(part),
                    }
                }
                *text = format!("{}{}", &text[..text.len() - path.len()], whole.display());
            }
        }
        _ => {}
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    Vec::from_iter(found.map(|entry| entry.path())).into_iter()
}

/// Whether this is named as a copy is, or as its backup or lock would be.
fn belongs_to(copies: &[Change], path: &Path) -> bool {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    copies.iter().any(|copy| name(path).starts_with(&name(&copy.path)))
}

/// Keeps the user's logins, sessions and extensions in reach. A name that is taken is left, and
/// so is everything where Windows allows no links.
fn link(original: &Path, link: PathBuf) -> Option<PathBuf> {
    #[cfg(unix)]
    let made = std::os::unix::fs::symlink(original, &link);
    #[cfg(windows)]
    let made = match original.is_dir() {
        true => std::os::windows::fs::symlink_dir(original, &link),
        false => std::os::windows::fs::symlink_file(original, &link),
    };
    made.ok().map(|()| link)
}

/// What cannot be moved or linked stays, where the next launch finds it.
fn move_and_link(made: PathBuf, original: &Path) {
    let folder = fs::create_dir_all(original.parent().unwrap_or(original));
    let is_moved = folder.and_then(|()| fs::rename(&made, original)).is_ok();
    if is_moved && link(original, made.clone()).is_none() {
        let _ = fs::rename(original, made);
    }
}
