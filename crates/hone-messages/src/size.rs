//! Amounts of memory or disk, as users write and read them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

const PREFIXES: [&str; 5] = ["", "K", "M", "G", "T"];

/// In bytes. `8G` and `8GiB` count in powers of 1024, and `8GB` in powers of 1000.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.trim().to_ascii_uppercase();
        let (number, unit) = upper.split_at(upper.find(char::is_alphabetic).unwrap_or(upper.len()));
        let (prefix, base) = match (unit.strip_suffix("IB"), unit.strip_suffix('B')) {
            (Some(prefix), _) => (prefix, 1024_f64),
            (None, Some(prefix)) => (prefix, 1000.0),
            (None, None) => (unit, 1024.0),
        };
        let power = PREFIXES.iter().position(|&known| known == prefix);
        let bytes = number.trim().parse::<f64>().ok().zip(power);
        let bytes = bytes.map(|(number, power)| number * base.powi(power as i32));
        let size = bytes.filter(|bytes| (0.0..1e18).contains(bytes)).map(|it| Self(it as usize));
        size.ok_or_else(|| format!("{text:?} is not a size such as 512MiB or 8G"))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog(1024) as usize).min(PREFIXES.len() - 1);
        let number = self.0 as f64 / 1024_f64.powi(power as i32);
        f.pad(&match power {
            0 => format!("{} B", self.0),
            _ => format!("{number:.1} {}iB", PREFIXES[power]),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Size;

    #[test]
    fn sizes_read_as_people_write_them() {
        let sizes = ["8G", " 1.5 gib", "2MB", "300", "0"].map(|it| it.parse::<Size>().unwrap().0);
        assert_eq!(sizes, [8 << 30, 3 << 29, 2_000_000, 300, 0]);
        for wrong in ["", "G", "-1G", "8X", "nan", "1e99", "8 G B", "８G"] {
            assert!(wrong.parse::<Size>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_printed_size_reads_back_and_no_text_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bits = random.u32(..50);
            let bytes = random.usize(..1 << bits);
            let read: Size = Size(bytes).to_string().parse().unwrap();
            assert!(read.0.abs_diff(bytes) <= bytes / 19);
            let letters = (0..random.usize(..6))
                .filter_map(|_| random.choice(['1', '.', 'é', 'G', 'i', 'B', ' ', '-']));
            let _ = letters.collect::<String>().parse::<Size>();
        }
    }
}
