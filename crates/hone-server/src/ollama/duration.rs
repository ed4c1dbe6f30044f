//! Reading a length of time, as `keep_alive` gives it.

use std::time::Duration;

use super::timestamp::FOREVER;
use crate::error::Result;
use crate::json::Field;

pub(super) fn duration(field: &Field) -> Result<Option<Duration>> {
    let text = if field.is_string() { field.string()? } else { field.source().into() };
    let invalid = || field.invalid(r#"must be seconds, or a time such as "10m""#);
    field.is_given().then(|| parse(&text).ok_or_else(invalid)).transpose()
}

/// Seconds, or a text such as `1h30m`. A negative one is [`Duration::MAX`], for ever.
fn parse(text: &str) -> Option<Duration> {
    let size = text.strip_prefix('-').unwrap_or(text);
    let time = match size.parse::<f64>() {
        Ok(seconds @ 0.0..) => Duration::from_secs_f64(seconds.min(FOREVER.as_secs_f64())),
        _ => humantime::parse_duration(size).ok()?,
    };
    let is_endless = time >= FOREVER || text.starts_with('-') && !time.is_zero();
    Some(if is_endless { Duration::MAX } else { time })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_refused_or_gives_a_time_that_a_clock_can_add() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts: Vec<_> = "- 0 1 .5 999999999 18446744073709551615 e h m s ms ns y é NaN inf"
            .split(' ')
            .collect();
        let mut accepted = 0;
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(..7)).map(|_| parts[random.usize(..parts.len())]).collect();
            let Some(time) = parse(&text) else { continue };
            assert!(time < FOREVER || time == Duration::MAX, "{text}");
            accepted += 1;
        }
        assert!((1000..19_000).contains(&accepted), "{accepted}");
    }
}
