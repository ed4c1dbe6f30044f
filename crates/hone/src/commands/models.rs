//! `hone list`, `rm` and `clear`

use std::io::{self, Write};

use clap::Args;
use hone_client::{find_stored, remove_model};
use hone_connect::Agent;
use hone_embed::Purpose;
use hone_messages::{Result, Size, note, printer};
use hone_settings::store;
use hone_store::{ListEntry, model_files, saved_context};
use serde_json::json;

#[derive(Args)]
pub struct List {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Remove {
    /// Stored models, or unfinished downloads
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<String>,
}

pub fn list(arguments: &List) -> Result<()> {
    let models = store().inventory()?;
    if arguments.json {
        return Ok(printer::json(&json!(models))?);
    }
    if models.is_empty() {
        note!("No model is stored. `hone recommend` shows which fit this machine.");
    }
    let size = |it: &ListEntry| Size(it.bytes as usize).to_string();
    let (others, own): (Vec<_>, Vec<_>) =
        models.iter().partition(|it| !it.stored && it.held_by.is_some());
    let row = |it: &ListEntry| {
        let state = it.problem.as_ref().map(|problem| match &it.fix {
            Some(fix) => format!("{problem}: {fix}"),
            None => problem.clone(),
        });
        let purpose = it.purpose.filter(|&it| it != Purpose::Chat).map(|it| it.to_string());
        [it.id.clone(), size(it), it.path.clone(), state.or(purpose).unwrap_or_default()]
    };
    if !own.is_empty() || others.is_empty() {
        printer::table(["MODEL", ">SIZE", "PATH", ""], own.iter().copied().map(row).collect())?;
    }
    if others.is_empty() {
        return Ok(());
    }
    let row = |it: &ListEntry| {
        let state = match (&it.problem, &it.instead) {
            (None, _) => format!("`hone pull {}` serves it in place", it.id),
            (Some(problem), Some(instead)) => {
                format!("unusable, try `hone pull {instead}`: {problem}")
            }
            (Some(problem), None) => format!("unusable: {problem}"),
        };
        [it.id.clone(), size(it), it.held_by.map_or(String::new(), |it| it.to_string()), state]
    };
    if !own.is_empty() {
        writeln!(io::stdout())?;
    }
    Ok(printer::table(
        ["OTHER MODEL", ">SIZE", "HELD BY", ""],
        others.into_iter().map(row).collect(),
    )?)
}

pub fn remove(arguments: &Remove) -> Result<()> {
    for name in &arguments.models {
        if store().discard(name)? {
            note!("Removed the unfinished download of {name}");
            continue;
        }
        let model = find_stored(name)?;
        let agents = remove_model(&model)?;
        let kept =
            if model_files::size(&model.path) > 0 { "; its files stay where they are" } else { "" };
        note!("Removed {}{kept}", model.id);
        for Agent { name, title, .. } in agents {
            note!("warning: {title} was connected to it");
            note!("hint: run `hone connect {name} --model MODEL`, or `hone disconnect {name}`");
        }
    }
    Ok(())
}

pub fn clear() -> Result<()> {
    note!("Cleared {} of saved context", Size(saved_context::clear()?));
    Ok(())
}
