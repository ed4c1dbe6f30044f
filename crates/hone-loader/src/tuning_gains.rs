//! What a model's last tuning gained, kept for the app to show.

use std::path::PathBuf;
use std::{fs, io};

use hone_files::{Durability, replace};
use hone_tune::{Phase, Report};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct TuningGains {
    version: u32,
    /// Other programs disturbed the timings, so the defaults stayed.
    pub was_busy: bool,
    /// The speed of a whole tuned step over that of an untuned one. `None` where the defaults stayed.
    pub decode: Option<f64>,
    pub batch: Option<f64>,
    pub prefill: Option<f64>,
}

impl TuningGains {
    pub fn of(report: &Report) -> Self {
        let gain = |phase| {
            let kept = report.steps.iter().find(|step| step.phase == phase && step.ratio <= 1.0);
            kept.map(|step| step.ratio.recip())
        };
        let [decode, batch, prefill] = [Phase::Decode, Phase::Batch, Phase::Prefill].map(gain);
        Self { version: VERSION, was_busy: report.was_busy, decode, batch, prefill }
    }

    /// `None` also for a model whose kernels were all tuned for another of the same shapes.
    pub fn read(id: &str) -> Option<Self> {
        let gains: Self = serde_json::from_slice(&fs::read(path(id)).ok()?).ok()?;
        (gains.version == VERSION).then_some(gains)
    }

    pub fn write(&self, id: &str) -> io::Result<()> {
        replace(&path(id), &[&serde_json::to_vec(self)?], Durability::Cache)
    }
}

fn path(id: &str) -> PathBuf {
    hone_store::home().join(format!("models/gains/{}.json", id.to_lowercase()))
}
