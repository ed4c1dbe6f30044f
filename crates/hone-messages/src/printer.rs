//! What the user is told on stderr, and tables for stdout.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// Like `eprintln!`, but in one write, and without a panic when nobody reads any more. In a
/// server it is also [logged](crate::log), so it must quote no prompt.
#[macro_export]
macro_rules! note {
    ($($arguments:tt)*) => {
        $crate::printer::write_note(format!($($arguments)*))
    };
}

pub fn write_note(text: String) {
    crate::log::record(&text);
    write_to_stderr(&(text + "\n"));
}

pub fn write_to_stderr(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Without a terminal nothing is asked, and the answer is no.
pub fn confirm(question: &str) -> bool {
    ask(&format!("{question} [Y/n] ")).is_some_and(|answer| is_yes(&answer))
}

/// The index of one of `choices`, of which the first is the default. `None` without a terminal.
pub fn choose(question: &str, choices: &[String]) -> Option<usize> {
    match choices {
        [] => return None,
        [only] => return confirm(&format!("{only}\nGo ahead?")).then_some(0),
        _ => {}
    }
    let lines = choices.iter().zip(1..).map(|(choice, number)| format!("{number:2}. {choice}\n"));
    let answer = ask(&format!("{}{question} [1] ", String::from_iter(lines)))?;
    let number = if is_yes(&answer) { 1 } else { answer.parse().ok()? };
    (1..=choices.len()).contains(&number).then(|| number - 1)
}

fn ask(question: &str) -> Option<String> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return None;
    }
    write_to_stderr(question);
    Some(io::stdin().lines().next()?.ok()?.trim().to_lowercase())
}

fn is_yes(answer: &str) -> bool {
    matches!(answer, "" | "y" | "yes")
}

/// A line of progress: redrawn on a terminal, and elsewhere repeated now and then.
#[derive(Default)]
pub struct ProgressLine {
    shown: Option<Instant>,
    /// Of what stands on the terminal.
    width: usize,
}

impl ProgressLine {
    pub fn show(&mut self, text: impl FnOnce() -> String) {
        let is_terminal = io::stderr().is_terminal();
        let interval = Duration::from_millis(if is_terminal { 100 } else { 5000 });
        if self.shown.is_some_and(|shown| shown.elapsed() < interval) {
            return;
        }
        self.shown = Some(Instant::now());
        let text = text();
        if is_terminal {
            write_to_stderr(&format!("\r{text:<0$}", self.width));
            self.width = self.width.max(text.chars().count());
        } else {
            note!("{text}");
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if self.width > 0 {
            write_to_stderr(&format!("\r{}\r", " ".repeat(self.width)));
        }
    }
}

/// Prints rows under a header. A heading that starts with `>` aligns its column to the right.
pub fn table<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> io::Result<()> {
    let titles = header.map(|it| it.trim_start_matches('>').to_owned());
    let rows: Vec<_> = [titles].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    for row in &rows {
        let cells = row.iter().zip(header).zip(widths).map(|((cell, title), width)| {
            if title.starts_with('>') {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        writeln!(io::stdout(), "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

pub fn json(value: &serde_json::Value) -> io::Result<()> {
    writeln!(io::stdout(), "{value}")
}

/// Three digits, in the unit that suits.
pub fn seconds(seconds: f64) -> String {
    let (number, unit) = match seconds {
        ..1e-3 => (seconds * 1e6, "µs"),
        ..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    format!("{number:.*} {unit}", usize::from(number < 100.0) + usize::from(number < 10.0))
}
