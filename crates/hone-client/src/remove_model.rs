//! Removing a stored model, which running servers must unload first.

use std::path::Path;

use hone_catalog::{canonical_name, is_download};
use hone_connect::Agent;
use hone_messages::{Error, Result};
use hone_settings::{agents_using, store};
use hone_store::{Model, saved_context};

use crate::LocalServer;
use crate::pickers::remove_from_pickers;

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
pub fn remove_model(model: &Model) -> Result<Vec<&'static Agent>> {
    unload(model)?;
    store().remove(model)?;
    // A request may have loaded it again meanwhile, and it saves its context as it unloads.
    unload(model)?;
    saved_context::forget(model)?;
    remove_from_pickers(model);
    Ok(agents_using(model))
}

fn unload(model: &Model) -> Result<()> {
    for server in LocalServer::find(None) {
        if server.loaded_models()?.iter().any(|it| it["id"] == model.id) {
            server.unload(&model.id)?;
        }
    }
    Ok(())
}
