//! The GPU behind Vulkan or Metal: whether it is worth using, and whether it can be trusted.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{fs, thread};

use hone_catalog::{Backend, Device, Room, UnusedGpu};
use hone_graph::{CacheFormat, Graph};
use hone_wgpu::{Adapter, AdapterFacts, AdapterKind};

use crate::error::Result;

pub const BACKEND: Backend =
    if cfg!(target_vendor = "apple") { Backend::Metal } else { Backend::Vulkan };
/// A first check compiles some twenty kernels.
const PATIENCE: Duration = Duration::from_secs(90);
const PASSED: &str = "passed";

/// The GPUs that `auto` takes after CUDA, and why one of them is not to be used.
pub fn automatic() -> (Vec<Room>, Option<String>) {
    static VERDICTS: OnceLock<Vec<Result<Room, String>>> = OnceLock::new();
    let Some(Ok(hardware)) = may_be_present().then(super::hardware) else {
        return (Vec::new(), None);
    };
    let verdict = |gpu: &Device| match ask_for_check(gpu.number) {
        Ok(Some(said)) if said == PASSED => Ok(gpu.room()),
        Ok(Some(said)) if !said.is_empty() => Err(said),
        Ok(Some(_)) => Err(format!("the driver of {} crashed in its check", gpu.name)),
        Ok(None) => Err(format!("the driver of {} hung in its check", gpu.name)),
        Err(error) => Err(format!("{} cannot be checked: {error}", gpu.name)),
    };
    let gpus = hardware.gpus.iter().filter(|gpu| gpu.backend == BACKEND);
    let verdicts = VERDICTS.get_or_init(|| gpus.map(verdict).collect());
    (verdicts.iter().flatten().copied().collect(), verdicts.iter().find_map(|it| it.clone().err()))
}

/// Even the slow and the software ones, though those only where no better kind is.
pub fn all() -> Result<Vec<Room>> {
    let found = Adapter::list()?;
    let is_real = |gpu: &AdapterFacts| gpu.kind != AdapterKind::Software;
    let rooms = found.iter().enumerate().filter(|(_, gpu)| is_real(gpu) || !is_real(&found[0]));
    Ok(rooms
        .map(|(number, gpu)| {
            Room::gpu(BACKEND, number, gpu.memory, gpu.kind != AdapterKind::Discrete)
        })
        .collect())
}

pub fn fixed_bytes(graph: &Graph, format: CacheFormat, gpu: &Room) -> Result<usize> {
    let kind = if gpu.unified { AdapterKind::Integrated } else { AdapterKind::Discrete };
    Ok(hone_wgpu::fixed_bytes(graph, format, kind, gpu.capacity)?)
}

/// Without loading any driver.
fn may_be_present() -> bool {
    let files = ["/dev/dri", "/dev/dxg", "/dev/nvidiactl"];
    !cfg!(target_os = "linux") || files.into_iter().any(|file| Path::new(file).exists())
}

/// What a process of its own says, if it ends in time.
fn ask_for_check(number: usize) -> io::Result<Option<String>> {
    let mut command = Command::new(crate::program::path()?);
    command.args(["check-gpu", &number.to_string()]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let (mut child, (sender, answer)) = (command.spawn()?, mpsc::channel());
    let (mut output, mut said) = (child.stdout.take().expect("it is piped"), String::new());
    thread::spawn(move || sender.send(output.read_to_string(&mut said).map(|_| said)));
    let answer = answer.recv_timeout(PATIENCE).ok().transpose();
    let _ = child.kill();
    thread::spawn(move || child.wait());
    answer
}

/// That process.
pub fn check(number: usize) -> Result<()> {
    let checked =
        Adapter::open_number(number).and_then(|adapter| adapter.checked(&hone_catalog::home()));
    let said = checked.map_or_else(|fault| fault.to_string(), |_| PASSED.into());
    Ok(write!(io::stdout(), "{said}")?)
}

/// The real ones, the best first.
pub fn list() -> Vec<AdapterFacts> {
    let mut found = may_be_present().then(Adapter::list).and_then(|it| it.ok()).unwrap_or_default();
    found.retain(|gpu| gpu.kind != AdapterKind::Software);
    found
}

pub fn time(number: usize) -> Result<Device> {
    let adapter = Adapter::open_number(number)?;
    let limits = adapter.measure_limits()?;
    Ok(Device {
        backend: BACKEND,
        number,
        name: adapter.facts.name,
        memory_bytes: adapter.facts.memory,
        unified: adapter.facts.kind != AdapterKind::Discrete,
        bytes_per_second: limits.bytes_per_second,
        operations_per_second: limits.operations_per_second,
        overlaps_kernels: false,
        rates: None,
    })
}

/// Decoding goes with the bandwidth and prefill with the arithmetic, and both count alike.
pub fn set_aside_slower(gpus: &mut Vec<Device>, processor: &Device) -> Vec<UnusedGpu> {
    let speed = |it: &Device| it.bytes_per_second * it.operations_per_second;
    let slower =
        gpus.extract_if(.., |gpu| gpu.backend == BACKEND && speed(gpu) <= speed(processor));
    let unused = |gpu: Device| UnusedGpu {
        name: gpu.name,
        memory_bytes: Some(gpu.memory_bytes),
        reason: format!("it measures slower than the processor; --device {BACKEND} uses it anyway"),
        faulty: false,
    };
    slower.map(unused).collect()
}

/// Changes when Linux gains a GPU or a Vulkan driver.
pub fn drivers() -> Vec<PathBuf> {
    let folders = ["/dev/dri", "/etc/vulkan/icd.d", "/usr/share/vulkan/icd.d"];
    let entries = folders.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.sort();
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_must_measure_faster_than_the_processor() {
        let device = |backend, name: &str, bytes_per_second, operations_per_second| Device {
            backend,
            number: 0,
            name: name.into(),
            memory_bytes: 8 << 30,
            unified: true,
            bytes_per_second,
            operations_per_second,
            overlaps_kernels: false,
            rates: None,
        };
        let mut gpus =
            vec![device(BACKEND, "weak", 55e9, 0.4e12), device(BACKEND, "strong", 50e9, 8e12)];
        let unused = set_aside_slower(&mut gpus, &device(Backend::Cpu, "processor", 60e9, 2e12));
        assert_eq!((gpus.len(), &*gpus[0].name, &*unused[0].name), (1, "strong", "weak"));
    }
}
