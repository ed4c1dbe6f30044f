//! All but the checks of other machines' source need a device, and a software one will do:
//! `cargo test -p hone-wgpu -- --include-ignored`. Tests named `thorough` take long on such a one.

mod candidates;
mod conformance;
#[cfg(target_os = "linux")]
mod emulated;
mod encoders;
mod fallbacks;
mod faults;
mod memory;
mod metal;
mod models;
#[cfg(target_os = "linux")]
mod radeon;
#[cfg(not(target_vendor = "apple"))]
mod spirv;
mod split;

use std::sync::LazyLock;

use hone_graph::{CacheFormat, Graph};
use hone_wgpu::{Adapter, Chip, Fragments, Wgpu};

/// For a test that must not share its memory or its fate.
fn own_adapter() -> Adapter {
    let mut adapter = Adapter::open().expect("a Vulkan or Metal device");
    adapter.chip = lean(adapter.chip);
    adapter
}

/// Shared, so that each kernel is compiled once.
fn adapter(change: impl FnOnce(Chip) -> Chip) -> Adapter {
    static SHARED: LazyLock<Adapter> =
        LazyLock::new(|| Adapter::open().expect("a Vulkan or Metal device"));
    let mut adapter = SHARED.clone();
    adapter.chip = change(adapter.chip);
    adapter
}

/// The device as it is, less what a software one is slow to compile.
fn lean(chip: Chip) -> Chip {
    Chip { matrix: if chip.is_frugal { 0 } else { chip.matrix }, ..chip }
}

/// The plans of a large GPU, within this device's limits.
fn large(chip: Chip) -> Chip {
    let chip = lean(chip);
    Chip { is_frugal: false, converts_slowly: true, workgroups: Chip::DISCRETE.workgroups, ..chip }
}

/// With whole matrices at most, as on all but NVIDIA's GPUs.
fn whole(chip: Chip) -> Chip {
    Chip { fragments: Fragments::Absent, ..chip }
}

/// With the kernels of NVIDIA's GPUs, on any device.
fn emulating(chip: Chip) -> Chip {
    Chip { fragments: Fragments::Emulated, ..lean(chip) }
}

fn load(chip: impl FnOnce(Chip) -> Chip, graph: Graph, format: CacheFormat) -> Wgpu {
    Wgpu::load(adapter(chip), graph, format).expect("room for a test model")
}
