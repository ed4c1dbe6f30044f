//! Ranking the catalogue for a machine.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::str::FromStr;

use serde::Serialize;

use crate::{Assessment, Entry, INDEX, Model, Quant, Score, Shape, Situation, catalog};

/// From 0 for speed to 1 for intelligence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Preference(f64);

#[derive(Clone, Debug, Serialize)]
pub struct Recommendations {
    /// `None` if no ranked model fits. Otherwise it is the first of `models`.
    pub pick: Option<Pick>,
    /// Those that fit and are ranked, best first; those that fit but have no score on [`INDEX`],
    /// fastest first; and those that do not fit, smallest first.
    pub models: Vec<Recommendation>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Pick {
    pub name: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Recommendation {
    pub id: &'static str,
    pub title: &'static str,
    pub repo: &'static str,
    pub licence: &'static str,
    pub shape: &'static Shape,
    /// The score on [`INDEX`], of the original weights.
    pub intelligence: Option<f64>,
    pub scores: &'static [Score],
    /// The best under the preference that fits, or else the smallest.
    #[serde(flatten)]
    pub best: Choice,
    pub quantisations: Vec<Choice>,
}

/// A model in one quantisation.
#[derive(Clone, Debug, Serialize)]
pub struct Choice {
    /// What to pull or run.
    pub name: &'static str,
    pub quantisation: &'static str,
    /// The share of the original's accuracy that such a file typically keeps.
    pub accuracy: f64,
    pub download_bytes: u64,
    /// The id under which it is stored, if it is.
    pub stored: Option<String>,
    #[serde(flatten)]
    pub assessment: Assessment,
}

impl Preference {
    pub const SPEED: Self = Self(0.0);
    pub const BALANCED: Self = Self(0.5);
    pub const INTELLIGENCE: Self = Self(1.0);

    pub fn new(weight: f64) -> Option<Self> {
        (0.0..=1.0).contains(&weight).then_some(Self(weight))
    }

    /// The share of its intelligence that a model of this speed is worth. Well under the pace,
    /// twice the speed is worth twice as much; well over it, more speed is worth nothing.
    fn worth(self, tokens_per_second: f64) -> f64 {
        // Even for intelligence, a finer quantisation must not be worth a tenth of the speed.
        const PACES: [f64; 3] = [300.0, 10.0, 1.0];
        let (half, share) = if self.0 < 0.5 { (0, 2.0 * self.0) } else { (1, 2.0 * self.0 - 1.0) };
        let pace = PACES[half].powf(1.0 - share) * PACES[half + 1].powf(share);
        1.0 - (-tokens_per_second / pace).exp()
    }
}

impl FromStr for Preference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.to_lowercase() {
            "speed" => Ok(Self::SPEED),
            "balanced" => Ok(Self::BALANCED),
            "intelligence" => Ok(Self::INTELLIGENCE),
            number => number.parse().ok().and_then(Self::new).ok_or_else(|| {
                "use speed, balanced, intelligence, or a number from 0 (speed) to 1".into()
            }),
        }
    }
}

impl Situation<'_> {
    /// `stored` is by the catalogue's names.
    pub fn recommend(&self, stored: &HashMap<&str, Model>) -> Recommendations {
        let mut models: Vec<_> = catalog().iter().map(|it| self.judge(it, stored)).collect();
        models.sort_by(|a, b| self.order((a.intelligence, &a.best), (b.intelligence, &b.best)));
        let ranked =
            models.iter().filter(|it| it.best.assessment.fits && it.intelligence.is_some());
        let ranked: Vec<_> = ranked.collect();
        let pick = |top: &&Recommendation| Pick {
            name: top.best.name.into(),
            reason: self.reason(top, &ranked),
        };
        Recommendations { pick: ranked.first().map(pick), models }
    }

    fn judge(&self, entry: &'static Entry, stored: &HashMap<&str, Model>) -> Recommendation {
        let choice = |quant: &'static Quant| {
            let footprint = quant.footprint();
            let stored = stored.get(&*quant.name).map(|model| model.id.clone());
            Choice {
                name: &quant.name,
                quantisation: &quant.label,
                accuracy: quant.accuracy(),
                download_bytes: quant.bytes.unwrap_or(footprint.weight_bytes as u64),
                assessment: self.assess(stored.as_ref().unwrap_or(&quant.name), footprint),
                stored,
            }
        };
        let quantisations: Vec<Choice> = entry.quants.iter().map(choice).collect();
        // A finer quantisation is never worth leaving the GPUs for.
        let needs_host = |it: &Choice| it.assessment.placement.uses_processor();
        let best = quantisations
            .iter()
            .filter(|it| needs_host(&quantisations[0]) || !needs_host(it))
            .min_by(|a, b| self.order((Some(1.0), a), (Some(1.0), b)));
        Recommendation {
            id: &entry.id,
            title: &entry.title,
            repo: &entry.repo,
            licence: &entry.licence,
            shape: &entry.quants[0].footprint().shape,
            intelligence: entry.intelligence(),
            scores: &entry.scores,
            best: best.expect("an entry has a quantisation").clone(),
            quantisations,
        }
    }

    /// Merit rises with both intelligence and speed, so nothing beats the first on both.
    fn order(&self, a: (Option<f64>, &Choice), b: (Option<f64>, &Choice)) -> Ordering {
        let merit = |(intelligence, choice): (Option<f64>, &Choice)| {
            let Assessment { fits, memory_bytes, decode_deep_tok_s, .. } = choice.assessment;
            let worth = choice.accuracy * self.wishes.preference.worth(decode_deep_tok_s.value);
            match intelligence {
                _ if !fits => (0, -(memory_bytes as f64), 0.0),
                None => (1, decode_deep_tok_s.value, 0.0),
                Some(intelligence) => (2, intelligence * worth, decode_deep_tok_s.value),
            }
        };
        merit(b).partial_cmp(&merit(a)).unwrap_or(Ordering::Equal)
    }

    fn reason(&self, top: &Recommendation, ranked: &[&Recommendation]) -> String {
        let speed = |it: &Recommendation| it.best.assessment.decode_deep_tok_s.value;
        let score = |it: &Recommendation| it.intelligence.unwrap_or_default();
        let rate = |it| format!("{:.*}", usize::from(speed(it) < 10.0), speed(it));
        let mut reason = format!(
            "{} scores {} on the {INDEX}, and writes about {} tokens a second with {} tokens of context.",
            top.title,
            score(top),
            rate(top),
            self.wishes.context
        );
        let smarter = ranked.iter().filter(|it| score(it) > score(top));
        reason += &match smarter.max_by(|a, b| speed(a).total_cmp(&speed(b))) {
            Some(it) => {
                format!(" Whatever scores higher writes at most {} ({}).", rate(it), it.title)
            }
            None => " Nothing that fits scores higher.".into(),
        };
        let faster = ranked.iter().filter(|it| speed(it) > speed(top));
        reason
            + &match faster.max_by(|a, b| score(a).total_cmp(&score(b))) {
                Some(it) => {
                    format!(" Whatever is faster scores at most {} ({}).", score(it), it.title)
                }
                None => " No ranked model that fits is faster.".into(),
            }
    }
}
