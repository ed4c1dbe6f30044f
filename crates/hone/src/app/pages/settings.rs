//! Settings: a form over `config.toml`, for all models or for one.

use std::collections::BTreeMap;
use std::net::IpAddr;

use maud::{Markup, html};
use serde_json::Value;

use super::settings_fields::{Field, GROUPS, Group, Kind, Scope};
use crate::app::call::Action;
use crate::app::{App, widgets};
use crate::config_file::ConfigFile;
use crate::error::{Error, Result};
use crate::settings::ServerSettings;

pub fn page(app: &App, model: Option<&str>) -> Result<Markup> {
    let ids: Vec<String> = app.host.library.setups().into_iter().map(|it| it.id).collect();
    let model = model.filter(|&model| ids.iter().any(|id| id == model));
    let file = ConfigFile::open()?;
    let scope = html! {
        select name="model" aria-label="Settings for" data-field {
            option value="" { "All models" }
            (widgets::options(ids.iter().map(String::as_str), model.unwrap_or_default()))
        }
    };
    let save = Action::Save { model: model.map(Into::into), fields: BTreeMap::new() };
    Ok(html! {
        (widgets::heading("Settings", "An empty field keeps its default.", scope))
        // Another id makes another form, so that what was typed for one model is not kept.
        form.settings id={ "settings-" (model.unwrap_or_default()) } {
            @if let Err(error) = file.check() { (widgets::callout("bad", widgets::cause(&error))) }
            @if model.is_none() { (appearance()) }
            @for group in groups(model) {
                section {
                    header { h2 { (group.title) } p { (group.note) } }
                    div.card { @for field in group.fields { (row(field, &file, model)) } }
                }
            }
            footer {
                small { "Saved in " code { (ConfigFile::path().display()) } ". Flags of " code { "hone serve" } " win over it." }
                button.primary data-action=(save) { "Save" }
            }
        }
    })
}

fn groups(model: Option<&str>) -> impl Iterator<Item = &'static Group> {
    let other = if model.is_some() { Scope::Server } else { Scope::OneModel };
    GROUPS.iter().filter(move |group| group.scope != other)
}

fn appearance() -> Markup {
    html! {
        section {
            header { h2 { "Appearance" } p { "Kept by this browser." } }
            div.card {
                div.setting {
                    label for="theme" { "Theme" small { "Light, dark, or as the system has it." } }
                    select #theme {
                        option value="" { "System" }
                        option value="light" { "Light" }
                        option value="dark" { "Dark" }
                    }
                }
            }
        }
    }
}

fn row(field: &Field, file: &ConfigFile, model: Option<&str>) -> Markup {
    let &Field { key, label, help, kind, .. } = field;
    let value = file.get(model, key).map(as_text).unwrap_or_default();
    let default = file.get(None, key).filter(|_| model.is_some()).map(as_text);
    let default = default.as_deref().unwrap_or(field.default);
    let select = |choices: &[&str]| {
        let value = value.to_lowercase();
        // What the file has stays on offer, so that saving another field does not change it.
        let own = Some(value.as_str()).filter(|it| !it.is_empty() && !choices.contains(it));
        html! {
            select id=(key) name=(key) {
                option value="" { "Default (" (default) ")" }
                (widgets::options(choices.iter().copied().chain(own), &value))
            }
        }
    };
    html! {
        div.setting {
            label for=(key) { (label) small { (help) } }
            @match kind {
                Kind::Choice(choices) => (select(choices)),
                Kind::Switch => (select(&["on", "off"])),
                _ => {
                    input id=(key) name=(key) value=(value) placeholder=(default) autocomplete="off"
                        type=(if kind == Kind::Secret { "password" } else { "text" }) spellcheck="false";
                }
            }
        }
    }
}

/// Changes only the keys whose text differs, and none if the file would then be unsound.
pub fn save(model: Option<&str>, texts: &BTreeMap<String, String>) -> Result<Markup> {
    ConfigFile::edit(|file| {
        for field in groups(model).flat_map(|group| group.fields) {
            let Some(text) = texts.get(field.key).map(|text| text.trim()) else { continue };
            let old = file.get(model, field.key).map(as_text).unwrap_or_default();
            let is_choice = matches!(field.kind, Kind::Choice(_));
            if text != old && !(is_choice && text == old.to_lowercase()) {
                let value = (!text.is_empty()).then(|| as_value(field, text)).transpose()?;
                file.set(model, field.key, value.as_ref())?;
            }
        }
        let unsound = |error: Error| Error::new(error.message).hint("nothing was saved");
        let server = file.check().map_err(unsound)?.resolve(None, &ServerSettings::default());
        if texts.contains_key("host") {
            check_address(&server).map_err(unsound)?;
        }
        Ok(widgets::notice(html! { p { "Saved." } }))
    })
}

/// A server that cannot start has no app in which to correct that.
fn check_address(ServerSettings { host, api_key, .. }: &ServerSettings) -> Result<()> {
    let host = host.as_deref().unwrap_or("localhost").trim_matches(['[', ']']);
    match host.parse::<IpAddr>() {
        _ if host == "localhost" => Ok(()),
        Ok(address) if address.is_loopback() => Ok(()),
        Ok(address) if address.is_unspecified() && api_key.is_some() => Ok(()),
        Ok(address) if address.is_unspecified() => {
            Err(Error::new(format!("other machines can reach {host}, so it needs an API key")))
        }
        _ => Err(Error::new(format!("the app would not open at {host}: use 127.0.0.1 or 0.0.0.0"))),
    }
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(is_on) => if *is_on { "on" } else { "off" }.into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(as_text)).join(", "),
        number => number.to_string(),
    }
}

fn as_value(field: &Field, text: &str) -> Result<Value> {
    let wrong = |kind: &str| {
        Error::new(format!("{} must be {kind}, not {text:?}", field.label))
            .hint("nothing was saved")
    };
    Ok(match field.kind {
        Kind::Text | Kind::Secret | Kind::Choice(_) => text.into(),
        Kind::Switch => (text == "on").into(),
        Kind::List => text.split(',').map(str::trim).filter(|it| !it.is_empty()).collect(),
        Kind::Whole => text.parse::<u32>().map_err(|_| wrong("a whole number"))?.into(),
        Kind::Number(least, most) => {
            let number = text.parse().ok().filter(|it: &f64| (least..=most).contains(it));
            number.ok_or_else(|| wrong(&format!("a number from {least} to {most}")))?.into()
        }
    })
}
