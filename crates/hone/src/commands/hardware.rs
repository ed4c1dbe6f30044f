//! `hone hardware`

use std::io::{self, Write};

use clap::Args;
use hone_devices::{nvrtc, profile};
use hone_messages::{Result, Size, note, printer};
use hone_placement::{Backend, DeviceProfile, Hardware};
use serde_json::json;

#[derive(Args)]
pub struct Arguments {
    /// Measure again, and do not use the remembered profile
    #[arg(long)]
    measure: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if arguments.measure {
        profile::measure()?;
    }
    let hardware = profile_offering_nvrtc()?;
    warn_if_measured_busy(&hardware);
    if arguments.json {
        return Ok(printer::json(&json!(hardware))?);
    }
    let row = |device: &DeviceProfile, name: String| {
        let shared = if device.unified { ", shared" } else { "" };
        [
            device.memory().to_string(),
            name,
            format!("{}{shared}", Size(device.memory_bytes)),
            Size(hardware.capacity(device)).to_string(),
            format!("{:.0} GB/s", device.bytes_per_second / 1e9),
            format!("{:.2} TOP/s", device.operations_per_second / 1e12),
        ]
    };
    let Hardware { processor, level, threads, gpus, unused_gpus, .. } = &hardware;
    let processor = row(processor, format!("{} ({level}, {threads} threads)", processor.name));
    let rows = [processor].into_iter().chain(gpus.iter().map(|it| row(it, it.name.clone())));
    let header = ["DEVICE", "NAME", ">MEMORY", ">FOR HONE", ">BANDWIDTH", ">COMPUTE"];
    printer::table(header, rows.collect())?;
    for gpu in unused_gpus {
        let memory = gpu.memory_bytes.map_or(String::new(), |it| format!(" ({})", Size(it)));
        writeln!(io::stdout(), "Not used: {}{memory}: {}", gpu.name, gpu.reason)?;
    }
    Ok(())
}

pub fn warn_if_measured_busy(hardware: &Hardware) {
    if hardware.was_busy {
        note!("warning: other programs were busy while this machine was timed, so it seems slower");
        note!("hint: run `hone hardware --measure` when the machine is quiet");
    }
}

/// The profile, after offering NVRTC to a card that may lack only that.
pub fn profile_offering_nvrtc() -> Result<Hardware> {
    let hardware = profile::hardware()?;
    if hardware.gpus.iter().all(|gpu| gpu.backend != Backend::Cuda)
        && !hardware.unused_gpus.is_empty()
    {
        nvrtc::offer(&Default::default());
        return profile::hardware();
    }
    Ok(hardware)
}
