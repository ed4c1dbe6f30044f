//! Ranking the catalogue for a machine.

use std::cmp::Ordering;
use std::collections::HashMap;

use hone_catalog::{Entry, Quant, Score, catalog};
use hone_placement::{Footprint, Shape};
use serde::Serialize;

use crate::reason::{better_from_disk, trade_off};
use crate::{Assessment, Recommender};

#[derive(Clone, Debug, Serialize)]
pub struct Recommendations {
    /// `None` if no ranked model fits. Otherwise it is the first of `models`.
    pub pick: Option<Pick>,
    /// Those that fit and are ranked, best first; those that fit but have no score, fastest
    /// first; and those that do not fit, smallest first.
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
    /// The score on [`hone_catalog::INDEX`], of the original weights.
    pub intelligence: Option<f64>,
    pub scores: &'static [Score],
    /// The best under the preference that fits, or else the smallest.
    #[serde(flatten)]
    pub best: QuantChoice,
    pub quantisations: Vec<QuantChoice>,
}

/// A model in one quantisation.
#[derive(Clone, Debug, Serialize)]
pub struct QuantChoice {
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

impl Recommender {
    /// `stored` has the stored ids, by the catalogue's names.
    pub fn recommend(&self, stored: &HashMap<&str, String>) -> Recommendations {
        let mut models: Vec<_> = catalog().iter().map(|it| self.judge(it, stored)).collect();
        models.sort_by(|a, b| self.order((a.intelligence, &a.best), (b.intelligence, &b.best)));
        let ranked = models
            .iter()
            .filter(|it| it.best.assessment.is_eligible() && it.intelligence.is_some());
        let ranked: Vec<_> = ranked.collect();
        let pick = |top: &&Recommendation| Pick {
            name: top.best.name.into(),
            reason: trade_off(top, &ranked, self.requirements.context)
                + &better_from_disk(top, &models),
        };
        Recommendations { pick: ranked.first().map(pick), models }
    }

    fn judge(&self, entry: &'static Entry, stored: &HashMap<&str, String>) -> Recommendation {
        let choice = |quant: &'static Quant| {
            let footprint = Footprint::in_catalog(quant);
            let stored = stored.get(&*quant.name).cloned();
            QuantChoice {
                name: &quant.name,
                quantisation: &quant.label,
                accuracy: quant.accuracy(),
                download_bytes: quant.bytes.unwrap_or(footprint.file_bytes() as u64)
                    + entry.encoder_bytes,
                assessment: self.assess(stored.as_ref().unwrap_or(&quant.name), footprint),
                stored,
            }
        };
        let quantisations: Vec<QuantChoice> = entry.quants.iter().map(choice).collect();
        // A finer quantisation is never worth leaving the GPUs for.
        let needs_host = |it: &QuantChoice| it.assessment.placement.uses_cpu();
        // A coarser one is only for fitting: that it also decodes faster has not been seen.
        let QuantChoice { accuracy, assessment: usual, .. } = &quantisations[0];
        let is_cramped = !usual.fits
            || usual.placement.is_paged()
            || usual.placement.is_split() && usual.placement.uses_cpu();
        let best = quantisations
            .iter()
            .filter(|it| is_cramped || it.accuracy >= *accuracy)
            .filter(|it| needs_host(&quantisations[0]) || !needs_host(it))
            .min_by(|a, b| self.order((Some(1.0), a), (Some(1.0), b)));
        Recommendation {
            id: &entry.id,
            title: &entry.title,
            repo: &entry.repo,
            licence: &entry.licence,
            shape: &Footprint::in_catalog(&entry.quants[0]).shape,
            intelligence: entry.intelligence(),
            scores: &entry.scores,
            best: best.expect("an entry has a quantisation").clone(),
            quantisations,
        }
    }

    /// Merit rises with both intelligence and speed, so nothing beats the first on both.
    fn order(&self, a: (Option<f64>, &QuantChoice), b: (Option<f64>, &QuantChoice)) -> Ordering {
        let merit = |(intelligence, choice): (Option<f64>, &QuantChoice)| {
            let Assessment { fits, memory_bytes, decode_deep_tok_s, .. } = choice.assessment;
            let utility =
                choice.accuracy * self.requirements.preference.utility(decode_deep_tok_s.value);
            match intelligence {
                _ if !fits => (0, -(memory_bytes as f64), 0.0),
                _ if !choice.assessment.is_eligible() => {
                    (1, intelligence.unwrap_or(0.0) * utility, decode_deep_tok_s.value)
                }
                None => (2, decode_deep_tok_s.value, 0.0),
                Some(intelligence) => (3, intelligence * utility, decode_deep_tok_s.value),
            }
        };
        merit(b).partial_cmp(&merit(a)).unwrap_or(Ordering::Equal)
    }
}
