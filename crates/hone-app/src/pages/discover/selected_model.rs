//! The model on show: why, how fast, how large, and the way to get it.

use hone_catalog::{INDEX, look_up};
use hone_host::WorkerStatus;
use hone_loader::layout_text;
use hone_placement::{Backend, Footprint, Shape};
use hone_recommend::{Assessment, FIRST_PROMPT_TOKENS};
use maud::{Markup, html};

use super::view::{View, figure, intelligence};
use crate::format::{self, percent};
use crate::pages::model_progress;
use crate::requests::Action;
use crate::widgets::{callout, fact};
use crate::{App, icons};

pub fn card(app: &App, view: &View, loaded: &[WorkerStatus]) -> Markup {
    let View { model, choice, .. } = view;
    let Assessment { decode_short_tok_s, decode_deep_tok_s, first_prompt_seconds, .. } =
        choice.assessment;
    let depth = view.requirements.context.min(model.shape.context_length);
    html! {
        section.card.pick aria-labelledby="pick" {
            header {
                div {
                    h2 #pick { (model.title) }
                    small { (parameters(model.shape)) " · " (model.licence) }
                }
                @if view.is_top_pick(choice) { span.badge.top { "Top pick" } }
            }
            (reason(view))
            dl {
                (fact("Intelligence", intelligence(model), other_score(view)))
                (fact(
                    "Tokens a second",
                    figure(decode_short_tok_s, format::rate),
                    format!("{} at {}", figure(decode_deep_tok_s, format::rate), format::window(depth)),
                ))
                (fact(
                    "First prompt",
                    figure(first_prompt_seconds, format::seconds),
                    format!("for {} tokens", format::count(FIRST_PROMPT_TOKENS.min(depth))),
                ))
            }
            (footprint(view))
            footer { (next_step(app, view, loaded)) }
        }
    }
}

fn parameters(shape: &Shape) -> String {
    let billions = |count: usize| format!("{:.1}B", count as f64 / 1e9);
    let all = format!("{} parameters", billions(shape.parameters));
    // A dense model's embedding table is not multiplied either, but is a small part of it.
    let has_experts = shape.active_parameters < shape.parameters / 3;
    if has_experts { format!("{all}, {} active", billions(shape.active_parameters)) } else { all }
}

fn other_score(view: &View) -> String {
    let other = view.model.scores.iter().find(|it| it.benchmark != INDEX);
    other.map_or("on the index".into(), |it| format!("{} on {}", it.value, it.benchmark))
}

fn reason(view: &View) -> Markup {
    let Assessment { fits, window, .. } = view.choice.assessment;
    let wanted = format::window(view.requirements.context);
    let warning = |text: String| callout("warm", html! { p { (text) } });
    html! {
        @if window == 0 {
            (warning("It needs more memory than this machine can spare.".into()))
        } @else if !fits && window >= view.model.shape.context_length {
            (warning(format!("It was trained for {} of context, not {wanted}.", format::window(window))))
        } @else if !fits {
            (warning(format!("Memory holds {} of its context, not {wanted}.", format::window(window))))
        }
        @match view.all.pick.as_ref().zip(view.all.models.first()) {
            Some((pick, _)) if view.is_top_pick(view.choice) => p.reason { (pick.reason) },
            Some((_, top)) => p.reason {
                "The top pick is "
                a href=(view.link(&top.best)) { (top.title) " as " (top.best.quantisation) } "."
            },
            None => p.reason { "No ranked model fits with " (wanted) " of context. A smaller one may." },
        }
    }
}

fn footprint(view: &View) -> Markup {
    let Assessment { memory_bytes, device, ref placement, .. } = view.choice.assessment;
    let split = look_up(view.choice.name).filter(|_| placement.is_split());
    html! {
        div.footprint {
            p {
                strong { @if device == Backend::Cpu || split.is_some() { "Memory" } @else { "Memory on the GPU" } }
                span { (format::size(memory_bytes)) " of " (format::size(view.capacity(view.choice))) }
            }
            (view.memory_bar(view.choice))
            ul.legend.note.wraps {
                @for (part, bytes) in view.memory_parts(view.choice) {
                    li.(part) { (format::size(bytes)) " " (part) }
                }
            }
            @if let Some((_, quant)) = split {
                small { "Split between devices. " (layout_text::describe(placement, Footprint::in_catalog(quant))) "." }
            }
        }
    }
}

fn next_step(app: &App, view: &View, loaded: &[WorkerStatus]) -> Markup {
    let choice = view.choice;
    if let Some(task) = app.tasks.all().get(choice.name) {
        return model_progress::task(choice.name, task, loaded);
    }
    html! {
        @if let Some(id) = &choice.stored {
            p.ready.row.wraps {
                (icons::CHECK) strong { "Ready" }
                @if let Some((gain, note)) = model_progress::gains(id) {
                    span { "Tuning: " (gain) } small { (note) }
                }
            }
        }
        div.tools.wraps {
            select name="model" aria-label="Quantisation" data-field {
                @for it in &view.model.quantisations {
                    option value=(it.name) selected[it.name == choice.name] {
                        (it.quantisation) " · keeps " (percent(it.accuracy, 1))
                        @if it.stored.is_some() && it.name != choice.name { " · stored" }
                    }
                }
            }
            @match &choice.stored {
                Some(id) => (model_progress::next_steps(id)),
                None => button.primary data-action=(Action::Get { name: choice.name.into() })
                    data-keeps=(choice.name) disabled[choice.assessment.window == 0] {
                    (icons::DOWNLOAD) "Download " (format::size(choice.download_bytes as usize))
                }
            }
        }
    }
}
