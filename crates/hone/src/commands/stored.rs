//! `hone pull`, `list`, `rm` and `clear`

use std::io::{self, Write};

use clap::Args;
use hone_catalog::{Listed, Model, Store};
use hone_models::Checkpoint;
use serde_json::json;

use crate::error::{Error, Result};
use crate::load::{Plan, content, fetch, nvrtc, saved};
use crate::printer::{self, note};
use crate::settings::{Config, LoadSettings};
use crate::size::Size;

#[derive(Args)]
pub struct Pull {
    /// A catalogue id or hf:OWNER/REPO[:QUANT] to download, or a file or folder to list in place
    model: String,
    #[command(flatten)]
    load: LoadSettings,
}

#[derive(Args)]
pub struct List {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Remove {
    /// Stored models
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<String>,
}

pub fn pull(Pull { model: name, load: flags }: &Pull) -> Result<()> {
    let (config, was_here) = (Config::read()?, store().find(name)?.is_some());
    let model = fetch(name)?;
    Checkpoint::open(&model.path)?.graph()?;
    store().add(&model)?;
    if !was_here && !model.path.starts_with(hone_catalog::home()) {
        note!("Using {} where it is", model.path.display());
    }
    let settings = config.resolve(Some(&model.id), flags);
    nvrtc::offer(&settings);
    if !was_here
        && settings.tune != Some(false)
        && let Err(error) = Plan::new(&model, settings).and_then(|plan| plan.load())
    {
        note!("warning: it is stored, but not tuned: {error}");
    }
    Ok(writeln!(io::stdout(), "{}", model.id)?)
}

pub fn list(arguments: &List) -> Result<()> {
    let models = store().inventory()?;
    if arguments.json {
        return Ok(printer::json(&json!(models))?);
    }
    if models.is_empty() {
        note!("No model is stored. `hone recommend` shows which fit this machine.");
    }
    let size = |it: &Listed| Size(it.bytes as usize).to_string();
    let (stored, others): (Vec<_>, Vec<_>) = models.iter().partition(|it| it.stored);
    let row = |it: &Listed| [it.id.clone(), size(it), it.path.clone()];
    printer::table(["MODEL", ">SIZE", "PATH"], stored.into_iter().map(row).collect())?;
    if others.is_empty() {
        return Ok(());
    }
    let row = |it: &Listed| {
        let state = match (&it.problem, &it.instead) {
            (None, _) => format!("`hone pull {}` serves it in place", it.id),
            (Some(problem), Some(instead)) => {
                format!("unusable, try `hone pull {instead}`: {problem}")
            }
            (Some(problem), None) => format!("unusable: {problem}"),
        };
        [it.id.clone(), size(it), it.held_by.map_or(String::new(), |it| it.to_string()), state]
    };
    writeln!(io::stdout())?;
    Ok(printer::table(
        ["OTHER MODEL", ">SIZE", "HELD BY", ""],
        others.into_iter().map(row).collect(),
    )?)
}

pub fn remove(arguments: &Remove) -> Result<()> {
    for name in &arguments.models {
        if store().find(name)?.is_none() && store().discard(name)? {
            note!("Removed the unfinished download of {name}");
            continue;
        }
        let model = find(name)?;
        if !store().remove(&model)? {
            return Err(
                Error::new(format!("{name} is not a stored model")).hint("`hone list` names them")
            );
        }
        saved::forget(&model)?;
        let kept =
            if content::size(&model.path) > 0 { "; its files stay where they are" } else { "" };
        note!("Removed {}{kept}", model.id);
    }
    Ok(())
}

pub fn clear() -> Result<()> {
    note!("Cleared {} of saved context", Size(saved::clear()?));
    Ok(())
}

fn find(name: &str) -> Result<Model> {
    Ok(store().find(name)?.ok_or_else(|| store().not_found(name))?)
}

fn store() -> Store {
    Store::new(&hone_catalog::home())
}
