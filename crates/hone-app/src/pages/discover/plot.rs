//! Speed against intelligence, for the ranked models.

use hone_recommend::Recommendation;
use maud::{Markup, html};

use super::view::View;
use crate::format::{self, percent};

/// In pixels: the smallest plot, on which labels must not touch, and their letters.
const LEAST_SIZE: (f64, f64) = (300.0, 230.0);
const LETTER: (f64, f64) = (6.2, 13.0);
const LABEL_GAP: f64 = 10.0;
const SCORE_STEP: f64 = 10.0;

struct Point<'a> {
    model: &'a Recommendation,
    speed: f64,
    score: f64,
    fits: bool,
}

/// In shares of the plot, from its top left corner.
type Position = (f64, f64);

pub fn card(view: &View) -> Markup {
    let point = |model| {
        let assessment = &view.choice_of(model).assessment;
        let (speed, fits) = (assessment.decode_deep_tok_s.value, assessment.is_eligible());
        Some(Point { model, speed, score: model.intelligence?, fits })
    };
    let mut points: Vec<Point> = view.all.models.iter().filter_map(point).collect();
    let is_shown = |point: &Point| point.model.id == view.model.id;
    let beats = |a: &Point, b: &Point| a.fits && a.speed > b.speed && a.score > b.score;
    let frontier =
        points.iter().filter(|it| it.fits && !points.iter().any(|other| beats(other, it)));
    let mut frontier: Vec<(f64, f64)> = frontier.map(|it| (it.speed, it.score)).collect();
    frontier.sort_by(|a, b| a.0.total_cmp(&b.0));
    // The first get the labels.
    points.sort_by_key(|it| (!is_shown(it), !frontier.contains(&(it.speed, it.score))));

    let speeds = speed_marks(points.iter().map(|it| it.speed));
    let steps = (points.iter().map(|it| it.score).fold(0.0, f64::max) / SCORE_STEP) as usize + 1;
    let x = |speed: f64| (speed / speeds[0]).ln() / (speeds[speeds.len() - 1] / speeds[0]).ln();
    let y = |score: f64| 1.0 - score / (steps as f64 * SCORE_STEP);
    let places = points.iter().map(|it| ((x(it.speed), y(it.score)), it.model.title));
    let sides = label_sides(&Vec::from_iter(places));
    let line = frontier.iter().map(|it| format!("{:.4},{:.4} ", x(it.0), y(it.1)));
    let context = format::window(view.requirements.context);
    html! {
        section.card.plot {
            header {
                h2 #plot { "Speed against intelligence" }
                ul.legend.note.wraps { li.weights { "Shown" } li.context { "Fits" } li.working { "Does not fit" } }
            }
            div.chart {
                svg role="group" aria-labelledby="plot" {
                    @for score in (0..=steps).map(|step| step as f64 * SCORE_STEP) {
                        @let y = percent(y(score), 1);
                        line x2="100%" y1=(y) y2=(y) {}
                        text.left x="-10" y=(y) { (score) }
                    }
                    @for &speed in &speeds {
                        text.middle x=(percent(x(speed), 1)) y="100%" dy="18" { (speed) }
                    }
                    text.middle x="50%" y="100%" dy="38" { "Tokens a second with " (context) " of context" }
                    svg viewBox="0 0 1 1" preserveAspectRatio="none" {
                        polyline points=(String::from_iter(line)) {}
                    }
                    @for (point, side) in points.iter().zip(sides).rev() {
                        (dot(view, point, (x(point.speed), y(point.score)), side))
                    }
                }
            }
        }
    }
}

/// The keyboard reaches each model in the table. Without a `side`, the label waits for the pointer.
fn dot(view: &View, point: &Point, (x, y): Position, side: Option<f64>) -> Markup {
    let is_shown = point.model.id == view.model.id;
    let tone = match point.fits {
        _ if is_shown => "weights",
        true => "context",
        false => "working",
    };
    let offset = LABEL_GAP * side.unwrap_or(if x > 0.5 { -1.0 } else { 1.0 });
    let (x, y) = (percent(x, 1), percent(y, 1));
    html! {
        a.point.(tone) href=(view.link(view.choice_of(point.model))) tabindex="-1" aria-label=(point.model.title) {
            circle cx=(x) cy=(y) r=(if is_shown { 6.0 } else { 5.5 }) {}
            text.label.end[offset < 0.0].spare[side.is_none() && !is_shown] x=(x) y=(y) dx=(offset) {
                (point.model.title)
            }
        }
    }
}

/// Round figures, evenly spread on a logarithmic axis, from below every speed to above it.
fn speed_marks(speeds: impl Iterator<Item = f64>) -> Vec<f64> {
    let (least, most) = speeds.fold((f64::MAX, 0.0_f64), |(a, b), it| (a.min(it), b.max(it)));
    let digits: &[f64] = if most > 20.0 * least { &[1.0, 3.0] } else { &[1.0, 2.0, 5.0] };
    let decades =
        (0..9).flat_map(|power| digits.iter().map(move |it| it * 10_f64.powi(power) / 1e3));
    let marks: Vec<f64> = decades.collect();
    let first = marks.iter().rposition(|&it| it < least.min(most)).unwrap_or(0);
    let last = marks.iter().position(|&it| it > most).unwrap_or(marks.len() - 1);
    marks[first.min(last.max(1) - 1)..=last.max(1)].to_vec()
}

/// For each point 1 to label it on the right, -1 on the left, and none where neither has room.
fn label_sides(points: &[(Position, &str)]) -> Vec<Option<f64>> {
    let pixels = |(x, y): Position| (x * LEAST_SIZE.0, y * LEAST_SIZE.1);
    let dot = |&(place, _): &_| pixels(place);
    let mut taken = Vec::from_iter(points.iter().map(dot).map(|(x, y)| (x - 5.0..x + 5.0, y)));
    let mut place_label = |&(place, title): &(Position, &str)| {
        let ((x, y), width) = (pixels(place), LETTER.0 * title.len() as f64);
        let (side, span) = [(1.0, x + LABEL_GAP), (-1.0, x - LABEL_GAP - width)]
            .map(|(side, start)| (side, start..start + width))
            .into_iter()
            .filter(|(_, span)| span.start > 0.0 && span.end < LEAST_SIZE.0 + LABEL_GAP)
            .find(|(_, span)| {
                let touches = |(other, row): &(std::ops::Range<f64>, f64)| {
                    (row - y).abs() < LETTER.1 && other.start < span.end && span.start < other.end
                };
                !taken.iter().any(touches)
            })?;
        taken.push((span, y));
        Some(side)
    };
    points.iter().map(&mut place_label).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axis_holds_every_speed() {
        let marks = |speeds: &[f64]| speed_marks(speeds.iter().copied());
        assert_eq!(marks(&[0.7, 4.0]), [0.5, 1.0, 2.0, 5.0]);
        assert_eq!(marks(&[4.0, 700.0]), [3.0, 10.0, 30.0, 100.0, 300.0, 1000.0]);
        assert_eq!(marks(&[10.0]), [5.0, 10.0, 20.0]);
        for odd in [&[][..], &[0.0], &[1e12]] {
            assert!(marks(odd).len() >= 2);
        }
    }

    #[test]
    fn labels_keep_off_each_other_and_the_edge() {
        let crowd = [0.5, 0.5, 0.5].map(|x| ((x, 0.5), "a model"));
        assert_eq!(label_sides(&crowd), [Some(1.0), Some(-1.0), None]);
        assert_eq!(label_sides(&[((0.95, 0.5), "a model")]), [Some(-1.0)]);
    }
}
