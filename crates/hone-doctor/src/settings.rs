//! Settings that are well formed, but cannot work on this machine.

use hone_catalog::{look_up, look_up_text_encoder};
use hone_devices::{HostMemory, usable_devices};
use hone_messages::{Error, Result, Size};
use hone_settings::{Config, LoadSettings, ServingSettings, store};
use hone_store::StoreError;

/// No model fits in less, nor any conversation.
const LEAST_MEMORY: usize = 64 << 20;
const LEAST_DISK: usize = 1 << 20;
const KEYS: [&str; 4] = ["device", "memory", "gpu_memory", "disk_cache"];

/// `ids` are those of the models that are stored or served.
pub fn mistakes(ids: &[&str]) -> Vec<Error> {
    let config = &match Config::read() {
        Ok(config) => config,
        Err(error) => return vec![error],
    };
    let mut mistakes = Vec::new();
    for table in [None].into_iter().chain(config.tables().map(Some)) {
        if let Some(name) = table {
            mistakes.extend(table_name(config, name, ids).err());
        }
        for key in KEYS.into_iter().filter(|key| config.sets(table, key)) {
            let Err(error) = value(config, table, key) else { continue };
            let place = table.map_or(String::new(), |name| format!("model {name}: "));
            mistakes.push(Error { message: format!("{place}`{key}`: {}", error.message), ..error });
        }
    }
    mistakes
}

/// The setting `key` of one model, or of the top level.
pub fn value(config: &Config, model: Option<&str>, key: &str) -> Result<()> {
    let load = config.resolve(model, &LoadSettings::default());
    // Zero turns these off.
    let unless_zero = |size: Option<Size>, least| {
        size.filter(|size| size.0 > 0).map_or(Ok(()), |size| usable(size, least))
    };
    match key {
        "device" => usable_devices(&load).map(drop),
        "memory" => load
            .memory
            .map_or(Ok(()), |size| usable(size, LEAST_MEMORY).and_then(|()| present(size, &load))),
        "gpu_memory" => unless_zero(load.gpu_memory, LEAST_MEMORY),
        "disk_cache" => {
            let served = config.resolve(model, &ServingSettings::default());
            unless_zero(served.disk_cache, LEAST_DISK)
        }
        _ => Ok(()),
    }
}

fn usable(size: Size, least: usize) -> Result<()> {
    if size.0 >= least {
        return Ok(());
    }
    Err(Error::new(format!("{size} is too little to use")).hint("for gigabytes, write it like 12G"))
}

fn present(size: Size, load: &LoadSettings) -> Result<()> {
    // A device that is absent has a check of its own.
    let gpus = usable_devices(load).map_or(Vec::new(), |devices| devices.gpus);
    let cards: usize = gpus.iter().filter(|gpu| !gpu.unified).map(|gpu| gpu.total).sum();
    let all = Size(HostMemory::now().total + cards);
    if size.0 <= all.0 {
        return Ok(());
    }
    let problem = format!("{size} is more than this machine's {all}");
    Err(Error::new(problem).hint("lower it, or leave it out for what the machine can spare"))
}

/// A table may wait for a model of the catalogue, under the id that its download will have.
fn table_name(config: &Config, name: &str, ids: &[&str]) -> Result<()> {
    let catalogued = look_up(name).map(|(_, quant)| quant.name.as_str());
    let catalogued = catalogued.or(look_up_text_encoder(name).map(|entry| entry.id.as_str()));
    // A model whose files are gone has a check of its own.
    let is_missing = || store().find_missing(name).is_ok_and(|it| it.is_some());
    if ids.iter().chain(&catalogued).any(|id| id.to_lowercase() == name) || is_missing() {
        return Ok(());
    }
    let has_alias = |id: &&str| config.aliases(id).iter().any(|alias| alias.to_lowercase() == name);
    let meant = ids.iter().copied().find(has_alias).or(catalogued).map(str::to_owned);
    let meant = meant.or_else(|| match store().not_found(name) {
        StoreError::Unknown { nearest, .. } => {
            nearest.iter().find(|it| ids.contains(&it.as_str())).or(nearest.first()).cloned()
        }
        _ => None,
    });
    let hint = match meant {
        Some(id) => format!("in config.toml, rename the table to `[models.{id:?}]`, or delete it"),
        None => "in config.toml, name the table after a stored model, or delete it".into(),
    };
    let problem = format!("`[models.{name:?}]` names no stored model, so its settings are unused");
    Err(Error::new(problem).hint(hint))
}
