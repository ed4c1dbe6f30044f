//! `hone pull`

use std::io::{self, Write};
use std::path::Path;

use clap::Args;
use hone_catalog::canonical_name;
use hone_devices::nvrtc;
use hone_embed::Purpose;
use hone_loader::{Plan, TextEncoderPlan, fetch, update};
use hone_messages::{Result, note};
use hone_settings::{Config, LoadSettings, store};
use hone_store::Model;

use crate::pickers;

#[derive(Args)]
pub struct Arguments {
    /// A catalogue id, hf:OWNER/REPO[:QUANT] or its address to download or update, or a file or folder to list in place
    #[arg(required_unless_present = "existing")]
    model: Option<String>,
    /// List in place every usable model that Ollama, LM Studio and other programs hold
    #[arg(long, conflicts_with = "model")]
    existing: bool,
    #[command(flatten)]
    load: LoadSettings,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let ids = match &arguments.model {
        Some(name) => vec![pull(name, &arguments.load)?.id],
        None => add_existing()?,
    };
    pickers::add_new_models();
    Ok(ids.iter().try_for_each(|id| writeln!(io::stdout(), "{id}"))?)
}

/// Each is tuned when it is first loaded, since there may be many.
fn add_existing() -> Result<Vec<String>> {
    let mut added = Vec::new();
    for entry in store().inventory()?.into_iter().filter(|it| it.held_by.is_some() && !it.stored) {
        match entry.problem {
            Some(problem) => note!("warning: {} is left out: {problem}", entry.id),
            None => {
                store().add(&Model { id: entry.id.clone(), path: entry.path.into() })?;
                added.push(entry.id);
            }
        }
    }
    if added.is_empty() {
        note!("No other program holds a usable model that is not stored");
    }
    Ok(added)
}

fn pull(name: &str, flags: &LoadSettings) -> Result<Model> {
    let (config, stored) = (Config::read()?, store().list()?);
    let is_path = Path::new(&canonical_name(name)).exists();
    let found = fetch(name)?;
    // Before the check, since a new revision may mend a model that does not run.
    let model = if stored.contains(&found) { update(&found)? } else { found };
    model.check()?;
    store().add(&model)?;
    let was_here = is_path || stored.contains(&model);
    if !was_here && !model.path.starts_with(hone_store::home()) {
        note!("Using {} where it is", model.path.display());
    }
    let settings = config.resolve(Some(&model.id), flags);
    nvrtc::offer(&settings);
    if !was_here
        && settings.tune != Some(false)
        && let Err(error) = tune(&model, settings)
    {
        note!("warning: it is stored, but not tuned: {error}");
    }
    Ok(model)
}

fn tune(model: &Model, settings: LoadSettings) -> Result<()> {
    match model.purpose() {
        Purpose::Chat => Plan::new(model, settings)?.load().map(drop),
        _ => TextEncoderPlan::new(model, settings)?.load(&mut |_| {}).map(drop),
    }
}
