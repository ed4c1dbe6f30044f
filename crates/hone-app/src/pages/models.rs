//! Models: those that are stored, loaded or on their way, and those that other programs hold.

use std::time::Instant;

use hone_catalog::canonical_name;
use hone_client::{find_stored, remove_model};
use hone_embed::Purpose;
use hone_host::{ModelConfig, ServableModel, WorkerStatus};
use hone_loader::CheckSummary;
use hone_messages::{Result, Slowdown};
use hone_settings::{agents_using, store};
use hone_store::{MissingModel, model_files};
use maud::{Markup, html};

use super::{model_progress, settings};
use crate::requests::{Action, link};
use crate::tasks::Task;
use crate::widgets::{self, badge, fact};
use crate::{App, format, icons};

pub fn page(app: &App, loaded: &[WorkerStatus]) -> Result<Markup> {
    let (setups, mut tasks) = (app.host.registry.setups(), app.tasks.all());
    let (stored, mut missing) = (store().list()?, store().missing()?);
    missing.retain(|it| !tasks.contains_key(&it.model.id));
    let bytes = setups.iter().map(|it| model_files::size(&it.path)).sum();
    let lead = match setups.len() {
        0 => "What is stored on this machine.".into(),
        all => format!(
            "{} in {}, {} loaded.",
            format::plural(all, "model"),
            format::size(bytes),
            loaded.len()
        ),
    };
    let card = |setup: &ModelConfig| {
        let is_own = |name: &String, task: &mut Task| {
            *name == setup.id || matches!(task, Task::Loading(id) if *id == setup.id)
        };
        let task = tasks.extract_if(.., is_own).last();
        card(app, setup, task, loaded, stored.iter().any(|it| it.path == setup.path))
    };
    let cards: Vec<Markup> = setups.iter().map(card).collect();
    Ok(html! {
        (widgets::heading("Models", &lead, html! {}))
        (settings::mistakes(&setups))
        (add_form())
        @for (name, task) in &tasks {
            section.card.model id={ "task-" (name) } aria-label=(name) { h2 { (name) } (model_progress::task(name, task, loaded)) }
        }
        @for model in &missing { (missing_card(model)) }
        @if cards.is_empty() && tasks.is_empty() && missing.is_empty() { (widgets::no_models()) }
        @for card in cards { (card) }
        (app.found.card(&setups))
    })
}

fn add_form() -> Markup {
    html! {
        form #add .card data-clears {
            label for="source" {
                strong { "Add a model" }
                small { "A repository's address or " code { "hf:OWNER/REPO:QUANT" } ", or the path of a GGUF file or a safetensors folder." }
            }
            div.inline {
                input #source name="name" required autocomplete="off" spellcheck="false"
                    placeholder="hf:HuggingFaceTB/SmolLM2-135M-Instruct"
                    aria-describedby=(widgets::mistake_id("name"));
                button data-action=(Action::Add { name: String::new() }) { "Add" }
            }
            (widgets::mistake_place("name"))
        }
    }
}

pub fn add(app: &App, typed: &str) -> Markup {
    let name = &canonical_name(typed);
    app.tasks.start(&app.host, name);
    match app.tasks.wait_until_found(name) {
        Ok(()) => html! {},
        Err(error) => widgets::refusal(&[("name", error)]),
    }
}

fn card(
    app: &App,
    setup: &ModelConfig,
    task: Option<(String, Task)>,
    loaded: &[WorkerStatus],
    is_stored: bool,
) -> Markup {
    let id = || setup.id.clone();
    let (offer, status) =
        (app.host.registry.offer(setup), loaded.iter().find(|it| it.offer.setup.id == setup.id));
    let slowdowns = status.map(|it| &it.slowdowns).or(offer.as_ref().ok().map(|it| &it.slowdowns));
    html! {
        section.card.model id={ "model-" (setup.id) } aria-label=(setup.id) {
            header {
                div.row.wraps {
                    h2 { (setup.id) }
                    @if let Some(status) = status { (widgets::state(status)) }
                    @else if offer.is_err() { (badge("bad", "Cannot run")) }
                }
                div.tools.wraps {
                    a.button.quiet href=(link("settings", "model", &setup.id)) aria-label="Its settings" title="Its settings" {
                        (icons::SLIDERS)
                    }
                    @if is_stored {
                        button.quiet data-action=(Action::AskToRemove { id: id() }) aria-label="Remove" title="Remove" {
                            (icons::TRASH)
                        }
                    }
                    @if status.is_some() { button data-action=(Action::Unload { id: id() }) { "Unload" } }
                    @else if offer.is_ok() { button data-action=(Action::Get { name: id() }) { "Load" } }
                    @if offer.as_ref().is_ok_and(|it| it.purpose == Purpose::Chat) { (model_progress::next_steps(&setup.id)) }
                }
            }
            @match &offer {
                Ok(offer) => (facts(offer, status)),
                Err(error) => (widgets::callout("bad", widgets::cause(error))),
            }
            @for Slowdown { message, hint } in slowdowns.into_iter().flatten() {
                (widgets::callout("warm", html! {
                    p { (widgets::prose(message)) } @if let Some(hint) = hint { p { (widgets::prose(hint)) } }
                }))
            }
            (self_check(setup))
            @if let Some((name, task)) = &task { (model_progress::task(name, task, loaded)) }
            @else if let Some(loading) = status.and_then(widgets::loading) { (loading) }
        }
    }
}

fn missing_card(MissingModel { model, can_fetch }: &MissingModel) -> Markup {
    let id = || model.id.clone();
    html! {
        section.card.model id={ "missing-" (model.id) } aria-label=(model.id) {
            header {
                div.row.wraps { h2 { (model.id) } (badge("bad", "Missing")) }
                div.tools.wraps {
                    button data-action=(Action::AskToRemove { id: id() }) { "Remove" }
                    @if *can_fetch {
                        button.primary data-action=(Action::Get { name: id() }) { (icons::DOWNLOAD) "Download again" }
                    }
                }
            }
            (widgets::callout("bad", html! {
                p { "Its files are gone from " code { (model.path.display()) } "." }
                @if !can_fetch { p { "If they have moved, Add them from their new place." } }
            }))
        }
    }
}

/// Nothing before the model's first load.
fn self_check(setup: &ModelConfig) -> Markup {
    let CheckSummary { devices, cache, has_fault } = CheckSummary::read(&setup.path);
    let findings = html! { @for it in devices.iter().chain(&cache) { p { (widgets::prose(it)) } } };
    html! {
        @if !devices.is_empty() {
            details.checked.note {
                summary { "Self-check " (if has_fault { "found a fault" } else { "passed" }) }
                (findings)
            }
        }
    }
}

fn facts(
    ServableModel { setup, purpose, format, layout, budget, .. }: &ServableModel,
    status: Option<&WorkerStatus>,
) -> Markup {
    let (gains, note) =
        model_progress::gains(&setup.id).unwrap_or((html! { "–" }, "nothing yet".into()));
    let full = format!("{} with a full window", format::size(budget.least));
    let unit = match purpose {
        Purpose::Chat => format!("tokens, as {format}"),
        _ => format!("tokens in a text, at {}", purpose.route()),
    };
    // As in `cpu (avx2, 8 threads)`.
    let device = status.and_then(|it| it.device.as_deref());
    let chip = device.and_then(|it| it.split(['(', ')']).nth(1));
    let detail = if layout.is_split() { device } else { chip };
    let left =
        status.and_then(|it| it.unloads_at).map(|at| at.saturating_duration_since(Instant::now()));
    html! {
        dl {
            (fact("Size", format::size(model_files::size(&setup.path)), "on disk"))
            (fact("Window", format::window(budget.window), unit))
            (fact("Memory", status.map_or("–".into(), |it| format::size(it.resident_bytes)), full))
            (fact("Tuning", gains, note))
            (fact("Device", layout.devices().to_uppercase(), html! {
                (detail.unwrap_or("loads on its first request"))
                @if let Some(left) = left { br; "unloads in " (format::time(left)) }
            }))
        }
    }
}

pub fn ask_to_remove(id: &str) -> Result<Markup> {
    let model = find_stored(id)?;
    let is_download = model.path.starts_with(hone_store::home().join("models"));
    let agents = Vec::from_iter(agents_using(&model).iter().map(|it| it.title));
    let content = html! {
        @match model_files::size(&model.path) {
            0 => {}
            size if is_download => p { "This deletes its download of " (format::size(size)) "." },
            _ => p { "Its files stay where they are, at " code { (model.path.display()) } "." },
        }
        p { "The conversations that it has saved on disk are deleted." }
        @if !agents.is_empty() {
            (widgets::callout("warm", html! { p { (agents.join(", ")) " will need another model." } }))
        }
    };
    let confirm =
        html! { button.danger data-action=(Action::Remove { id: id.into() }) { "Remove" } };
    Ok(widgets::dialog(&format!("Remove {id}?"), content, confirm))
}

pub fn remove(id: &str) -> Result<Markup> {
    remove_model(&find_stored(id)?)?;
    Ok(widgets::notice(html! { p { "Removed " (id) "." } }))
}
