//! What the parts of Discover show, and how they write it.

use hone_catalog::INDEX;
use hone_placement::{DeviceSet, Hardware};
use hone_recommend::{Figure, QuantChoice, Recommendation, Recommendations, Requirements};
use maud::Markup;

use crate::widgets;

pub struct View<'a> {
    pub hardware: &'a Hardware,
    pub devices: &'a DeviceSet,
    pub requirements: Requirements,
    /// The slider's place, from 0 to 1.
    pub leaning: f64,
    pub all: &'a Recommendations,
    /// The model on show, in one quantisation.
    pub model: &'a Recommendation,
    pub choice: &'a QuantChoice,
}

impl View<'_> {
    /// The address that shows `choice`, with the slider where it is.
    pub fn link(&self, choice: &QuantChoice) -> String {
        format!(
            "#discover?prefer={}&context={}&model={}",
            self.leaning, self.requirements.context, choice.name
        )
    }

    pub fn is_top_pick(&self, choice: &QuantChoice) -> bool {
        self.all.pick.as_ref().is_some_and(|pick| pick.name == choice.name)
    }

    /// The quantisation that stands for `model` in the plot and the table.
    pub fn choice_of<'a>(&'a self, model: &'a Recommendation) -> &'a QuantChoice {
        if model.id == self.model.id { self.choice } else { &model.best }
    }

    /// What hone may use of the devices that would run `choice`.
    pub fn capacity(&self, choice: &QuantChoice) -> usize {
        let all: usize =
            choice.assessment.placement.active_shares().map(|it| it.device.capacity).sum();
        self.devices.memory.map_or(all, |limit| limit.min(all))
    }

    pub fn memory_bar(&self, choice: &QuantChoice) -> Markup {
        let all = self.capacity(choice).max(choice.assessment.memory_bytes) as f64;
        widgets::bar(&self.memory_parts(choice).map(|(class, bytes)| (class, bytes as f64 / all)))
    }

    pub fn memory_parts(&self, choice: &QuantChoice) -> [(&'static str, usize); 3] {
        let layout = &choice.assessment.placement;
        let (weights, fixed) = (layout.sum(|it| it.weight_bytes), layout.sum(|it| it.fixed_bytes));
        let context = choice.assessment.memory_bytes - fixed;
        [("weights", weights), ("context", context), ("working", fixed.saturating_sub(weights))]
    }
}

/// With `~` before an estimate.
pub fn figure(figure: Figure, write: fn(f64) -> String) -> String {
    format!("{}{}", figure.mark(), write(figure.value))
}

pub fn intelligence(model: &Recommendation) -> String {
    let score = model.scores.iter().find(|it| it.benchmark == INDEX);
    let write = |value| format!("{value:.1}");
    score.map_or("–".into(), |it| {
        figure(Figure { value: it.value, measured: !it.estimate }, write)
    })
}
