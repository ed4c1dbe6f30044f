//! Writes what an agent changed in its launch folder back to the user's own.

use std::path::{Path, PathBuf};

use hone_files::link_target;
use serde::{Deserialize, Serialize};

use super::file_copy::FileCopy;
use super::relative_paths::make_paths_absolute;
use crate::file_change::{Additions, FileChange, restore};
use crate::key_diff::{Edit, diff};
use crate::symlinks::{entries, is_journal, link, move_and_link, needs_copy};
use crate::{Agent, ConnectError, Document, LaunchMode, SettingsFile};

const RECORD_VERSION: u32 = 1;

/// How the folder was laid out. It is kept until what changed there has reached the user's files,
/// so the next launch makes up for one that was killed.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    url: String,
    /// The user's folder.
    source: PathBuf,
    copies: Vec<FileChange>,
    links: Vec<PathBuf>,
    /// Where files cannot be linked.
    #[serde(default)]
    file_copies: Vec<FileCopy>,
}

/// Links the rest of `source` into `folder`, beside the `copies`, and records that. Returns
/// warnings.
pub fn link_and_record(
    folder: &Path,
    source: &Path,
    copies: Vec<FileChange>,
    url: &str,
) -> Result<Vec<String>, ConnectError> {
    let others = entries(source).filter(|path| !belongs_to(&copies, path) && !is_journal(path));
    let (mut links, mut file_copies, mut unreachable) = (Vec::new(), Vec::new(), Vec::new());
    for original in others {
        let name = original.file_name().unwrap_or_default();
        let place = folder.join(name);
        let made = match needs_copy(&original) {
            true => FileCopy::make(&original, place).ok().map(|it| file_copies.push(it)),
            false => link(&original, place).map(|it| links.push(it)),
        };
        unreachable.extend(made.is_none().then(|| name.display().to_string()));
    }
    let (version, url) = (RECORD_VERSION, url.into());
    let record = Record { version, url, source: source.into(), copies, links, file_copies };
    let path = record_path(folder);
    let text = serde_json::to_string(&record).map_err(|it| ConnectError::io(&path)(it.into()))?;
    SettingsFile(&path).write(Some(&text))?;
    Ok(Vec::from_iter((!unreachable.is_empty()).then(|| {
        let (names, source, folder) = (unreachable.join(", "), source.display(), folder.display());
        format!(
            "the agent runs without your {names} of {source}, which could not be linked into \
             {folder}; `hone connect` needs no links"
        )
    })))
}

/// Returns warnings.
pub fn sync_back(agent: &Agent, folder: &Path) -> Result<Vec<String>, ConnectError> {
    let path = record_path(folder);
    let Some(text) = SettingsFile(&path).read()? else { return Ok(Vec::new()) };
    let record =
        serde_json::from_str::<Record>(&text).ok().filter(|it| it.version == RECORD_VERSION);
    let record = record.ok_or_else(|| ConnectError::Record(path.clone()))?;
    let original_of = |copy: &Path| record.source.join(copy.file_name().unwrap_or_default());
    for copy in &record.copies {
        let edits = changes_in(agent, copy, &record, folder)?;
        if !edits.is_empty() {
            let original = original_of(&copy.path);
            let mut document = Document::read(&original)?;
            edits.iter().try_for_each(|edit| document.set(&edit.path, edit.new.as_ref()))?;
            SettingsFile(&original).write(Some(document.text()))?;
        }
    }
    let mut warnings = Vec::new();
    let mut save = |copy: &FileCopy| {
        let original = original_of(&copy.path);
        let kept = copy.sync_back(&original).map_err(ConnectError::io(&copy.path))?;
        warnings.extend(kept.map(|kept| {
            let (original, kept) = (original.display(), kept.display());
            format!("{original} was also changed or in use, so the agent's version is at {kept}")
        }));
        Ok::<_, ConnectError>(())
    };
    record.file_copies.iter().try_for_each(&mut save)?;
    let is_folder = matches!(agent.launch, LaunchMode::Folder(..));
    for made in entries(folder).filter(|it| !it.is_symlink() && !belongs_to(&record.copies, it)) {
        let original = link_target(&original_of(&made));
        // An agent that saves a file in one step replaces the link to it.
        let is_newer = record.links.contains(&made) && made.is_file();
        let is_new = is_folder && !is_journal(&made);
        if is_new && needs_copy(&made) {
            save(&FileCopy::of_nothing(made))?;
        } else if is_newer || is_new && !original.exists() {
            move_and_link(made, &original);
        }
    }
    SettingsFile(&path).write(None)?;
    Ok(warnings)
}

/// What was changed in a copy, but for what only makes sense with hone's keys.
fn changes_in(
    agent: &Agent,
    copy: &FileChange,
    record: &Record,
    folder: &Path,
) -> Result<Vec<Edit>, ConnectError> {
    let Some(current) = SettingsFile(&copy.path).read()? else { return Ok(Vec::new()) };
    let restored = restore(&copy.path, Some(&current), &record.copies, Additions::Drop)?;
    let mut now = Document::parse(&copy.path, &restored.text.unwrap_or_default())?;
    make_paths_absolute(agent, &mut now, folder)?;
    let names_hone = |edit: &Edit| {
        let text = format!("{:?}{}", edit.path, edit.new.clone().unwrap_or_default());
        text.contains(&record.url) || text.contains("\"hone/")
    };
    let edits = diff(&[], Some(copy.before()?.value()), Some(now.value()));
    Ok(edits.into_iter().flat_map(Edit::flatten).filter(|edit| !names_hone(edit)).collect())
}

/// Whether this is named as a copy is, or as its backup or lock would be.
fn belongs_to(copies: &[FileChange], path: &Path) -> bool {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    copies.iter().any(|copy| name(path).starts_with(&name(&copy.path)))
}

fn record_path(folder: &Path) -> PathBuf {
    folder.with_extension("json")
}
