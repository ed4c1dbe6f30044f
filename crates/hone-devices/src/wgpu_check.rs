//! Checking a Vulkan or Metal GPU in a process of its own, before `auto` trusts it.

use std::io::{self, Write};
use std::sync::OnceLock;

use hone_messages::Result;
use hone_placement::{DeviceMemory, DeviceProfile};
use hone_wgpu::Adapter;

use crate::subprocess::Subprocess;
use crate::{driver_wait, profile, wgpu_adapters};

const PASSED: &str = "passed";

/// The GPUs that `auto` takes after CUDA, and why one of them is not to be used.
pub fn auto_gpus() -> (Vec<DeviceMemory>, Option<String>) {
    static VERDICTS: OnceLock<Vec<Result<DeviceMemory, String>>> = OnceLock::new();
    let Some(Ok(hardware)) = wgpu_adapters::may_be_present().then(profile::hardware) else {
        return (Vec::new(), None);
    };
    let verdict = |gpu: &DeviceProfile| {
        let process = Subprocess::start(&["check-gpu", &gpu.number.to_string()]);
        let process =
            process.map_err(|error| format!("{} cannot be checked: {error}", gpu.name))?;
        match driver_wait::next_line(&process, &gpu.name) {
            Ok(said) if said == PASSED => Ok(gpu.memory()),
            Ok(said) => Err(said),
            Err(error) => {
                let failure = driver_wait::failure(error);
                Err(format!("in its check, the driver of {} {failure}", gpu.name))
            }
        }
    };
    let gpus = hardware.gpus.iter().filter(|gpu| gpu.backend == wgpu_adapters::BACKEND);
    let verdicts = VERDICTS.get_or_init(|| gpus.map(verdict).collect());
    (verdicts.iter().flatten().copied().collect(), verdicts.iter().find_map(|it| it.clone().err()))
}

/// The process of `hone check-gpu`.
pub fn check_gpu(number: usize) -> Result<()> {
    let checked =
        Adapter::open_number(number).and_then(|adapter| adapter.checked(&hone_store::home()));
    let said = checked.map_or_else(|fault| fault.to_string().replace('\n', " "), |_| PASSED.into());
    Ok(write!(io::stdout(), "{said}")?)
}
