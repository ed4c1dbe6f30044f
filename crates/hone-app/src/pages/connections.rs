//! Connections: a card for each agent, and one for any other client.

use std::collections::BTreeMap;
use std::sync::Arc;

use hone_client::{ApiServer, ServerState};
use hone_connect::{AGENTS, Agent, Connections, PlannedChange, ServedModel, Target};
use hone_doctor::connection::{self, holds_key};
use hone_messages::{Error, Result};
use hone_settings::{connections, store};
use maud::{Markup, html};

use crate::App;
use crate::format::{self, count};
use crate::requests::{Action, AgentChoice};
use crate::widgets::{self, badge, callout, copyable};

pub fn page(app: &App, wanted: &BTreeMap<String, String>) -> Result<Markup> {
    let (connections, models) = (connections(), app.offered());
    let lead = "Point a coding agent at a local model. Disconnecting restores its settings.";
    Ok(html! {
        (widgets::heading("Connections", lead, html! {}))
        @if models.is_empty() {
            (callout("warm", html! {
                p { "An agent needs a model first. " a href="#discover" { "Find one that fits" } "." }
            }))
        }
        div.agents {
            @for agent in AGENTS { (card(app, &connections, agent, &models, wanted)) }
            (other_clients(app))
        }
    })
}

fn card(
    app: &App,
    connections: &Connections,
    agent: &Agent,
    models: &[ServedModel],
    wanted: &BTreeMap<String, String>,
) -> Markup {
    let target = connections.target(agent).map_err(Error::from);
    let verdict = match &target {
        Ok(Some(target)) => check(app, connections, agent, target, models),
        Ok(None) => None,
        Err(error) => Some(Err(error.clone())),
    };
    let target = target.unwrap_or_default();
    let is_installed = connections.environment.find_program(agent.program).is_some();
    let likely =
        [wanted.get(agent.name), wanted.get("model"), target.as_ref().map(|it| &it.model.id)];
    let model = likely
        .into_iter()
        .flatten()
        .find_map(|id| models.iter().find(|it| it.id == *id))
        .or(models.first());
    let id = model.map_or("", |model| &model.id);
    let choice = AgentChoice { agent: agent.name.into(), model: id.into(), local_only: None };
    let letters =
        agent.title.matches(char::is_uppercase).chain(agent.title.matches(char::is_lowercase));
    let initials: String = letters.take(2).collect();
    let local_only_field = format!("{}-local-only", agent.name);
    let was_local_only = target.as_ref().is_some_and(|it| it.local_only);
    let local_only = wanted.get(&local_only_field).map_or(was_local_only, |it| it == "on");
    let remote = target.as_ref().filter(|it| it.url != app.server.url);
    let pending = target.as_ref().filter(|_| remote.is_none()).and_then(|target| {
        let change = if target.model.id != id {
            format!("It uses {}", target.model.id)
        } else if local_only != was_local_only {
            format!("Local only stays {}", if was_local_only { "on" } else { "off" })
        } else {
            return None;
        };
        Some(change + " until you press Update.")
    });
    let problem = verdict.as_ref().and_then(|it| it.as_ref().err());
    let is_due = match &target {
        Some(_) => pending.is_some() || problem.is_some() && remote.is_none(),
        None => is_installed,
    };
    html! {
        form.card.agent.connected[matches!(verdict, Some(Ok(_))) && pending.is_none()] id=(agent.name) aria-label=(agent.title) {
            header {
                span.monogram aria-hidden="true" { (initials) }
                div {
                    h2 { (agent.title) }
                    small { @if is_installed { "Installed" } @else { "Not found" } }
                }
                @if problem.is_some() { (badge("warm", "Check")) }
                @else if pending.is_some() { (badge("warm", "Not applied")) }
                @else if verdict.is_some() { (badge("good", "Connected")) }
                @else if target.is_some() { (badge("plain", "Checking")) }
            }
            select name="model" aria-label="Model" data-field=(agent.name) disabled[models.is_empty()] {
                @if models.is_empty() { option { "No model yet" } }
                (widgets::options(models.iter().map(|it| it.id.as_str()), id))
            }
            @if agent.name == "claude-code" {
                label.check.row {
                    input type="checkbox" name="local_only" checked[local_only] data-field=(local_only_field);
                    "Local only: relay nothing to the cloud"
                }
            }
            @if let Some(problem) = problem {
                (callout("warm", widgets::cause(problem)))
            } @else if let Some(pending) = &pending {
                small.warm { (pending) }
            } @else if let Some(Target { url, model, .. }) = remote {
                small { "It uses " (model.id) " at " (url) ". Update moves it to this server." }
            } @else if let Some(model) = model.filter(|it| it.window < agent.min_window) {
                small.warm { "This model's window is only " (format::window(model.window)) "." }
            }
            div.command {
                @if target.is_some() {
                    small { "Start it with" }
                    (copyable("the command", agent.program))
                } @else {
                    small { "Or try it with nothing edited" }
                    (copyable("the command", &command("launch", agent, id)))
                }
            }
            footer {
                button.primary[is_due] data-action=(Action::Connect(choice.clone())) disabled[model.is_none()] {
                    @if target.is_some() { "Update" } @else { "Connect" }
                }
                button data-action=(Action::Preview(choice)) disabled[model.is_none()] { "Preview" }
                @if target.is_some() {
                    button.danger data-action=(Action::Disconnect { agent: agent.name.into() }) { "Disconnect" }
                }
            }
        }
    }
}

/// What `hone doctor` says of the connection. `None` while another server is being asked.
fn check(
    app: &App,
    connections: &Connections,
    agent: &Agent,
    target: &Target,
    models: &[ServedModel],
) -> Option<Result<String>> {
    let state = match target.url == app.server.url {
        true if holds_key(target, &app.server) => Arc::new(ServerState::Serving(models.to_vec())),
        true => Arc::new(ServerState::Refusing(401)),
        false => app.remote_servers.state(ApiServer::of(target))?,
    };
    Some(connection::check(connections, agent, target, &state, (&app.server, models)))
}

fn small_window(agent: &Agent, model: &ServedModel) -> Markup {
    html! {
        @if model.window < agent.min_window {
            (callout("warm", html! {
                p {
                    "This model's window is " (count(model.window)) " tokens, and " (agent.title)
                    " needs " (count(agent.min_window)) " to work well."
                }
            }))
        }
    }
}

fn other_clients(app: &App) -> Markup {
    let url = &app.server.url;
    let key = if app.server.api_key.is_some() { "this server's" } else { "any text" };
    html! {
        section.card.agent {
            header {
                span.monogram aria-hidden="true" { "{ }" }
                div { h2 { "Any other client" } small { "The key is " (key) } }
            }
            div { small { "OpenAI base URL" } (copyable("the OpenAI URL", &format!("{url}/v1"))) }
            div { small { "Anthropic base URL" } (copyable("the Anthropic URL", url)) }
            small { "The model is a name from " a href="#models" { "Models" } "." }
        }
    }
}

pub fn preview(app: &App, choice: AgentChoice) -> Result<Markup> {
    let (agent, target) = resolve(app, &choice)?;
    let mut plans = connections().plan(agent, &target)?;
    let kept = kept_keys(&plans);
    plans.retain(|plan| plan.changes_file());
    let flag = if target.local_only { " --local-only" } else { "" };
    let content = html! {
        @if plans.is_empty() { p { "Its settings already say this." } }
        @else { p { "Only these keys change. Disconnecting puts back what was there." } }
        @for plan in &plans {
            figure.change {
                figcaption { (plan.path().display()) }
                pre tabindex="0" {
                    @for edit in &plan.edits {
                        ins { b { (edit.name()) } " " (edit.outcome()) }
                    }
                }
            }
        }
        (kept)
        (small_window(agent, &target.model))
        @for note in (agent.notes)(&target) { p { (widgets::prose(note)) } }
        (copyable("the command", &(command("connect", agent, &target.model.id) + flag)))
    };
    let verb = if connections().target(agent)?.is_some() { "Update" } else { "Connect" };
    let confirm = html! { button.primary data-action=(Action::Connect(choice)) { (verb) } };
    Ok(widgets::dialog(&format!("{verb} {}", agent.title), content, confirm))
}

fn kept_keys(plans: &[PlannedChange]) -> Markup {
    html! {
        @for key in plans.iter().flat_map(|plan| &plan.kept) {
            p { code { (key) } " is your own, and stays." }
        }
    }
}

/// Quoted for a POSIX shell, and for PowerShell unless the id holds a quotation mark.
fn command(verb: &str, agent: &Agent, id: &str) -> String {
    let is_plain = id.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    let model = match id {
        "" => String::new(),
        _ if is_plain => format!(" --model={id}"),
        _ => format!(" --model='{}'", id.replace('\'', r"'\''")),
    };
    format!("hone {verb} {}{model}", agent.name)
}

pub fn connect(app: &App, choice: &AgentChoice) -> Result<Markup> {
    let (agent, target) = resolve(app, choice)?;
    // A model of `--model` must still be there for the next server.
    store().add(&app.host.registry.setup(&target.model.id)?.model())?;
    let plans = connections().connect(agent, &target)?;
    Ok(widgets::notice(html! {
        p { "Connected " (agent.title) " to " (target.model.id) ", with a window of " (format::window(target.model.window)) "." }
        (kept_keys(&plans))
        @for note in (agent.notes)(&target) { p { (widgets::prose(note)) } }
    }))
}

pub fn disconnect(name: &str) -> Result<Markup> {
    let agent = find(name)?;
    let undone = connections().disconnect(agent)?;
    Ok(widgets::notice(html! {
        p { (agent.title) " has its own settings back." }
        @for key in undone.iter().flat_map(|file| &file.kept) {
            p { code { (key) } " was changed since, and stays as it is." }
        }
    }))
}

fn find(name: &str) -> Result<&'static Agent> {
    let agent = AGENTS.into_iter().find(|agent| agent.name == name);
    agent.ok_or_else(|| Error::new(format!("there is no agent {name}")))
}

fn resolve(app: &App, choice: &AgentChoice) -> Result<(&'static Agent, Target)> {
    let mut others = app.offered();
    let index = others.iter().position(|model| model.id == choice.model).ok_or_else(|| {
        Error::new(format!("there is no model {}", choice.model)).hint("choose another")
    })?;
    let target = Target {
        url: app.server.url.clone(),
        api_key: app.server.api_key.clone(),
        model: others.remove(index),
        others,
        local_only: choice.local_only.is_some(),
    };
    Ok((find(&choice.agent)?, target))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_word_in_the_command() {
        let command = command("connect", AGENTS[1], "a'; $(b)");
        assert_eq!(command, r"hone connect codex --model='a'\''; $(b)'");
    }
}
