//! The whole catalogue, in the order of the slider.

use hone_catalog::INDEX;
use hone_recommend::{Assessment, Recommendation};
use maud::{Markup, html};

use super::view::{View, figure, intelligence};
use crate::format;
use crate::widgets::badge;

pub fn card(view: &View) -> Markup {
    html! {
        section.card.catalogue {
            header { h2 #catalogue { "All models" } small { "~ marks an estimate" } }
            table aria-labelledby="catalogue" {
                thead { tr {
                    th { "Model" }
                    th { "Index" }
                    th.wide { "Tokens a second" }
                    th { span.narrow { "Speed " } "at " (format::window(view.requirements.context)) }
                    th.wide { "First prompt" }
                    th.wide { "Download" }
                    th.room { "Memory" }
                } }
                tbody { @for model in &view.all.models { (row(view, model)) } }
            }
            small {
                "The index is the " (INDEX) ", and a model without it is not ranked. "
                "Speeds are without speculation."
            }
        }
    }
}

fn row(view: &View, model: &Recommendation) -> Markup {
    let choice = view.choice_of(model);
    let it @ &Assessment { fits, window, .. } = &choice.assessment;
    html! {
        tr.entry.chosen[model.id == view.model.id] id={ "row-" (model.id) } {
            th scope="row" {
                a href=(view.link(choice)) { (model.title) }
                small.wide { (choice.quantisation) }
                @if model.quantisations.iter().any(|it| it.stored.is_some()) { (badge("good", "Stored")) }
                @if window == 0 { (badge("plain", "Too large")) }
                @else if !fits { (badge("warm", &format!("Up to {}", format::window(window)))) }
                @else if it.placement.is_paged() { (badge("warm", "From disk")) }
            }
            td { (intelligence(model)) }
            td.wide { (figure(it.decode_short_tok_s, format::rate)) }
            td { (figure(it.decode_deep_tok_s, format::rate)) }
            td.wide { (figure(it.first_prompt_seconds, format::seconds)) }
            td.wide { (format::size(choice.download_bytes as usize)) }
            td.room.over[window == 0] { div { (view.memory_bar(choice)) (format::size(it.memory_bytes)) } }
        }
    }
}
