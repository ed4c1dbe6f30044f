//! Discover: this machine, and `hone recommend` under a slider.

mod hardware;
mod plot;
mod selected_model;
mod table;
mod view;

use std::num::NonZero;

use hone_devices::profile;
use hone_host::WorkerStatus;
use hone_messages::{Error, Result};
use hone_recommend::{Preference, Recommender};
use hone_settings::store;
use maud::{Markup, html};

use self::view::View;
use crate::requests::DiscoverFields;
use crate::{App, format, icons, widgets};

const LEANINGS: [&str; 3] = ["Speed", "Balanced", "Intelligence"];
const CONTEXTS: [usize; 6] = [8 << 10, 16 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10];

pub fn page(app: &App, fields: &DiscoverFields, loaded: &[WorkerStatus]) -> Result<Markup> {
    let lead = "The model that suits this machine, tuned to your chip.";
    let again = hardware::measure_button();
    let hardware = match app.profile.get() {
        Some(Ok(hardware)) => hardware,
        Some(Err(error)) => {
            let why = html! { (widgets::cause(&error)) (again) };
            let rest = widgets::empty(icons::ALERT, "This machine could not be measured", why);
            return Ok(html! { (widgets::heading("Discover", lead, html! {})) (rest) });
        }
        None => {
            return Ok(
                html! { (widgets::heading("Discover", lead, html! {})) (hardware::waiting()) },
            );
        }
    };
    let leaning = fields.prefer.as_ref().and_then(|it| it.parse().ok());
    let (leaning, preference) = leaning
        .and_then(|it| Some((it, Preference::new(it)?)))
        .unwrap_or((0.5, Preference::BALANCED));
    let mut settings = app.host.registry.general_settings();
    let context = fields.context.as_ref().and_then(|it| it.parse::<u32>().ok());
    settings.context = context.and_then(|it| NonZero::new(it as usize)).or(settings.context);
    let lacks_device = hardware.select_devices(&settings.limits()).is_err();
    if lacks_device {
        settings.device = None;
    }
    let situation = profile::recommender(hardware, preference, &settings)?;
    let (Recommender { hardware, devices, .. }, requirements) =
        (&situation, situation.requirements);
    let all = &situation.recommend(&store().catalogued()?);
    let mut choices =
        all.models.iter().flat_map(|it| it.quantisations.iter().map(move |q| (it, q)));
    let (model, choice) = choices
        .find(|(_, choice)| Some(choice.name) == fields.model.as_deref())
        .or(all.models.first().map(|it| (it, &it.best)))
        .ok_or_else(|| Error::new("the catalogue is empty"))?;
    let view = View { hardware, devices, requirements, leaning, all, model, choice };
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
        (hardware::cards(app, &view, &settings))
        (controls(&view))
        div.choosing { (selected_model::card(app, &view, loaded)) (plot::card(&view)) }
        (table::card(&view))
    })
}

fn controls(view: &View) -> Markup {
    let near = LEANINGS[(2.0 * view.leaning).round() as usize];
    let mut contexts = Vec::from_iter(CONTEXTS.into_iter().chain([view.requirements.context]));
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
                    option value=(tokens) selected[tokens == view.requirements.context] {
                        (format::window(tokens)) " of context"
                    }
                }
            }
        }
    }
}
