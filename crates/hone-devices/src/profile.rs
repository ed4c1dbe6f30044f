//! This machine: its measured profile, and what the catalogue recommends for it.

pub mod gpus;
mod hollow;
pub mod portable;
pub mod processor;
pub mod speeds;

use std::fs;
use std::num::NonZero;
use std::time::{Duration, Instant, SystemTime};

use hone_catalog::{
    AGENT_CONTEXT, DeviceName, Hardware, Measurements, Preference, Recommendations, Rooms,
    Situation, Store, Wishes,
};
use hone_cuda::Compiler;

use crate::error::{Error, Result};
use crate::load::memory::HostMemory;
use crate::settings::LoadSettings;

/// A GPU that has not answered by then is left out.
const PATIENCE: Duration = Duration::from_millis(4500);
/// A driver that hung may only have been slow to wake, so it gets another chance after this long.
const FAULT_SECONDS: u64 = 3600;
/// A profile that other programs disturbed is measured again after this long.
const BUSY_SECONDS: u64 = 600;

/// Measures the machine, unless that has been done.
pub fn hardware() -> Result<Hardware> {
    let is_current = |it: &Hardware| !it.was_busy || now() < it.measured_at + BUSY_SECONDS;
    remembered().filter(is_current).map_or_else(measure, Ok)
}

pub fn remembered() -> Option<Hardware> {
    let is_current = |it: &Hardware| !it.has_faulty_gpu() || now() < it.measured_at + FAULT_SECONDS;
    Hardware::remembered(&hone_catalog::home(), &identity()).filter(is_current)
}

pub fn measure() -> Result<Hardware> {
    let (deadline, probe) = (Instant::now() + PATIENCE, gpus::Probe::start()?);
    let (processor, was_busy) = processor::measure()?;
    let (mut gpus, mut unused_gpus) = probe.finish(deadline);
    unused_gpus.extend(portable::set_aside_slower(&mut gpus, &processor));
    let (level, threads) = (processor::level().to_string(), threads());
    let hardware =
        Hardware { processor, level, threads, gpus, unused_gpus, was_busy, measured_at: now() };
    // A home that cannot be written only means measuring again.
    let _ = hardware.remember(&hone_catalog::home(), &identity());
    Ok(hardware)
}

/// The whole catalogue, judged for this machine. `settings` give the context, device and memory.
pub fn recommend(preference: Preference, settings: &LoadSettings) -> Result<Recommendations> {
    let (hardware, measurements) = (&hardware()?, &measurements());
    let (rooms, wishes) = (&rooms(hardware, settings)?, wishes(preference, settings));
    let stored = Store::new(&hone_catalog::home()).catalogued()?;
    Ok(Situation { hardware, rooms, wishes, measurements }.recommend(&stored))
}

pub fn rooms(hardware: &Hardware, settings: &LoadSettings) -> Result<Rooms> {
    hardware.rooms(&settings.limits()).map_err(lacking)
}

pub fn lacking(device: DeviceName) -> Error {
    Error::new(format!("hone cannot use {device} on this machine"))
        .hint("`hone hardware` lists the devices; or use --device cpu")
}

pub fn wishes(preference: Preference, settings: &LoadSettings) -> Wishes {
    Wishes { preference, context: settings.context.map_or(AGENT_CONTEXT, usize::from) }
}

pub fn measurements() -> Measurements {
    Measurements::read(&hone_catalog::home(), &chips())
}

/// Changes with whatever would change a model's speed. It asks no driver, so it cannot hang.
fn chips() -> String {
    let cards = fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten().flatten();
    let cards = cards.flat_map(|card| fs::read_to_string(card.path().join("information")));
    let mut cards: Vec<String> = cards.filter_map(|it| Some(it.lines().next()?.into())).collect();
    cards.sort();
    format!("{}, {}, {} threads, {cards:?}", processor::name(), processor::level(), threads())
}

/// Changes with whatever would change the profile.
pub fn identity() -> String {
    let driver = fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let variables =
        ["CUDA_VISIBLE_DEVICES", "HONE_NVRTC", "HONE_GPU", "VK_DRIVER_FILES"].map(std::env::var_os);
    let has_compiler = Compiler::own_nvrtc_folder(&hone_catalog::home()).exists();
    let (version, memory) = (env!("CARGO_PKG_VERSION"), HostMemory::now().total);
    let drivers = (driver, portable::drivers(), variables, has_compiler);
    format!("hone {version}, {}, {memory} bytes, {drivers:?}", chips())
}

pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}
