//! Writes what an agent changed in its launch folder back to the user's own.

use std::path::{Path, PathBuf};

use hone_files::link_target;
use serde::{Deserialize, Serialize};

use super::relative_paths::make_paths_absolute;
use crate::diff::{Edit, diff};
use crate::file_change::{Additions, FileChange, restore};
use crate::symlinks::{entries, is_journal, link, move_and_link};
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
}

/// Links the rest of `source` into `folder`, beside the `copies`, and records that.
pub fn link_and_record(
    folder: &Path,
    source: &Path,
    copies: Vec<FileChange>,
    url: &str,
) -> Result<(), ConnectError> {
    let others = entries(source).filter(|path| !belongs_to(&copies, path) && !is_journal(path));
    let links = others.filter_map(|path| link(&path, folder.join(path.file_name()?))).collect();
    let record =
        Record { version: RECORD_VERSION, url: url.into(), source: source.into(), copies, links };
    let path = record_path(folder);
    let text = serde_json::to_string(&record).map_err(|it| ConnectError::io(&path)(it.into()))?;
    SettingsFile(&path).write(Some(&text))
}

pub fn sync_back(agent: &Agent, folder: &Path) -> Result<(), ConnectError> {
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
            let mut document = Document::read(&original)?;
            edits.iter().try_for_each(|edit| document.set(&edit.path, edit.new.as_ref()))?;
            SettingsFile(&original).write(Some(document.text()))?;
        }
    }
    let is_folder = matches!(agent.launch, LaunchMode::Folder(..));
    for made in entries(folder).filter(|it| !it.is_symlink() && !belongs_to(&record.copies, it)) {
        let original = link_target(&original_of(&made));
        // An agent that saves a file in one step replaces the link to it.
        let is_newer = record.links.contains(&made) && made.is_file();
        if is_newer || is_folder && !original.exists() && !is_journal(&made) {
            move_and_link(made, &original);
        }
    }
    SettingsFile(&path).write(None)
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
