//! This machine's measured profile in `hardware.json`, and its models' speeds in `speeds.json`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use hone_messages::Result;
use hone_placement::{AGENT_CONTEXT, Hardware, UnusedGpu};
use hone_recommend::{Measurements, Preference, Recommender, Requirements};
use hone_settings::LoadSettings;
use hone_store::json_cache;

use crate::errors::no_such_device;
use crate::fingerprint::{chip_names, identity};
use crate::subprocess::Subprocess;
use crate::{cpu_probe, gpu_probe, wgpu_adapters};

const PROFILE_FILE: &str = "hardware.json";
const SPEEDS_FILE: &str = "speeds.json";
/// A driver that crashed gets another chance after this long.
const FAULT_SECONDS: u64 = 3600;
/// A profile that other programs disturbed is measured again after this long.
const BUSY_SECONDS: u64 = 600;

/// When this process last measured. A driver's time-out holds only for the process that waited.
static MEASURED_AT: AtomicU64 = AtomicU64::new(0);

/// Measures the machine, unless that has been done.
pub fn hardware() -> Result<Hardware> {
    let is_current = |it: &Hardware| !it.was_busy || now() < it.measured_at + BUSY_SECONDS;
    cached().filter(is_current).map_or_else(measure, Ok)
}

pub fn cached() -> Option<Hardware> {
    stored().filter(|it| !has_timeout(it) || it.measured_at == MEASURED_AT.load(Relaxed))
}

/// One whose driver is not to be called. After a time-out in another process, it is probed again.
pub(crate) fn faulty_gpu() -> Option<UnusedGpu> {
    let hardware = stored().filter(Hardware::has_faulty_gpu)?;
    let hardware = if has_timeout(&hardware) { self::hardware().ok()? } else { hardware };
    hardware.unused_gpus.into_iter().find(|gpu| gpu.faulty)
}

fn stored() -> Option<Hardware> {
    let is_current = |it: &Hardware| !it.has_faulty_gpu() || now() < it.measured_at + FAULT_SECONDS;
    json_cache::read(&hone_store::home().join(PROFILE_FILE), &identity())
        .filter(Hardware::is_sound)
        .filter(is_current)
}

fn has_timeout(hardware: &Hardware) -> bool {
    hardware.unused_gpus.iter().any(|gpu| gpu.timed_out)
}

pub fn measure() -> Result<Hardware> {
    let probe = Subprocess::start(&["probe-gpus"])?;
    let (processor, was_busy) = cpu_probe::measure()?;
    let (mut gpus, mut unused_gpus) = gpu_probe::collect(probe);
    unused_gpus.extend(wgpu_adapters::drop_slower_than_cpu(&mut gpus, &processor));
    let (level, threads) = (cpu_probe::level().to_string(), cpu_probe::threads());
    let hardware =
        Hardware { processor, level, threads, gpus, unused_gpus, was_busy, measured_at: now() };
    MEASURED_AT.store(hardware.measured_at, Relaxed);
    // A home that cannot be written only means measuring again.
    let _ = json_cache::write(&hone_store::home().join(PROFILE_FILE), &identity(), &hardware);
    Ok(hardware)
}

/// `settings` give the context, devices and memory.
pub fn recommender(
    hardware: Hardware,
    preference: Preference,
    settings: &LoadSettings,
) -> Result<Recommender> {
    let devices = hardware.select_devices(&settings.limits()).map_err(no_such_device)?;
    let requirements =
        Requirements { preference, context: settings.context.map_or(AGENT_CONTEXT, usize::from) };
    Ok(Recommender { hardware, devices, requirements, measurements: measurements() })
}

pub fn measurements() -> Measurements {
    json_cache::read(&hone_store::home().join(SPEEDS_FILE), &chip_names()).unwrap_or_default()
}

/// Without the file, estimates stand.
pub fn save_measurements(measurements: &Measurements) {
    let _ = json_cache::write(&hone_store::home().join(SPEEDS_FILE), &chip_names(), measurements);
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}
