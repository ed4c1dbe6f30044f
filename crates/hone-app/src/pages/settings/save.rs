//! Saving the fields that the user changed, unless hone could not work with one of them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, TcpListener};

use hone_doctor::served_model;
use hone_messages::{Error, Result};
use hone_settings::{Config, ConfigFile, DEFAULT_PORT, LoadSettings, ServerSettings};
use hone_store::Model;
use maud::{Markup, html};

use crate::settings_fields::{Field, Scope, groups};
use crate::{App, widgets};

/// With the key of its field.
type Mistake = (&'static str, Error);

/// A mistake in any field saves none.
pub fn save(app: &App, model: Option<&str>, texts: &BTreeMap<String, String>) -> Result<Markup> {
    let text_of = |field: &'static Field| Some((field, texts.get(field.key)?.trim()));
    let changes = Vec::from_iter(groups(model).flat_map(|group| group.fields).filter_map(text_of));
    let mut mistakes = Vec::new();
    let saved = ConfigFile::edit(|file| {
        let before = file.check().unwrap_or_default();
        for &(field, text) in &changes {
            match (!text.is_empty()).then(|| field.parse(text)).transpose() {
                Ok(value) => file.set(model, field.key, value.as_ref())?,
                Err(error) => mistakes.push((field.key, error)),
            }
        }
        let config = file.check().map_err(|it| Error::new(it.message).hint("nothing was saved"))?;
        let mut keys = Vec::from_iter(changes.iter().map(|(field, _)| field.key));
        keys.retain(|key| !mistakes.iter().any(|(wrong, _)| wrong == key));
        let check = |&key: &&'static str| {
            Some((key, hone_doctor::settings::value(&config, model, key).err()?))
        };
        mistakes.extend(keys.iter().filter_map(check));
        mistakes.extend(check_server(app, &config, &keys).err());
        let mut stopped = stopped_models(app, model, [&before, &config]);
        if model.is_some() && mistakes.is_empty() {
            mistakes.extend(stopped.pop().map(|(_, error)| (likely_cause(&keys), error)));
        }
        if mistakes.is_empty() { Ok(stopped) } else { Err(Error::new("nothing was saved")) }
    });
    if !mistakes.is_empty() {
        return Ok(widgets::refusal(&mistakes));
    }
    let mut of_server =
        groups(model).filter(|it| it.scope == Scope::Server).flat_map(|it| it.fields);
    let needs_restart = of_server.any(|field| texts.contains_key(field.key));
    let stopped = saved?;
    let content = html! {
        p { "Saved." }
        @if needs_restart { p { "It applies from hone's next start. Then update connected agents." } }
        @for (id, error) in &stopped { p { (id) " can no longer run. " (widgets::prose(&error.message)) } }
    };
    Ok(if stopped.is_empty() { widgets::notice(content) } else { widgets::warning(content) })
}

/// The models that ran before the change and would not after it, each with the reason.
fn stopped_models(app: &App, only: Option<&str>, configs: [&Config; 2]) -> Vec<(String, Error)> {
    let flags = LoadSettings::default();
    let setups = app.host.registry.setups().into_iter();
    let models = setups.map(|it| it.model());
    let stopped = |model: Model| {
        let [before, after] = configs.map(|config| config.resolve(Some(&model.id), &flags));
        if before == after || only.is_some_and(|id| id != model.id) {
            return None;
        }
        let error = served_model(configs[1], &model, &flags).err()?;
        served_model(configs[0], &model, &flags).is_ok().then_some((model.id, error))
    };
    models.filter_map(stopped).collect()
}

fn likely_cause(changed: &[&'static str]) -> &'static str {
    let mut suspects = ["memory", "gpu_memory", "context", "device"].into_iter();
    suspects.find(|key| changed.contains(key)).or(changed.first().copied()).unwrap_or_default()
}

/// A server that cannot start has no app in which to correct that.
fn check_server(app: &App, config: &Config, changed: &[&'static str]) -> Result<(), Mistake> {
    let at = |keys: [&'static str; 2], problem: String| {
        let key = keys.into_iter().find(|key| changed.contains(key));
        key.map_or(Ok(()), |key| Err((key, Error::new(problem))))
    };
    let ServerSettings { host, port, api_key, .. } =
        config.resolve(None, &ServerSettings::default());
    let host = host.as_deref().unwrap_or("localhost").trim_matches(['[', ']']);
    let address = match host.parse::<IpAddr>() {
        _ if host == "localhost" => Ipv4Addr::LOCALHOST.into(),
        Ok(address) if address.is_loopback() || address.is_unspecified() => address,
        _ => {
            let problem = format!("the app would not open at {host}: use 127.0.0.1 or 0.0.0.0");
            return at(["host"; 2], problem);
        }
    };
    if address.is_unspecified() && api_key.is_none_or(|key| key.trim().is_empty()) {
        let problem = format!("other machines can reach {host}, so it needs an API key");
        at(["host", "api_key"], problem)?;
    }
    if !changed.iter().any(|key| ["port", "host"].contains(key)) {
        return Ok(());
    }
    let port = port.unwrap_or(DEFAULT_PORT);
    // This server's own port is free by the time of the next start.
    let is_own = app.server.url.ends_with(&format!(":{port}"));
    let Err(error) = TcpListener::bind((address, if is_own { 0 } else { port })) else {
        return Ok(());
    };
    match error.kind() {
        ErrorKind::AddrInUse => at(["port", "host"], format!("another program uses port {port}")),
        ErrorKind::PermissionDenied => {
            at(["port", "host"], format!("hone may not use port {port}: choose one above 1023"))
        }
        _ => at(["host", "port"], format!("hone cannot listen on {host}: {error}")),
    }
}
