//! Finding and timing the GPUs. A process of its own asks the driver, which may hang or crash.

use std::sync::mpsc::RecvTimeoutError;

use hone_cuda::{Cuda, Gpu, GpuInfo, Unavailable};
use hone_graph::CacheFormat;
use hone_messages::{Error, Result, printer};
use hone_placement::{Backend, DeviceMemory, DeviceProfile, UnusedGpu};
use hone_tune::Tunable;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::pci_bus::{NVIDIA, unreported_gpus};
use crate::subprocess::Subprocess;
use crate::zero_model::ZeroModel;
use crate::{driver_wait, wgpu_adapters};

/// What the probe knows so far. The last one counts.
#[derive(Default, Serialize, Deserialize)]
struct Findings {
    usable: Vec<DeviceProfile>,
    unused: Vec<UnusedGpu>,
    /// The GPU that is being timed, with its memory.
    pending: Option<(String, Option<usize>)>,
    is_complete: bool,
}

/// The usable and the unused GPUs, as far as the process of `hone probe-gpus` tells.
pub fn collect(probe: Subprocess) -> (Vec<DeviceProfile>, Vec<UnusedGpu>) {
    let mut found = Findings::default();
    while !found.is_complete {
        let (name, memory_bytes) = found.pending.clone().unwrap_or((NVIDIA.into(), None));
        match driver_wait::next_line(&probe, &name) {
            Ok(line) => found = serde_json::from_str(&line).unwrap_or(found),
            Err(error) => {
                let reason = format!("its driver {}", driver_wait::failure(error));
                let unused = UnusedGpu::new(&name, memory_bytes, reason);
                let timed_out = error == RecvTimeoutError::Timeout;
                found.unused.insert(0, UnusedGpu { faulty: true, timed_out, ..unused });
                break;
            }
        }
    }
    let usable = found.usable.iter().map(|it| &it.name);
    let told = usable.chain(found.unused.iter().map(|it| &it.name));
    let told = Vec::from_iter(told.map(String::as_str)).join(" ");
    let has_cuda = found.usable.iter().any(|it| it.backend == Backend::Cuda);
    found.unused.extend(unreported_gpus(&told, has_cuda));
    (found.usable, found.unused)
}

impl Findings {
    /// Each GPU is announced before it is timed, in case its driver takes this process down.
    fn add(
        &mut self,
        name: &str,
        memory: usize,
        time: impl FnOnce() -> Result<DeviceProfile>,
    ) -> Result<()> {
        self.pending = Some((name.into(), Some(memory)));
        printer::json(&json!(self))?;
        match time() {
            Ok(device) => self.usable.push(device),
            Err(error) => self.unused.push(UnusedGpu::new(name, Some(memory), error)),
        }
        Ok(())
    }
}

/// The probe's own process.
pub fn probe_gpus() -> Result<()> {
    let mut found = Findings::default();
    match Gpu::list() {
        Err(Unavailable::NoDriver) => {}
        Err(error) => found.unused.push(UnusedGpu::new(NVIDIA, None, explain(&error))),
        Ok(cuda_gpus) => {
            for (number, card) in cuda_gpus.iter().enumerate() {
                // Cards of one kind are timed once, or a server's eight would take too long.
                let twin = found.usable.iter().find(|it| it.name == card.name).cloned();
                let twin = twin.map(|it| DeviceProfile { number, memory_bytes: card.memory, ..it });
                found
                    .add(&card.name, card.memory, || twin.map_or_else(|| time(number, card), Ok))?;
            }
        }
    }
    if found.usable.is_empty() {
        found.pending = Some((format!("a {} device", hone_wgpu::INTERFACE), None));
        printer::json(&json!(found))?;
        for (number, gpu) in wgpu_adapters::list().iter().enumerate() {
            found.add(&gpu.name, gpu.memory.total, || wgpu_adapters::time(number))?;
        }
    }
    Ok(printer::json(&json!(Findings { is_complete: true, ..found }))?)
}

fn explain(error: &Unavailable) -> Error {
    Error { hint: error.hint().map(str::to_owned), ..Error::new(error) }
}

/// Only the limits, since compiling the kernels of a whole step would take too long.
fn time(number: usize, facts: &GpuInfo) -> Result<DeviceProfile> {
    let card = Gpu::open_within(&hone_store::home(), number, usize::MAX)
        .map_err(|error| explain(&error))?;
    let limits = Cuda::load(card, ZeroModel::SMALL.graph(), CacheFormat::K8V4)?.measure_limits();
    let limits = [limits.bytes_per_second, limits.operations_per_second];
    if !limits.iter().all(|it| it.is_finite()) {
        return Err(Error::new("it could not be timed").hint("free some of its memory"));
    }
    let device = DeviceMemory::gpu(Backend::Cuda, number, facts.memory, facts.integrated);
    let overlaps_kernels = facts.overlaps_kernels();
    Ok(DeviceProfile { overlaps_kernels, ..DeviceProfile::new(&facts.name, device, limits) })
}
