//! Devices as `--device` names them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Backend;

/// What `--device` names. Empty is `auto`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "Written")]
pub struct DeviceList(pub Vec<DeviceName>);

/// Without a number, as many of the back end's GPUs as a model needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceName {
    pub backend: Backend,
    pub number: Option<usize>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "devices, such as \"cuda,cpu\"")]
enum Written {
    Text(String),
    List(Vec<String>),
}

impl DeviceList {
    pub fn is_automatic(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self, backend: Backend) -> bool {
        self.0.iter().any(|name| name.backend == backend)
    }
}

/// No machine has more, and each entry opens a device.
const MOST_NAMES: usize = 16;

impl FromStr for DeviceList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::default());
        }
        let name = |word: &str| {
            let (backend, number) = word.split_once(':').unzip();
            let backend = backend.unwrap_or(word).trim();
            let backend =
                Backend::ALL.into_iter().find(|it| backend.eq_ignore_ascii_case(it.name()));
            Some(DeviceName {
                backend: backend?,
                number: number.map(|it| it.trim().parse()).transpose().ok()?,
            })
        };
        let names: Option<Vec<_>> = text.split(',').map(name).collect();
        let names = names.ok_or_else(|| {
            format!(
                "{text:?} is not auto, cpu, cuda, vulkan, metal or a list such as cuda:0,cuda:1,cpu"
            )
        })?;
        let clash = |(at, name): (usize, &DeviceName)| {
            let is_again = |it: &DeviceName| {
                it.backend == name.backend && it.number.and(name.number).is_none()
            };
            names[..at].iter().any(is_again).then_some(name.backend)
        };
        match names.iter().enumerate().find_map(clash) {
            _ if names.len() > MOST_NAMES => Err(format!("name at most {MOST_NAMES} devices")),
            Some(it) => {
                Err(format!("{it} is named twice; number its devices, as in cuda:0,cuda:1"))
            }
            None => Ok(Self(names)),
        }
    }
}

impl TryFrom<Written> for DeviceList {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        match written {
            Written::Text(text) => text.parse(),
            Written::List(names) => names.join(",").parse(),
        }
    }
}

impl From<DeviceList> for String {
    fn from(list: DeviceList) -> Self {
        match list.is_automatic() {
            true => "auto".into(),
            false => Vec::from_iter(list.0.iter().map(DeviceName::to_string)).join(","),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.backend)?;
        self.number.map_or(Ok(()), |number| write!(f, ":{number}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_as_people_write_it() {
        let read = |text: &str| text.parse::<DeviceList>().map(String::from);
        assert_eq!(read(" Vulkan , CPU").unwrap(), "vulkan,cpu");
        assert_eq!(read("cuda:1,cuda: 0").unwrap(), "cuda:1,cuda:0");
        assert_eq!(read("AUTO").unwrap(), "auto");
        for wrong in ["", "gpu", "cuda:", "cuda:-1", "cuda,,cpu", "auto,cpu", "cuda,cuda:1"] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
        let listed: DeviceList = serde_json::from_str(r#"["cuda", "cpu"]"#).unwrap();
        assert_eq!(String::from(listed), "cuda,cpu");
    }

    #[test]
    fn whatever_is_read_reads_the_same_when_written() {
        let (mut random, mut valid) = (fastrand::Rng::with_seed(1), 0);
        let pieces = ["cuda", "cpu", "Metal", ",", ",", ":", "1", " ", "é"];
        for _ in 0..5000 {
            let text: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..9)]).collect();
            if let Ok(list) = text.parse::<DeviceList>() {
                assert_eq!(String::from(list.clone()).parse(), Ok(list));
                valid += 1;
            }
        }
        assert!(valid > 100);
    }
}
