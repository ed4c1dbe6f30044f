//! What the self-check has found out about one model's files, stored beside the tuning results.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use hone_catalog::{Backend, Room};
use hone_check::CacheCosts;
use hone_files::Durability;
use serde::{Deserialize, Serialize};

use crate::load::content;
use crate::machine;

const VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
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
    pub devices: BTreeMap<String, Verdict>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Verdict {
    pub caution: Caution,
    /// Why the next faster way was given up.
    pub fault: Option<String>,
    pub passed: Option<Passed>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Passed {
    /// A hash of the kernels, their settings, the cache format and the layout.
    pub fingerprint: String,
    pub ops: usize,
    pub largest_error: f32,
}

/// How a device runs the model, the fastest way first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Caution {
    #[default]
    Tuned,
    Untuned,
    /// Also without a GPU's matrices and subgroups, or a processor's vector instructions.
    Plain,
    Unused,
}

impl Caution {
    pub fn safer(self, backend: Backend) -> Self {
        match self {
            Self::Tuned => Self::Untuned,
            Self::Untuned if backend != Backend::Cuda => Self::Plain,
            _ => Self::Unused,
        }
    }
}

impl Record {
    /// For the model whose files have this stamp.
    pub fn path(stamp: &str) -> PathBuf {
        hone_catalog::home().join(format!("tuning/checks/{stamp}.json"))
    }

    /// Empty if the model's files have changed, or the record is damaged or of another version.
    pub fn read(model: &Path) -> Self {
        let path = Self::path(&content::stamp(model));
        let stored = fs::read(&path).ok().and_then(|it| serde_json::from_slice::<Self>(&it).ok());
        let mut record =
            Self { path, ..stored.filter(|it| it.version == VERSION).unwrap_or_default() };
        if !record.devices.is_empty() && record.machine != machine::identity() {
            record.devices.clear();
        }
        record
    }

    pub fn write(&mut self) -> io::Result<()> {
        (self.version, self.machine) = (VERSION, machine::identity());
        hone_files::replace(&self.path, &[&serde_json::to_vec_pretty(self)?], Durability::Cache)
    }

    pub fn verdict(&self, room: &Room) -> Option<&Verdict> {
        self.devices.get(&room.to_string())
    }

    pub fn caution(&self, room: &Room) -> Caution {
        self.verdict(room).map_or(Caution::Tuned, |verdict| verdict.caution)
    }

    pub fn allows(&self, room: &Room) -> bool {
        self.caution(room) != Caution::Unused
    }

    /// Whether that is news.
    pub fn demand(&mut self, room: &Room, caution: Caution, fault: String) -> bool {
        let is_news = caution > self.caution(room);
        if is_news {
            let verdict = Verdict { caution, fault: Some(fault), passed: None };
            self.devices.insert(room.to_string(), verdict);
        }
        is_news
    }
}
