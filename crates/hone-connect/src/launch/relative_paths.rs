//! Relative paths in an agent's settings, which must still work from the launch folder.

use std::path::{Component, Path};

use serde_json::Value;

use crate::{Agent, ConnectError, Document, LaunchMode};

/// Makes absolute the paths that lead out of `folder`, which no link can stand in for.
pub fn make_paths_absolute(
    agent: &Agent,
    document: &mut Document,
    folder: &Path,
) -> Result<(), ConnectError> {
    let LaunchMode::Folder(_, keys) = agent.launch else { return Ok(()) };
    for path in keys.iter().map(|key| [key.to_string()]) {
        if let Some(mut value) = document.get(&path).cloned() {
            make_absolute(&mut value, folder);
            document.update(&path, &value)?;
        }
    }
    Ok(())
}

fn make_absolute(value: &mut Value, folder: &Path) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| make_absolute(item, folder)),
        Value::Object(map) => {
            map.get_mut("source").into_iter().for_each(|it| make_absolute(it, folder))
        }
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
