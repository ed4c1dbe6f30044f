//! The self-check's findings in words.

use std::path::Path;

use hone_check::{COST_LIMIT, CacheCosts};
use hone_graph::CacheFormat;

use super::record::{DeviceResult, Fallback, Passed};
use crate::CheckRecord;

pub struct CheckSummary {
    /// A sentence for each device that was checked. None before the model's first load.
    pub devices: Vec<String>,
    /// What `--kv auto` chose, and why. `None` where nothing has been measured.
    pub cache: Option<String>,
    /// Whether a fault made hone take safer settings or another device.
    pub has_fault: bool,
}

impl CheckSummary {
    /// For the model at this path. It reads one small file, and asks no device.
    pub fn read(model: &Path) -> Self {
        let record = CheckRecord::read(model);
        Self {
            devices: record.devices.iter().map(|(name, it)| of_device(name, it)).collect(),
            cache: record.cache.as_ref().map(of_cache),
            has_fault: !faults(&record).is_empty(),
        }
    }
}

pub fn faults(record: &CheckRecord) -> Vec<String> {
    let faulty = record.devices.iter().filter(|(_, it)| it.fault.is_some());
    faulty.map(|(name, verdict)| of_device(name, verdict)).collect()
}

pub fn of_device(name: &str, verdict: &DeviceResult) -> String {
    let remedy = match verdict.fallback {
        Fallback::Tuned | Fallback::Untuned => "runs this model untuned",
        Fallback::Plain => "runs this model on its plainest kernels",
        Fallback::Unused => "cannot run this model",
    };
    match (&verdict.fault, &verdict.passed) {
        (Some(fault), _) => format!("{name} {remedy}, since {fault}"),
        (None, Some(Passed { ops, largest_error, .. })) => {
            format!(
                "{name} agrees with the reference in {ops} ops, within {:.2}%",
                100.0 * largest_error
            )
        }
        (None, None) => format!("{name} is yet to be checked"),
    }
}

pub fn of_cache(costs: &CacheCosts) -> String {
    let named = [(CacheFormat::K8V4, costs.k8v4), (CacheFormat::K8V8, costs.k8v8)];
    let measured =
        named.into_iter().filter_map(|(format, cost)| Some(format!("{format} costs {:.4}", cost?)));
    let measured = Vec::from_iter(measured).join(" and ");
    let noise = costs.noise.map_or(String::new(), |it| format!(" plus {it:.4} of noise"));
    let rest = if costs.is_complete() { "" } else { "; `hone tune` measures the rest" };
    match costs.k8v4 {
        None => "the cache is f16, since the smaller formats could not be measured in time; `hone tune` measures them".into(),
        Some(_) => format!(
            "the cache is {}: {measured} of KL divergence, and the limit is {COST_LIMIT}{noise}{rest}",
            costs.choice()
        ),
    }
}
