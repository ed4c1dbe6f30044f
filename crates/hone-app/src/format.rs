//! Numbers and messages as the pages write them.

use std::time::Duration;

use hone_messages::Size;

pub fn size(bytes: usize) -> String {
    Size(bytes).to_string()
}

/// `12,345`
pub fn count(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// `1 model`, `2 models`
pub fn plural(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A window as people name it: `64k`.
pub fn window(tokens: usize) -> String {
    if tokens.is_multiple_of(1024) { format!("{}k", tokens / 1024) } else { count(tokens) }
}

pub fn rate(per_second: f64) -> String {
    if per_second < 10.0 { format!("{per_second:.1}") } else { count(per_second.round() as usize) }
}

pub fn time(time: Duration) -> String {
    match time.as_secs() {
        ..90 => format!("{} s", time.as_secs()),
        seconds @ ..5400 => format!("{} min", (seconds + 30) / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}

pub fn seconds(seconds: f64) -> String {
    if seconds < 10.0 {
        format!("{seconds:.1} s")
    } else {
        time(Duration::from_secs(seconds as u64))
    }
}

/// As an SVG length, or for reading with `decimals` at 0.
pub fn percent(share: f64, decimals: usize) -> String {
    format!("{:.decimals$}%", if share.is_nan() { 0.0 } else { 100.0 * share.clamp(0.0, 1.0) })
}

/// A message of the command line's as a sentence. A first word that may be a name keeps its case.
pub fn sentence(message: &str) -> String {
    let mut text = message.trim_end().to_owned();
    let (first, rest) = text.split_once(' ').unwrap_or((&text, ""));
    let is_subject = ["is ", "has ", "needs ", "failed", "was ", "runs ", "agrees "]
        .iter()
        .any(|it| rest.starts_with(it));
    let is_name = first == "hone"
        || is_subject && !["it", "there", "this", "that", "nothing"].contains(&first);
    if !first.is_empty() && !is_name && first.bytes().all(|it| it.is_ascii_lowercase()) {
        text[..1].make_ascii_uppercase();
    }
    text + if message.trim_end().ends_with(['.', '?']) { "" } else { "." }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_read_as_people_write_them() {
        assert_eq!([0, 999, 1_002_030].map(count), ["0", "999", "1,002,030"]);
        assert_eq!([65_536, 500_000].map(window), ["64k", "500,000"]);
        assert_eq!([f64::NAN, 0.256, 7.0].map(|it| percent(it, 0)), ["0%", "26%", "100%"]);
        let messages = ["no room", "qwen3-8b failed.", "é", ""].map(sentence);
        assert_eq!(messages, ["No room.", "qwen3-8b failed.", "é.", "."]);
        assert_eq!(
            ["coder is gone", "it is gone"].map(sentence),
            ["coder is gone.", "It is gone."]
        );
    }
}
