//! Offers NVIDIA's redistributable kernel compiler to someone whose GPU lacks only that.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use hone_cuda::{Compiler, Unavailable};
use hone_messages::{Error, ProgressLine, Result, Size, confirm, note, seconds};
use hone_placement::Backend;
use hone_settings::LoadSettings;
use hone_store::{Archive, Hub, Progress};

use crate::discovery::cuda_gpus;

const SERVER: &str = "https://developer.download.nvidia.com/compute/cuda/redist";
const LINUX_FILES: &[(&str, &str)] = &[
    ("lib/libnvrtc.so.12.9.86", "libnvrtc.so.12"),
    ("lib/libnvrtc-builtins.so.12.9.86", "libnvrtc-builtins.so.12.9"),
    ("LICENSE", "LICENSE"),
];
const WINDOWS_FILES: &[(&str, &str)] = &[
    ("bin/nvrtc64_120_0.dll", "nvrtc64_120_0.dll"),
    ("bin/nvrtc-builtins64_129.dll", "nvrtc-builtins64_129.dll"),
    ("LICENSE", "LICENSE"),
];

/// Version 12.9 works with every driver and GPU that hone supports. The sizes and checksums are
/// those of NVIDIA's `redistrib_12.9.1.json`.
fn archive() -> Option<Archive<'static>> {
    let (path, size, sha256, files) = match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => (
            "cuda_nvrtc/linux-x86_64/cuda_nvrtc-linux-x86_64-12.9.86-archive.tar.xz",
            114_231_976,
            "82913658363892dbc0f2638b070476234476e06e084fed60db861cb7e161a6af",
            LINUX_FILES,
        ),
        ("linux", "aarch64") => (
            "cuda_nvrtc/linux-sbsa/cuda_nvrtc-linux-sbsa-12.9.86-archive.tar.xz",
            53_265_740,
            "fb2d50c791465f333fc2236d2419170cf7a7886f48dd9b967a10f8233c686029",
            LINUX_FILES,
        ),
        ("windows", "x86_64") => (
            "cuda_nvrtc/windows-x86_64/cuda_nvrtc-windows-x86_64-12.9.86-archive.zip",
            314_608_748,
            "1aa0644fa53c8ca34cdc73db17bcc73530557bdd3f582c7bfdbd7916c8b48f65",
            WINDOWS_FILES,
        ),
        _ => return None,
    };
    Some(Archive { path, size, sha256, files })
}

/// It reads as a sentence without its full stop.
pub struct NvrtcOffer {
    card: String,
    size: Size,
}

pub fn wanted(settings: &LoadSettings) -> Option<NvrtcOffer> {
    let devices = settings.limits().devices;
    let may_use = devices.is_automatic() || devices.names(Backend::Cuda);
    let size = Size(archive().filter(|_| may_use)?.size as usize);
    let Err(Unavailable::NoCompiler(card)) = cuda_gpus(settings) else { return None };
    Some(NvrtcOffer { card, size })
}

pub fn fetch(cancelled: Arc<AtomicBool>, report: &mut dyn FnMut(Progress)) -> Result<()> {
    let archive = archive().ok_or_else(|| Error::new("hone knows no NVRTC for this system"))?;
    let server = Hub { endpoint: SERVER.into(), token: None, cancelled, ..Hub::from_environment() };
    Ok(archive.install(&server, &Compiler::own_nvrtc_folder(&hone_store::home()), report)?)
}

/// A failure is only a warning: choosing the device then says what is still missing.
pub fn offer(settings: &LoadSettings) {
    let Some(wanted @ NvrtcOffer { size, .. }) = &wanted(settings) else { return };
    let question = format!("{wanted}. Fetch it?");
    if !std::env::var_os("HONE_FETCH_NVRTC").map_or_else(|| confirm(&question), |it| it == "1") {
        return;
    }
    let (start, mut line) = (Instant::now(), ProgressLine::default());
    let outcome = fetch(Arc::default(), &mut |progress| {
        line.show(|| format!("Fetching NVRTC: {} of {size}", Size(progress.done as usize)));
    });
    drop(line);
    match outcome {
        Ok(()) => note!("Fetched NVRTC ({size}) in {}", seconds(start.elapsed().as_secs_f64())),
        Err(error) => note!("warning: {}", error.message),
    }
}

impl fmt::Display for NvrtcOffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} needs NVRTC ({}, under NVIDIA's CUDA licence)", self.card, self.size)
    }
}
