//! The checks, as they run in a device's own process.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use hone_check::Audit;
use hone_devices::{
    ExaminedDevice, TunableDevice, ZeroModel, cpu_probe, fastest_step, sample_model,
};
use hone_graph::{CacheFormat, Part, Workload};
use hone_messages::{Error, Result, printer};
use hone_placement::Backend;
use hone_testkit::conformance::CASES;
use serde_json::json;

use crate::finding::{Finding, Outcome};

/// The check that every process starts with.
pub const OPEN: &str = "open";
const SELF_CHECK: &str = "self_check";
const BENCHMARK: &str = "benchmark";
const FORMAT: CacheFormat = CacheFormat::K8V4;
/// For each of the benchmark's rates, unless three steps take longer.
const TIMING: Duration = Duration::from_secs(1);

/// In order: the op suite's cases come last, since they take longest.
pub fn check_names() -> Vec<&'static str> {
    [SELF_CHECK, BENCHMARK].into_iter().chain(CASES.iter().map(|case| case.name)).collect()
}

/// The process of `hone check-device`. It prints a finding for opening the device, and then one for
/// each check.
pub fn run_checks(
    backend: Backend,
    number: usize,
    is_named: bool,
    checks: &[String],
) -> Result<()> {
    let start = Instant::now();
    let device = match ExaminedDevice::open(backend, number, is_named) {
        Ok(Some(device)) => device,
        Ok(None) => return tell(OPEN, Outcome::Absent, start, String::new()),
        Err(error) => return tell(OPEN, Outcome::Failed, start, error.to_string()),
    };
    tell(OPEN, Outcome::Passed, start, device.description())?;
    for check in checks {
        let start = Instant::now();
        // The op suite panics at a difference.
        let result =
            catch_unwind(AssertUnwindSafe(|| run(&device, check))).unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<&str>().map(|it| it.to_string());
                Err(Error::new(
                    text.or(panic.downcast_ref::<String>().cloned()).unwrap_or_default(),
                ))
            });
        match result {
            Ok(detail) => tell(check, Outcome::Passed, start, detail)?,
            Err(error) => tell(check, Outcome::Failed, start, error.to_string())?,
        }
    }
    Ok(())
}

fn tell(check: &str, outcome: Outcome, start: Instant, detail: String) -> Result<()> {
    let (check, seconds) = (check.into(), start.elapsed().as_secs_f32());
    Ok(printer::json(&json!(Finding { check, outcome, seconds, detail }))?)
}

fn run(device: &ExaminedDevice, check: &str) -> Result<String> {
    match CASES.iter().find(|case| case.name == check) {
        Some(case) => {
            (case.run)(&|graph, format| {
                device.load(graph, format).unwrap_or_else(|error| panic!("{error}"))
            });
            Ok(String::new())
        }
        None if check == SELF_CHECK => self_check(device),
        None => benchmark(device),
    }
}

/// As on a model's first load, but on random weights and untuned.
fn self_check(device: &ExaminedDevice) -> Result<String> {
    let graph = &sample_model(1024, 128);
    let mut loaded = device.load(graph.clone(), FORMAT)?;
    let rows = 0..loaded.max_rows().min(128);
    let tokens = &Vec::from_iter(rows.map(|row| (7 * row % graph.vocabulary()) as u32));
    let (threads, time) = (cpu_probe::threads(), Duration::from_secs(60));
    let audit = Audit { graph, format: FORMAT, tokens, threads, time };
    let agreement = match audit.run(&mut [&mut *loaded as &mut dyn Part])? {
        hone_check::Finding::Sound(agreements) => agreements[0],
        hone_check::Finding::Faulty { fault, .. } => return Err(Error::new(fault)),
        hone_check::Finding::BrokenWeights(op) => {
            return Err(Error::new(format!("{op} overflows")));
        }
    };
    fail_if_slowed(&*loaded)?;
    let (ops, percent) = (agreement.ops, 100.0 * agreement.largest_error);
    Ok(format!("it agrees with the reference in {ops} ops, within {percent:.2}%"))
}

/// Eight layers of a small model, with default settings.
fn benchmark(device: &ExaminedDevice) -> Result<String> {
    let graph = ZeroModel { layers: 8, width: 2048, ffn: 8192, ..ZeroModel::SMALL }.graph();
    let bytes = graph.weight_bytes() as f64;
    let mut loaded = device.load(graph, FORMAT)?;
    let rows = loaded.max_rows().min(256);
    let mut step_rate = |rows_each| {
        fastest_step(&mut *loaded, Workload { sequences: 1, rows_each, depth: 0 }, 3, TIMING)
            .map(f64::recip)
    };
    let (decode, prefill) = (step_rate(1)?, step_rate(rows)?);
    fail_if_slowed(&*loaded)?;
    Ok(format!(
        "on {:.0} MB of weights, decode makes {decode:.1} tokens/s ({:.1} GB/s) and prefill {:.0}",
        bytes / 1e6,
        decode * bytes / 1e9,
        prefill * rows as f64,
    ))
}

/// Right results from a substitute still show a fault of the driver's.
fn fail_if_slowed(device: &dyn TunableDevice) -> Result<()> {
    let lacking = Vec::from_iter(device.given_up().iter().map(ToString::to_string));
    if lacking.is_empty() { Ok(()) } else { Err(Error::new(lacking.join("; "))) }
}
