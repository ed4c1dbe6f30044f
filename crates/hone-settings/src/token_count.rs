//! Counts, as users write them.

use std::num::NonZero;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

/// A number of tokens above 0. `32k` is 32,768, as in the names of models.
pub fn tokens<T: FromStr>(text: &str) -> Result<T, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (digits, unit) = match (lower.strip_suffix('k'), lower.strip_suffix('m')) {
        (Some(digits), _) => (digits, 1 << 10),
        (_, Some(digits)) => (digits, 1 << 20),
        _ => (&*lower, 1),
    };
    let count = digits.trim().parse::<u64>().ok().and_then(|it| it.checked_mul(unit));
    let count = count.filter(|&it| it > 0).and_then(|it| it.to_string().parse().ok());
    count.ok_or_else(|| format!("{text:?} is not a number of tokens such as 8192 or 32k"))
}

pub fn deserialize_tokens<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<NonZero<usize>>, D::Error> {
    let value = Option::<serde_json::Value>::deserialize(deserializer)?;
    let text = value.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
    text.map(|it| tokens(&it).map_err(serde::de::Error::custom)).transpose()
}

/// For a flag whose type excludes 0.
pub fn positive<T: FromStr>(text: &str) -> Result<T, &'static str> {
    text.trim().parse().map_err(|_| "it must be a whole number above 0")
}

#[cfg(test)]
mod tests {
    use super::tokens;

    #[test]
    fn windows_read_as_people_write_them() {
        let read = ["8192", "32k", " 128K ", "1m"].map(|it| tokens::<u32>(it).unwrap());
        assert_eq!(read, [8192, 32768, 131_072, 1 << 20]);
        for wrong in ["", "k", "0", "0k", "-1", "1.5", "32kb", "8192m", "99999999999999999999k"] {
            assert!(tokens::<u32>(wrong).is_err(), "{wrong}");
        }
    }
}
