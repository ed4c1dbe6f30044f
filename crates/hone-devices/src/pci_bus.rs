//! The GPUs on the PCI bus, which may have no driver. Only Linux tells.

use std::fs;
use std::path::Path;

use hone_placement::UnusedGpu;

pub const NVIDIA: &str = "an NVIDIA GPU";

/// With or without a driver.
pub fn has_nvidia_card() -> bool {
    unreported_gpus("", false).iter().any(|gpu| gpu.name == NVIDIA)
}

/// The GPUs whose maker is not among the names that drivers have `told`.
pub fn unreported_gpus(told: &str, has_cuda: bool) -> Vec<UnusedGpu> {
    unreported_on(Path::new("/sys/bus/pci/devices"), told, has_cuda)
}

fn unreported_on(bus: &Path, told: &str, has_cuda: bool) -> Vec<UnusedGpu> {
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
        Some(UnusedGpu::new(name, read("mem_info_vram_total").trim().parse().ok(), reason))
    };
    fs::read_dir(bus).into_iter().flatten().flatten().filter_map(describe).collect()
}

#[cfg(target_os = "linux")]
#[cfg(test)]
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
        assert_eq!(unreported_on(bus.path(), "", false).len(), 2);
        assert!(unreported_on(bus.path(), "NVIDIA L4 AMD Radeon 780M", false).is_empty());
        let listed = unreported_on(bus.path(), "NVIDIA L4", true);
        assert_eq!(Vec::from_iter(listed.iter().map(|it| &it.name)), ["an AMD GPU"]);
    }
}
