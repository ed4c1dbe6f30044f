//! Settings: a form over `config.toml`, for all models or for one.

pub mod save;

use std::collections::BTreeMap;

use hone_host::ModelConfig;
use hone_messages::Result;
use hone_settings::{Config, ConfigFile};
use maud::{Markup, html};

use crate::requests::Action;
use crate::settings_fields::{Field, Kind, as_text, groups};
use crate::{App, widgets};

pub fn page(app: &App, model: Option<&str>) -> Result<Markup> {
    let setups = app.host.registry.setups();
    let ids = || setups.iter().map(|it| it.id.as_str());
    let model = model.filter(|&model| ids().any(|id| id == model));
    let file = ConfigFile::open()?;
    let scope = html! {
        select name="model" aria-label="Settings for" data-field {
            option value="" { "All models" }
            (widgets::options(ids(), model.unwrap_or_default()))
        }
    };
    let save = Action::Save { model: model.map(Into::into), fields: BTreeMap::new() };
    Ok(html! {
        (widgets::heading("Settings", "An empty field keeps its default.", scope))
        // Another id makes another form, so that what was typed for one model is not kept.
        form.settings id={ "settings-" (model.unwrap_or_default()) } data-sends-edits {
            (mistakes(&setups))
            @if model.is_none() { (appearance()) }
            @for group in groups(model) {
                section {
                    header { h2 { (group.title) } p.note { (group.note) } }
                    div.card { @for field in group.fields { (row(field, &file, model)) } }
                }
            }
            footer.spread {
                small { "Saved in " code { (Config::path().display()) } ". Flags of " code { "hone serve" } " win over it." }
                button.primary data-action=(save) { "Save" }
            }
        }
    })
}

/// What `hone doctor` finds in `config.toml`.
pub fn mistakes(setups: &[ModelConfig]) -> Markup {
    let ids = Vec::from_iter(setups.iter().map(|it| it.id.as_str()));
    html! {
        div.findings {
            @for mistake in hone_doctor::settings::mistakes(&ids) {
                (widgets::callout("warm", widgets::cause(&mistake)))
            }
        }
    }
}

fn appearance() -> Markup {
    html! {
        section {
            header { h2 { "Appearance" } p.note { "Kept by this browser." } }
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
        // The file may have a value that is not on offer, such as a list of devices.
        let own = Some(value.as_str()).filter(|it| !it.is_empty() && !choices.contains(it));
        html! {
            select id=(key) name=(key) aria-describedby=(widgets::mistake_id(key)) {
                option value="" selected[value.is_empty()] { "Default (" (default) ")" }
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
                Kind::Lines => {
                    textarea id=(key) name=(key) placeholder=(default)
                        aria-describedby=(widgets::mistake_id(key)) { (value) }
                }
                _ => {
                    input id=(key) name=(key) value=(value) placeholder=(default) autocomplete="off"
                        type=(if kind == Kind::Secret { "password" } else { "text" }) spellcheck="false"
                        aria-describedby=(widgets::mistake_id(key));
                }
            }
            (widgets::mistake_place(key))
        }
    }
}
