//! Tuning results on disk: one JSON file for each device identity. A file that cannot be read,
//! fails its checksum or has another version counts as empty, and is written anew.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use hone_files::Durability;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Kernel, Tunable};

const VERSION: u32 = 1;
/// How long a search that met a busy machine is put off.
const POSTPONEMENT: Duration = Duration::from_secs(6 * 60 * 60);

pub struct Store {
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    identity: String,
    /// XXH3-64 of `kernels` as compact JSON.
    checksum: String,
    kernels: Results,
}

/// By kernel name.
pub type Results = BTreeMap<String, Entry>;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    setting: BTreeMap<String, u32>,
    /// Seconds since 1970 after which to search again.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
}

impl Entry {
    pub fn new(kernel: &Kernel, setting: &[u32], is_postponed: bool) -> Self {
        let names = kernel.parameters.iter().map(|parameter| parameter.name.to_owned());
        let retry_after = is_postponed.then(|| now() + POSTPONEMENT.as_secs());
        Self { setting: names.zip(setting.iter().copied()).collect(), retry_after }
    }

    /// The setting, unless it is due to be searched again or the kernel does not offer it.
    pub fn setting(&self, kernel: &Kernel) -> Option<Vec<u32>> {
        if self.retry_after.is_some_and(|time| time < now()) {
            return None;
        }
        let values = kernel.parameters.iter().map(|parameter| {
            self.setting.get(parameter.name).copied().filter(|it| parameter.values.contains(it))
        });
        values.collect()
    }
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// What is stored for each of the device's kernels.
    pub fn settings<T: Tunable + ?Sized>(&self, device: &T) -> Vec<Option<Vec<u32>>> {
        let stored = self.read(&device.identity());
        device.kernels().iter().map(|kernel| stored.get(&kernel.name)?.setting(kernel)).collect()
    }

    pub(crate) fn read(&self, identity: &str) -> Results {
        let bytes = fs::read(self.path(identity)).unwrap_or_default();
        let is_sound = |it: &Contents| {
            it.version == VERSION && it.identity == identity && it.checksum == checksum(&it.kernels)
        };
        serde_json::from_slice(&bytes)
            .ok()
            .filter(is_sound)
            .map_or_else(Results::new, |it| it.kernels)
    }

    /// Adds to what the file holds by now, which other models may have added to.
    pub(crate) fn add(&self, identity: &str, results: Results) -> io::Result<()> {
        let mut kernels = self.read(identity);
        kernels.extend(results);
        let (identity, path) = (identity.to_owned(), self.path(identity));
        let contents =
            Contents { version: VERSION, identity, checksum: checksum(&kernels), kernels };
        hone_files::replace(&path, &[&serde_json::to_vec_pretty(&contents)?], Durability::Cache)
    }

    fn path(&self, identity: &str) -> PathBuf {
        self.folder.join(format!("{:016x}.json", xxh3_64(identity.as_bytes())))
    }
}

fn checksum(results: &Results) -> String {
    format!("{:016x}", xxh3_64(&serde_json::to_vec(results).unwrap_or_default()))
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
