//! Memory over time.

use std::collections::VecDeque;
use std::fmt::Write;
use std::time::Duration;

use hone_host::activity_log::{MEMORY_SPAN, MemorySample};
use maud::{Markup, html};

use crate::format::{self, percent};

const LEAST_TOP: usize = 64 << 20;

pub fn card(samples: &VecDeque<MemorySample>) -> Markup {
    let age = samples.front().map_or(Duration::ZERO, |oldest| oldest.time.elapsed());
    let shorter = [1, 2, 6, 10].map(|minutes| Duration::from_secs(60 * minutes));
    let span = shorter.into_iter().find(|&span| span >= age).unwrap_or(MEMORY_SPAN);
    let peak = samples.iter().map(|it| it.resident_bytes.max(it.context_bytes)).max().unwrap_or(0);
    // Two or three times a power of two, so that its half is a round figure too.
    let power = peak.max(LEAST_TOP).next_power_of_two();
    let top = if peak.max(LEAST_TOP) <= power / 4 * 3 { power / 4 * 3 } else { power };
    let area = |bytes: fn(&MemorySample) -> usize| {
        let mut path = "M-9 109V100".to_owned();
        for sample in samples {
            let x = 100.0 * (1.0 - sample.time.elapsed().div_duration_f64(span));
            let y = 100.0 * (1.0 - bytes(sample) as f64 / top as f64);
            let _ = write!(path, "H{x:.2}V{y:.1}");
        }
        path + "H109V109z"
    };
    let label =
        format!("Memory in the last {}, at most {}", format::time(span), format::size(peak));
    html! {
        section.card {
            header {
                h2 { "Memory" }
                ul.legend.note.wraps { li.weights { "Loaded models" } li.context { "Context" } }
            }
            div.chart.memory {
                svg role="img" aria-label=(label) {
                    @for half in 0..=2 {
                        @let y = percent(1.0 - half as f64 / 2.0, 0);
                        line x2="100%" y1=(y) y2=(y) {}
                        text.left x="-10" y=(y) { (format::size(top / 2 * half).replace(".0", "")) }
                    }
                    text x="0" y="100%" dy="20" { (format::time(span)) " ago" }
                    text.middle x="50%" y="100%" dy="20" { (format::time(span / 2)) " ago" }
                    text.end x="100%" y="100%" dy="20" { "now" }
                    @if !samples.is_empty() {
                        svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                            path.weights d=(area(|it| it.resident_bytes)) {}
                            path.context d=(area(|it| it.context_bytes)) {}
                        }
                    }
                }
            }
        }
    }
}
