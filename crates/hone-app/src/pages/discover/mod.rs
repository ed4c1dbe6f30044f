//! Discover: this machine, and `hone recommend` under a slider.

mod glance;
mod pick;
mod plot;
mod table;

use std::num::NonZero;

use hone_catalog::{Choice, Figure, Hardware, Preference, Recommendation, Recommendations};
use hone_catalog::{Rooms, Situation, Wishes};
use maud::{Markup, html};
use serde::Deserialize;

use crate::agents::store;
use crate::app::{App, icons, widgets, words};
use crate::error::{Error, Result};
use crate::host::Status;
use crate::machine;

const LEANINGS: [&str; 3] = ["Speed", "Balanced", "Intelligence"];
const CONTEXTS: [usize; 6] = [8 << 10, 16 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10];

/// An address may hold anything, so a field that makes no sense counts as absent.
#[derive(Deserialize)]
pub struct Fields {
    prefer: Option<String>,
    context: Option<String>,
    model: Option<String>,
}

struct View<'a> {
    hardware: &'a Hardware,
    rooms: &'a Rooms,
    wishes: Wishes,
    /// The slider's place, from 0 to 1.
    leaning: f64,
    all: &'a Recommendations,
    /// The model on show, in one quantisation.
    model: &'a Recommendation,
    choice: &'a Choice,
}

pub fn page(app: &App, fields: &Fields, loaded: &[Status]) -> Result<Markup> {
    let lead = "The model that suits this machine, tuned to your chip.";
    let again = glance::measure_button();
    let hardware = match app.profile.get() {
        Some(Ok(hardware)) => hardware,
        Some(Err(error)) => {
            let why = html! { (widgets::cause(&error)) (again) };
            let rest = widgets::empty(icons::ALERT, "This machine could not be measured", why);
            return Ok(html! { (widgets::heading("Discover", lead, html! {})) (rest) });
        }
        None => {
            return Ok(
                html! { (widgets::heading("Discover", lead, html! {})) (glance::waiting()) },
            );
        }
    };
    let leaning = fields.prefer.as_ref().and_then(|it| it.parse().ok());
    let (leaning, preference) = leaning
        .and_then(|it| Some((it, Preference::new(it)?)))
        .unwrap_or((0.5, Preference::BALANCED));
    let mut settings = app.host.library.general_settings();
    let context = fields.context.as_ref().and_then(|it| it.parse::<u32>().ok());
    settings.context = context.and_then(|it| NonZero::new(it as usize)).or(settings.context);
    let lacks_device = machine::rooms(&hardware, &settings).is_err();
    if lacks_device {
        settings.device = None;
    }
    let (rooms, wishes) =
        (&machine::rooms(&hardware, &settings)?, machine::wishes(preference, &settings));
    let situation =
        Situation { hardware: &hardware, rooms, wishes, measurements: &machine::measurements() };
    let all = &situation.recommend(&store().catalogued()?);
    let mut choices =
        all.models.iter().flat_map(|it| it.quantisations.iter().map(move |q| (it, q)));
    let (model, choice) = choices
        .find(|(_, choice)| Some(choice.name) == fields.model.as_deref())
        .or(all.models.first().map(|it| (it, &it.best)))
        .ok_or_else(|| Error::new("the catalogue is empty"))?;
    let view = View { hardware: &hardware, rooms, wishes, leaning, all, model, choice };
    Ok(html! {
        (widgets::heading("Discover", lead, again))
        @if lacks_device {
            (widgets::callout("warm", html! {
                p {
                    "The Device in " a href="#settings" { "Settings" }
                    " is absent or has not been measured, so these figures are for auto."
                }
            }))
        }
        (glance::cards(app, &view, &settings))
        (controls(&view))
        div.choosing { (pick::card(app, &view, loaded)) (plot::card(&view)) }
        (table::card(&view))
    })
}

fn controls(view: &View) -> Markup {
    let near = LEANINGS[(2.0 * view.leaning).round() as usize];
    let mut contexts = Vec::from_iter(CONTEXTS.into_iter().chain([view.wishes.context]));
    contexts.sort_unstable();
    contexts.dedup();
    html! {
        section.card.wishes aria-label="What you want" {
            div.slider {
                p aria-hidden="true" { @for name in LEANINGS { span.leaning.near[name == near] { (name) } } }
                input type="range" name="prefer" min="0" max="1" step="0.05" value=(view.leaning)
                    aria-label="From speed to intelligence" aria-valuetext=(near) data-field;
            }
            select name="context" aria-label="The context that must fit" data-field {
                @for tokens in contexts {
                    option value=(tokens) selected[tokens == view.wishes.context] {
                        (words::window(tokens)) " of context"
                    }
                }
            }
        }
    }
}

impl View<'_> {
    /// The address that shows `choice`, with the slider where it is.
    fn link(&self, choice: &Choice) -> String {
        format!(
            "#discover?prefer={}&context={}&model={}",
            self.leaning, self.wishes.context, choice.name
        )
    }

    fn is_top_pick(&self, choice: &Choice) -> bool {
        self.all.pick.as_ref().is_some_and(|pick| pick.name == choice.name)
    }

    /// The quantisation that stands for `model` in the plot and the table.
    fn choice_of<'a>(&'a self, model: &'a Recommendation) -> &'a Choice {
        if model.id == self.model.id { self.choice } else { &model.best }
    }

    /// What hone may use of the devices that would run `choice`.
    fn capacity(&self, choice: &Choice) -> usize {
        let all: usize =
            choice.assessment.placement.working_shares().map(|it| it.room.capacity).sum();
        self.rooms.memory.map_or(all, |limit| limit.min(all))
    }

    fn memory_bar(&self, choice: &Choice) -> Markup {
        let all = self.capacity(choice).max(choice.assessment.memory_bytes) as f64;
        widgets::bar(&self.memory_parts(choice).map(|(class, bytes)| (class, bytes as f64 / all)))
    }

    fn memory_parts(&self, choice: &Choice) -> [(&'static str, usize); 3] {
        let layout = &choice.assessment.placement;
        let (weights, fixed) = (layout.sum(|it| it.weight_bytes), layout.sum(|it| it.fixed_bytes));
        let context = choice.assessment.memory_bytes - fixed;
        [("weights", weights), ("context", context), ("working", fixed.saturating_sub(weights))]
    }
}

/// With `~` before an estimate.
fn figure(figure: Figure, write: fn(f64) -> String) -> String {
    format!("{}{}", if figure.measured { "" } else { "~" }, write(figure.value))
}

fn intelligence(model: &Recommendation) -> String {
    let score = model.scores.iter().find(|it| it.benchmark == hone_catalog::INDEX);
    let write = |value| format!("{value:.1}");
    score.map_or("–".into(), |it| {
        figure(Figure { value: it.value, measured: !it.estimate }, write)
    })
}
