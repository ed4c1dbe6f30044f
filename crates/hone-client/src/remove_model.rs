//! The model store as commands and the app use it: with the user's aliases, and with all that
//! goes when a model is removed.

use std::path::Path;

use hone_catalog::{Model, Store, canonical_name, is_download};
use hone_connect::{AGENTS, Agent};
use serde_json::json;

use crate::agents::connections;
use crate::client::Server;
use crate::error::{Error, Result};
use crate::load::saved;
use crate::settings::{Config, ServedSettings};

pub fn store() -> Store {
    Store::new(&hone_catalog::home()).with_aliases(aliases)
}

fn aliases(id: &str) -> Vec<String> {
    let settings = Config::read().unwrap_or_default().resolve(Some(id), &ServedSettings::default());
    settings.aliases.unwrap_or_default()
}

/// The stored model that `name` stands for, even if its files are gone.
pub fn find_stored(name: &str) -> Result<Model> {
    let (store, stored) = (store(), store().list()?);
    // An id comes before a file or folder that happens to have its name.
    if let Some(model) = stored.iter().find(|model| model.id.eq_ignore_ascii_case(name)) {
        return Ok(model.clone());
    }
    let found = store.find(name)?.and_then(|model| {
        // By its path, a model need not get the id under which it is stored.
        let is_path = Path::new(&canonical_name(name)).exists();
        let here = Vec::from_iter(stored.iter().filter(|it| it.path == model.path));
        match here[..] {
            [only] if is_path => Some(only.clone()),
            _ => here.contains(&&model).then_some(model),
        }
    });
    let missing = store.find_missing(name)?.map(|missing| missing.model);
    found.or(missing).ok_or_else(|| match store.find(name) {
        Ok(None) if !is_download(name) => store.not_found(name).into(),
        _ => Error::new(format!("{name} is not a stored model")).hint("`hone list` names them"),
    })
}

/// Unloads a stored model, and deletes its record, its download and its saved conversations.
/// Returns the agents that now need another model.
pub fn remove(model: &Model) -> Result<Vec<&'static Agent>> {
    unload(model)?;
    store().remove(model)?;
    // A request may have loaded it again meanwhile, and it saves its context as it unloads.
    unload(model)?;
    saved::forget(model)?;
    Ok(agents_using(model))
}

/// The connected agents whose model this is.
pub fn agents_using(model: &Model) -> Vec<&'static Agent> {
    let uses_it = |agent: &&Agent| {
        let target = connections().target(agent).ok().flatten();
        target.is_some_and(|it| it.model.id.eq_ignore_ascii_case(&model.id))
    };
    AGENTS.into_iter().filter(uses_it).collect()
}

fn unload(model: &Model) -> Result<()> {
    for server in Server::find(None) {
        let loaded = server.ps()?["models"].as_array().cloned().unwrap_or_default();
        if loaded.iter().any(|it| it["id"] == model.id) {
            server.post("/hone/stop", &json!({"model": model.id}))?.for_each(drop);
        }
    }
    Ok(())
}
