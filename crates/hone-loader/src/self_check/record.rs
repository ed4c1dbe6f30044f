//! What the self-check has found out about one model's files, stored beside the tuning results.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use hone_check::CacheCosts;
use hone_devices::Kernels;
use hone_devices::fingerprint;
use hone_files::Durability;
use hone_messages::Slowdown;
use hone_placement::DeviceMemory;
use hone_store::model_files;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CheckRecord {
    #[serde(skip)]
    path: PathBuf,
    version: u32,
    /// The version of hone, the chips and the drivers that `devices` holds for.
    machine: String,
    /// With its tensor's name. It is looked for only where a GPU is to run the model.
    pub largest_weight: Option<(f32, String)>,
    /// `None` until a measurement has been tried.
    pub cache: Option<CacheCosts>,
    /// By the name that `--device` takes.
    pub devices: BTreeMap<String, DeviceResult>,
    /// By the same names, the features and kernels that failed in the last load.
    #[serde(default)]
    pub given_up: BTreeMap<String, Vec<Slowdown>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DeviceResult {
    #[serde(rename = "caution")]
    pub fallback: Fallback,
    /// Why the next faster way was given up.
    pub fault: Option<String>,
    pub passed: Option<Passed>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Passed {
    /// A hash of the kernels, their settings, the cache format, the layout and the drafter.
    pub fingerprint: String,
    pub ops: usize,
    pub largest_error: f32,
}

/// How a device runs the model, the fastest way first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fallback {
    #[default]
    Tuned,
    /// On CUDA, also without the kernels that round to fewer bits than f16 has.
    Untuned,
    /// Also without a GPU's optional features and kernels, or a CPU's vector instructions.
    Plain,
    Unused,
}

impl Fallback {
    pub fn kernels(self) -> Kernels {
        match self {
            Self::Tuned => Kernels::All,
            Self::Untuned => Kernels::Precise,
            Self::Plain | Self::Unused => Kernels::Plain,
        }
    }

    pub fn safer(self) -> Self {
        match self {
            Self::Tuned => Self::Untuned,
            Self::Untuned => Self::Plain,
            _ => Self::Unused,
        }
    }
}

impl CheckRecord {
    /// For the model whose files have this stamp.
    pub fn path(stamp: &str) -> PathBuf {
        hone_store::home().join(format!("tuning/checks/{stamp}.json"))
    }

    /// Empty if the model's files have changed, or the record is damaged or of another version.
    pub fn read(model: &Path) -> Self {
        let path = Self::path(&model_files::stamp(model));
        let stored = fs::read(&path).ok().and_then(|it| serde_json::from_slice::<Self>(&it).ok());
        let mut record =
            Self { path, ..stored.filter(|it| it.version == VERSION).unwrap_or_default() };
        let is_empty = record.devices.is_empty() && record.given_up.is_empty();
        if !is_empty && record.machine != fingerprint::identity() {
            record.devices.clear();
            record.given_up.clear();
        }
        record
    }

    pub fn write(&mut self) -> io::Result<()> {
        (self.version, self.machine) = (VERSION, fingerprint::identity());
        hone_files::replace(&self.path, &[&serde_json::to_vec_pretty(self)?], Durability::Cache)
    }

    pub fn result_for(&self, device: &DeviceMemory) -> Option<&DeviceResult> {
        self.devices.get(&device.to_string())
    }

    pub fn fallback(&self, device: &DeviceMemory) -> Fallback {
        self.result_for(device).map_or(Fallback::Tuned, |verdict| verdict.fallback)
    }

    pub fn allows(&self, device: &DeviceMemory) -> bool {
        self.fallback(device) != Fallback::Unused
    }

    pub fn rules_out_a_device(&self) -> bool {
        self.devices.values().any(|it| it.fallback == Fallback::Unused)
    }

    /// Whether that is news.
    pub fn require_fallback(
        &mut self,
        device: &DeviceMemory,
        fallback: Fallback,
        fault: String,
    ) -> bool {
        let is_news = fallback > self.fallback(device);
        if is_news {
            let verdict = DeviceResult { fallback, fault: Some(fault), passed: None };
            self.devices.insert(device.to_string(), verdict);
        }
        is_news
    }
}
