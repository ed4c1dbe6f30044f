//! The sentences that say why a model is recommended.

use hone_catalog::INDEX;

use crate::{Assessment, Recommendation};

/// What the first model scores and writes, and what a smarter or faster one would cost.
pub fn trade_off(top: &Recommendation, ranked: &[&Recommendation], context: usize) -> String {
    let speed = |it: &Recommendation| it.best.assessment.decode_deep_tok_s.value;
    let score = |it: &Recommendation| it.intelligence.unwrap_or_default();
    let rate = |it| format!("{:.*}", usize::from(speed(it) < 10.0), speed(it));
    let mut reason = format!(
        "{} scores {} on the {INDEX}, and writes about {} tokens a second with {context} tokens of context.",
        top.title,
        score(top),
        rate(top)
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

/// A sentence on the first model that scores higher, but has yet to prove its speed from the disk.
pub fn better_from_disk(top: &Recommendation, models: &[Recommendation]) -> String {
    let is_unproven = |it: &Assessment| it.fits && !it.is_eligible();
    let mut better = models.iter().filter(|it| it.intelligence > top.intelligence);
    better.find(|it| is_unproven(&it.best.assessment)).map_or_else(String::new, |it| {
        let (name, speed) = (it.best.name, it.best.assessment.decode_deep_tok_s.value);
        format!(" With experts read from an SSD, {name} scores higher and may write {speed:.1}.")
    })
}
