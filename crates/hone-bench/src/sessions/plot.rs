//! The figures as bars: a row for each figure, a column for each workload.

use maud::html;

use super::results::{FIGURES, Figure, Outcome};

const COLOURS: [&str; 2] = ["#0b7a75", "#c4741a"];
const MARGIN: usize = 16;
const TITLE_WIDTH: usize = 160;
const COLUMN_WIDTH: usize = 240;
const BAR_WIDTH: f64 = 140.0;
const LINE: usize = 20;

/// Each of `workloads` has an outcome for each server. Each cell has a scale of its own, from zero.
pub fn draw(workloads: &[&[Outcome]]) -> String {
    let servers = workloads[0];
    let is_known = |it: &&Figure| workloads.iter().copied().flatten().filter_map(it.of).count() > 0;
    let figures = Vec::from_iter(FIGURES.iter().filter(|it| it.is_plotted).filter(is_known));
    let left = |column: usize| MARGIN + TITLE_WIDTH + column * COLUMN_WIDTH;
    let top =
        |row: usize| MARGIN + (servers.len() + 2) * LINE + row * (servers.len() * LINE + MARGIN);
    let (width, height) = (left(workloads.len().max(2)), top(figures.len()));
    let bar = |x: usize, y: usize, length: f64, server: usize, label: String| {
        html! {
            rect x=(x) y=(y + 2) width=(format!("{length:.1}")) height=(LINE - 4) fill=(COLOURS[server]) {}
            text x=(x + length as usize + 6) y=(y + 15) { (label.replace(char::is_control, " ")) }
        }
    };
    let image = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height)
            viewBox=(format!("0 0 {width} {height}")) font-family="sans-serif" font-size="13" {
            rect width="100%" height="100%" fill="white" {}
            @for (server, it) in servers.iter().enumerate() {
                (bar(MARGIN, MARGIN + server * LINE, 16.0, server, format!("{} at {}", it.model, it.url)))
            }
            @for (column, outcomes) in workloads.iter().enumerate() {
                text x=(left(column)) y=(top(0) - 6) font-weight="bold" { (outcomes[0].workload) }
            }
            @for (row, figure) in figures.iter().enumerate() {
                text x=(MARGIN) y=(top(row) + 15) font-weight="bold" { (figure.title) }
                @for (column, outcomes) in workloads.iter().enumerate() {
                    @let largest = outcomes.iter().filter_map(figure.of).fold(f64::MIN_POSITIVE, f64::max);
                    @for (server, value) in outcomes.iter().map(figure.of).enumerate() {
                        @let length = BAR_WIDTH * value.unwrap_or(0.0) / largest;
                        @let label = value.map_or("not reported".into(), figure.show);
                        (bar(left(column), top(row) + server * LINE, length, server, label))
                    }
                }
            }
        }
    };
    image.into_string() + "\n"
}
