//! Finding and timing the GPUs. A process of its own asks the driver, which may hang or crash.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Instant;
use std::{fs, thread};

use hone_catalog::{Backend, Device, UnusedGpu};
use hone_cuda::{Card, CardFacts, Cuda, Unavailable};
use hone_graph::CacheFormat;
use hone_tune::Tunable;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::hollow::Hollow;
use super::portable;
use crate::error::{Error, Result};
use crate::printer;

const NVIDIA: &str = "an NVIDIA GPU";

/// What the probe knows so far. The last one counts.
#[derive(Default, Serialize, Deserialize)]
struct Findings {
    usable: Vec<Device>,
    unused: Vec<UnusedGpu>,
    /// The card that is being timed, with its memory.
    pending: Option<(String, Option<usize>)>,
    is_complete: bool,
}

pub struct Probe {
    child: Child,
    findings: Receiver<Findings>,
}

impl Probe {
    pub fn start() -> io::Result<Self> {
        let mut command = Command::new(crate::program::path()?);
        command.arg("probe-gpus").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut child, (sender, findings)) = (command.spawn()?, mpsc::channel());
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let mut read = lines.map_while(Result::ok).flat_map(|line| serde_json::from_str(&line));
        thread::spawn(move || read.all(|it| sender.send(it).is_ok()));
        Ok(Self { child, findings })
    }

    pub fn finish(mut self, deadline: Instant) -> (Vec<Device>, Vec<UnusedGpu>) {
        let mut found = Findings::default();
        while !found.is_complete {
            match self.findings.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(more) => found = more,
                Err(error) => {
                    let (name, memory_bytes) =
                        found.pending.take().unwrap_or((NVIDIA.into(), None));
                    let reason = match error {
                        RecvTimeoutError::Timeout => "its driver did not answer in time",
                        RecvTimeoutError::Disconnected => "its driver crashed",
                    };
                    let reason = reason.into();
                    found.unused.insert(0, UnusedGpu { name, memory_bytes, reason, faulty: true });
                    break;
                }
            }
        }
        // A process that is stuck inside a driver does not even die, so nobody waits for it.
        let _ = self.child.kill();
        thread::spawn(move || self.child.wait());
        let usable = found.usable.iter().map(|it| &it.name);
        let told = usable.chain(found.unused.iter().map(|it| &it.name));
        let told = Vec::from_iter(told.map(String::as_str)).join(" ");
        let has_cuda = found.usable.iter().any(|it| it.backend == Backend::Cuda);
        found.unused.extend(untold(Path::new("/sys/bus/pci/devices"), &told, has_cuda));
        (found.usable, found.unused)
    }
}

impl Findings {
    /// Each GPU is announced before it is timed, in case its driver takes this process down.
    fn add(
        &mut self,
        name: &str,
        memory: usize,
        time: impl FnOnce() -> Result<Device>,
    ) -> Result<()> {
        self.pending = Some((name.into(), Some(memory)));
        printer::json(&json!(self))?;
        match time() {
            Ok(device) => self.usable.push(device),
            Err(error) => self.pass_over(name, Some(memory), &error),
        }
        Ok(())
    }

    fn pass_over(&mut self, name: &str, memory_bytes: Option<usize>, error: &Error) {
        let (name, reason) = (name.into(), error.to_string());
        self.unused.push(UnusedGpu { name, memory_bytes, reason, faulty: false });
    }
}

/// The probe's own process.
pub fn probe() -> Result<()> {
    let mut found = Findings::default();
    match Card::list() {
        Err(Unavailable::NoDriver) => {}
        Err(error) => found.pass_over(NVIDIA, None, &explain(&error)),
        Ok(cards) => {
            for (number, card) in cards.iter().enumerate() {
                // Cards of one kind are timed once, or a server's eight would take too long.
                let twin = found.usable.iter().find(|it| it.name == card.name).cloned();
                let twin = twin.map(|it| Device { number, memory_bytes: card.memory, ..it });
                found
                    .add(&card.name, card.memory, || twin.map_or_else(|| time(number, card), Ok))?;
            }
        }
    }
    if found.usable.is_empty() {
        found.pending = Some((format!("a {} device", hone_wgpu::INTERFACE), None));
        printer::json(&json!(found))?;
        for (number, gpu) in portable::list().iter().enumerate() {
            found.add(&gpu.name, gpu.memory, || portable::time(number))?;
        }
    }
    Ok(printer::json(&json!(Findings { is_complete: true, ..found }))?)
}

fn explain(error: &Unavailable) -> Error {
    Error { hint: error.hint().map(str::to_owned), ..Error::new(error) }
}

/// Only the limits, since compiling the kernels of a whole step would take too long.
fn time(number: usize, facts: &CardFacts) -> Result<Device> {
    let card = Card::open_within(&hone_catalog::home(), number, usize::MAX)
        .map_err(|error| explain(&error))?;
    let graph = Hollow::SMALL.graph()?;
    let limits = Cuda::load(card, graph, CacheFormat::K8V4)?.measure_limits();
    if !(limits.bytes_per_second + limits.operations_per_second).is_finite() {
        return Err(Error::new("it could not be timed").hint("free some of its memory"));
    }
    Ok(Device {
        backend: Backend::Cuda,
        number,
        name: facts.name.clone(),
        memory_bytes: facts.memory,
        unified: facts.integrated,
        bytes_per_second: limits.bytes_per_second,
        operations_per_second: limits.operations_per_second,
        overlaps_kernels: facts.overlaps_kernels,
        rates: None,
    })
}

/// Whether one is on the bus, with or without a driver. Only Linux tells.
pub fn has_nvidia_card() -> bool {
    untold(Path::new("/sys/bus/pci/devices"), "", false).iter().any(|gpu| gpu.name == NVIDIA)
}

/// The GPUs whose maker is not among the names that drivers have `told`.
fn untold(bus: &Path, told: &str, has_cuda: bool) -> Vec<UnusedGpu> {
    let gpu = |name: &str, memory_bytes, reason: &str| UnusedGpu {
        name: name.into(),
        memory_bytes,
        reason: reason.into(),
        faulty: false,
    };
    let is_told = |names: &[&str]| names.iter().any(|name| told.contains(name));
    let describe = |folder: fs::DirEntry| {
        let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
        let no_vulkan = match has_cuda {
            true => "CUDA comes first, unless --device names vulkan too",
            false => "no Vulkan driver offers it to this process",
        };
        let (name, reason) = match read("vendor").trim() {
            _ if !read("class").starts_with("0x03") => return None,
            "0x1002" if !is_told(&["AMD", "Radeon"]) => ("an AMD GPU", no_vulkan),
            "0x8086" if !is_told(&["Intel"]) => ("an Intel GPU", no_vulkan),
            "0x10de" if !has_cuda && !is_told(&["NVIDIA", "Tesla", "Quadro"]) => {
                (NVIDIA, "no NVIDIA driver offers it to this process")
            }
            _ => return None,
        };
        Some(gpu(name, read("mem_info_vram_total").trim().parse().ok(), reason))
    };
    fs::read_dir(bus).into_iter().flatten().flatten().filter_map(describe).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_card_that_the_driver_told_of_is_not_listed_again() {
        let bus = tempfile::tempdir().unwrap();
        let devices = [("0x030000", "0x10de"), ("0x040300", "0x10de"), ("0x030000", "0x1002")];
        for (slot, (class, vendor)) in devices.into_iter().enumerate() {
            let folder = bus.path().join(slot.to_string());
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("class"), format!("{class}\n")).unwrap();
            fs::write(folder.join("vendor"), format!("{vendor}\n")).unwrap();
        }
        assert_eq!(untold(bus.path(), "", false).len(), 2);
        assert!(untold(bus.path(), "NVIDIA L4 AMD Radeon 780M", false).is_empty());
        let listed = untold(bus.path(), "NVIDIA L4", true);
        assert_eq!(Vec::from_iter(listed.iter().map(|it| &it.name)), ["an AMD GPU"]);
    }
}
