//! The report's file.

use std::path::Path;

use hone_devices::profile;
use hone_files::Durability;
use hone_loader::CheckSummary;
use hone_messages::{Error, Result, note};
use hone_placement::Backend;
use serde::Serialize;
use serde_json::{Value, json};
use sysinfo::System;

use crate::checks::{OPEN, check_names};
use crate::finding::{Finding, Outcome};
use crate::redaction::Redaction;
use crate::supervision::check_device;

const VERSION: u32 = 1;

pub struct Request<'a> {
    pub file: &'a Path,
    /// If there are none, all that this system has.
    pub backends: &'a [Backend],
    /// If there are none, all.
    pub checks: &'a [String],
}

#[derive(Serialize)]
struct Report {
    version: u32,
    hone: &'static str,
    system: String,
    /// A machine that freezes leaves what was found until then.
    is_complete: bool,
    hardware: Value,
    /// What the self-check found with each stored model, without its name.
    stored_models: Vec<Vec<String>>,
    devices: Vec<DeviceFindings>,
}

#[derive(Serialize)]
struct DeviceFindings {
    device: String,
    findings: Vec<Finding>,
}

/// Tells of each finding as it comes. Returns the number of faults.
pub fn write_report(Request { file, backends, checks }: Request) -> Result<usize> {
    let mut names = check_names();
    names.retain(|name| checks.is_empty() || checks.iter().any(|it| it == name));
    let is_named = !backends.is_empty();
    let backends = if is_named { backends } else { &Backend::ALL };

    let (mut report, redaction) = (Report::begin(), Redaction::for_this_machine());
    report.write(file, &redaction)?;
    note!("Testing and timing each device. On a GPU, compiling the kernels takes some minutes.");
    report.hardware = profile::hardware().map_or_else(|it| json!(it.to_string()), |it| json!(it));
    for &backend in backends {
        for number in 0.. {
            let (device, known) = (format!("{backend}:{number}"), report.devices.len());
            let mut is_last = false;
            check_device((backend, number), is_named, &names, |mut finding| {
                // A driver that fails here may do so for any number.
                is_last |= finding.check == OPEN && finding.outcome != Outcome::Passed;
                match finding.outcome {
                    Outcome::Absent if is_named && number == 0 => {
                        finding.detail = "there is no such device".into();
                    }
                    Outcome::Absent => return Ok(()),
                    _ => {}
                }
                show(&device, &finding);
                if report.devices.len() == known {
                    report
                        .devices
                        .push(DeviceFindings { device: device.clone(), findings: vec![] });
                }
                report.devices[known].findings.push(finding);
                report.write(file, &redaction)
            })?;
            if is_last {
                break;
            }
        }
    }
    report.is_complete = true;
    report.write(file, &redaction)?;
    let findings = report.devices.iter().flat_map(|it| &it.findings);
    Ok(findings.filter(|it| it.outcome != Outcome::Passed).count())
}

fn show(device: &str, Finding { check, outcome, detail, .. }: &Finding) {
    let outcome = format!("{outcome:?}").to_lowercase();
    let detail = detail.lines().next().map_or(String::new(), |line| format!(": {line}"));
    note!("{outcome:8} {device} {check}{detail}");
}

impl Report {
    fn begin() -> Self {
        let system =
            [System::long_os_version(), System::kernel_version(), Some(System::cpu_arch())];
        let models = hone_settings::store().list().unwrap_or_default();
        let summaries = models.iter().map(|model| CheckSummary::read(&model.path).devices);
        Self {
            version: VERSION,
            hone: env!("CARGO_PKG_VERSION"),
            system: Vec::from_iter(system.into_iter().flatten()).join(", "),
            is_complete: false,
            hardware: Value::Null,
            stored_models: summaries.filter(|it| !it.is_empty()).collect(),
            devices: Vec::new(),
        }
    }

    fn write(&self, file: &Path, redaction: &Redaction) -> Result<()> {
        let mut value = json!(self);
        redaction.apply(&mut value);
        hone_files::replace(file, &[format!("{value:#}\n").as_bytes()], Durability::Synced)
            .map_err(|error| Error::at(file, error).hint("name another file: --report FILE"))
    }
}
