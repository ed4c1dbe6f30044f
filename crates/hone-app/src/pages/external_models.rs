//! The models that other programs hold, which hone can serve where they are.

use std::time::{Duration, Instant};

use hone_host::ModelConfig;
use hone_settings::store;
use hone_store::ListEntry;
use maud::{Markup, html};
use parking_lot::Mutex;

use crate::requests::{Action, link};
use crate::{format, widgets};

/// A search reads every file's header, which is too much for each refresh.
const FRESH_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ExternalModels(Mutex<Option<(Instant, Vec<ListEntry>)>>);

impl ExternalModels {
    /// Nothing if there are none besides `served`.
    pub fn card(&self, served: &[ModelConfig]) -> Markup {
        let mut last = self.0.lock();
        last.take_if(|(time, _)| time.elapsed() > FRESH_TIME);
        let (_, all) =
            last.get_or_insert_with(|| (Instant::now(), store().inventory().unwrap_or_default()));
        let is_new = |it: &&ListEntry| !served.iter().any(|setup| setup.path == it.path);
        let found = Vec::from_iter(all.iter().filter(|it| it.held_by.is_some()).filter(is_new));
        html! {
            @if !found.is_empty() {
                section #found .card {
                    header { h2 { "Already on this machine" } small { "They stay where they are" } }
                    ul { @for model in found { (row(model)) } }
                }
            }
        }
    }
}

fn row(model: &ListEntry) -> Markup {
    html! {
        li.spread {
            p {
                strong { (model.id) }
                small {
                    (format::size(model.bytes as usize))
                    @if let Some(program) = model.held_by { " in " (program) }
                    @if let Some(problem) = &model.problem { ". " (widgets::prose(problem)) }
                }
            }
            @match (&model.problem, &model.instead) {
                (None, _) => button data-action=(Action::Get { name: model.id.clone() })
                    aria-label={ "Use " (model.id) } { "Use" },
                (_, Some(name)) => a.button href=(link("discover", "model", name)) { "See " (name) },
                _ => {}
            }
        }
    }
}
