//! Plans and picks for the machines of `machines.toml`, from what their drivers report.

use std::collections::HashMap;

use hone_catalog::{catalog, look_up};
use hone_devices::{HostMemory, cuda_free_memory, wgpu_device};
use hone_placement::{
    AGENT_CONTEXT, Backend, DeviceMemory, DeviceProfile, DeviceSet, Footprint, Hardware, Layout,
    Limits,
};
use hone_recommend::{Preference, Recommender, Requirements};
use hone_wgpu::{AdapterKind, Heap, Memory};
use serde::Deserialize;
use serde_json::json;

const GIB: usize = 1 << 30;
const MOE: &str = "qwen3.6-35b-a3b";
const DENSE: &str = "qwen3.8-27b";

#[derive(Clone, Deserialize)]
struct Machine {
    memory: f64,
    available: Option<f64>,
    rates: [f64; 2],
    gpus: Vec<Gpu>,
}

#[derive(Clone, Deserialize)]
struct Gpu {
    name: String,
    rates: [f64; 2],
    #[serde(default)]
    integrated: bool,
    working_set: Option<f64>,
    cuda: Option<CudaReport>,
    #[serde(default)]
    heaps: Vec<HeapReport>,
}

#[derive(Clone, Copy, Deserialize)]
struct CudaReport {
    total: f64,
    free: f64,
}

#[derive(Clone, Copy, Deserialize)]
struct HeapReport {
    size: f64,
    #[serde(default)]
    budget: f64,
    #[serde(default)]
    local: bool,
}

fn machines() -> HashMap<String, Machine> {
    toml::from_str(include_str!("machines.toml")).unwrap()
}

fn machine(name: &str) -> Machine {
    machines().remove(name).unwrap()
}

fn bytes(mebibytes: f64) -> usize {
    (mebibytes * 1048576.0) as usize
}

impl Gpu {
    fn device(&self, number: usize, host: HostMemory) -> DeviceMemory {
        if let Some(CudaReport { total, free }) = self.cuda {
            let gpu = DeviceMemory::gpu(Backend::Cuda, number, bytes(total), self.integrated);
            return DeviceMemory { free: cuda_free_memory(&gpu, bytes(free), host), ..gpu };
        }
        if let Some(working_set) = self.working_set {
            return DeviceMemory::gpu(Backend::Metal, number, bytes(working_set), true);
        }
        let kind = if self.integrated { AdapterKind::Integrated } else { AdapterKind::Discrete };
        let heaps = self.heaps.iter().map(|&HeapReport { size, budget, local }| Heap {
            size: bytes(size),
            budget: bytes(budget),
            usage: 0,
            is_device_local: local,
        });
        let memory = Memory::of_heaps(&Vec::from_iter(heaps), kind);
        DeviceMemory { backend: Backend::Vulkan, ..wgpu_device(number, kind, memory) }
    }
}

impl Machine {
    fn without_nvrtc(mut self) -> Self {
        self.gpus.iter_mut().for_each(|gpu| gpu.cuda = None);
        self
    }

    /// CUDA's, or else the others, with what a load finds free.
    fn found(&self) -> Vec<(&Gpu, DeviceMemory)> {
        let [total, available] = [self.memory, self.available.unwrap_or(self.memory)].map(bytes);
        let has_cuda = self.gpus.iter().any(|gpu| gpu.cuda.is_some());
        let gpus = self.gpus.iter().filter(|gpu| gpu.cuda.is_some() == has_cuda).enumerate();
        gpus.map(|(number, gpu)| (gpu, gpu.device(number, HostMemory { total, available })))
            .collect()
    }

    fn hardware(&self) -> Hardware {
        let profile = |name: &str, device: DeviceMemory, rates: [f64; 2]| DeviceProfile {
            backend: device.backend,
            number: device.number,
            name: name.into(),
            memory_bytes: device.total,
            unified: device.unified,
            bytes_per_second: rates[0] * 1e9,
            operations_per_second: rates[1] * 1e12,
            overlaps_kernels: false,
            rates: None,
        };
        let host = DeviceMemory::gpu(Backend::Cpu, 0, bytes(self.memory), false);
        let gpus = self.found().into_iter().map(|(gpu, it)| profile(&gpu.name, it, gpu.rates));
        let processor = profile("the processor", host, self.rates);
        serde_json::from_value(json!({"processor": processor, "gpus": Vec::from_iter(gpus)}))
            .unwrap()
    }

    /// As a load finds them.
    fn devices(&self) -> DeviceSet {
        let gpus = Vec::from_iter(self.found().into_iter().map(|it| it.1));
        Limits::default().select_devices(bytes(self.memory), &gpus).unwrap()
    }

    /// With the window that agents are told, in the memory that is free.
    fn served(&self, model: &str) -> Option<Layout> {
        let Footprint { needs, shape, .. } = Footprint::in_catalog(look_up(model).unwrap().1);
        let (devices, wanted) =
            (self.hardware().select_devices(&Limits::default()).unwrap(), shape.context_length);
        let told = devices.lay_out(needs, wanted.min(AGENT_CONTEXT), wanted).window;
        self.devices().lay_out_lazily(needs, AGENT_CONTEXT, told).filter(|_| told > 0)
    }

    /// The devices of a model that is served from memory, with an agent's window at least.
    fn runs(&self, model: &str) -> Option<String> {
        let layout = self.served(model).filter(|it| it.window >= AGENT_CONTEXT && !it.is_paged());
        layout.map(|it| it.devices())
    }

    /// The balanced pick and the one for intelligence, each with its devices.
    fn picks(&self) -> [String; 2] {
        [Preference::BALANCED, Preference::INTELLIGENCE].map(|preference| {
            let hardware = self.hardware();
            let devices = hardware.select_devices(&Limits::default()).unwrap();
            let requirements = Requirements { preference, ..Requirements::default() };
            let recommender =
                Recommender { hardware, devices, requirements, measurements: Default::default() };
            let top = recommender.recommend(&HashMap::new()).models.remove(0);
            assert!(self.runs(top.best.name).is_some(), "{} does not load", top.best.name);
            format!("{} on {}", top.best.name, top.best.assessment.placement.devices())
        })
    }
}

#[test]
fn no_plan_takes_memory_that_a_machine_lacks() {
    assert_eq!(machines().len(), 12);
    for (name, machine) in machines() {
        let all = if name == "strix_halo" { 128 * GIB } else { bytes(machine.memory) };
        for quant in catalog().iter().flat_map(|entry| &entry.quants) {
            let Some(layout) = machine.served(&quant.name) else { continue };
            let is_shared =
                |device: &DeviceMemory| device.unified || device.backend == Backend::Cpu;
            let shared = layout.shares.iter().filter(|it| is_shared(&it.device));
            assert!(
                shared.map(|it| it.memory_bytes).sum::<usize>() + GIB < all,
                "{name}: {layout:?}"
            );
            let leaves_room =
                |it: &hone_placement::DeviceShare| it.memory_bytes + GIB / 2 <= it.device.free;
            assert!(layout.shares.iter().all(leaves_room), "{name}: {layout:?}");
        }
    }
}

/// `devices` are those of the 35B and of the dense 27B, or `None` if one does not fit.
#[track_caller]
fn check(machine: &Machine, picks: [&str; 2], devices: [Option<&str>; 2]) {
    assert_eq!(machine.picks(), picks);
    assert_eq!([MOE, DENSE].map(|it| machine.runs(it)), devices.map(|it| it.map(str::to_owned)));
}

/// The large models are out of reach. The 12B is just over the working set, and too slow to be the
/// balanced pick.
#[test]
fn a_mac_with_16_gb() {
    check(&machine("mac_16_gb"), ["qwen3.5-4b on metal", "gemma-4-12b on metal+cpu"], [None; 2]);
}

/// The 35B is just over the working set, so the GPU still runs nearly all of it.
#[test]
fn a_mac_with_32_gb() {
    let mac = machine("mac_32_gb");
    check(&mac, ["qwen3.8-27b on metal"; 2], [Some("metal+cpu"), Some("metal")]);
    let host = &mac.served(MOE).unwrap().shares[0];
    assert!(host.layers == 0 && host.ffns < 10, "{host:?}");
    // Its 30 GiB would fit in the GPU's share and the processor's, were those not one memory.
    assert_eq!(mac.runs("qwen3.6-35b-a3b-q6"), None);
    assert!(mac.served("qwen3.6-35b-a3b-q6").unwrap().is_paged());
}

#[test]
fn a_mac_with_64_gb() {
    let picks = ["qwen3.8-27b on metal", "qwen3.8-27b-q6 on metal"];
    check(&machine("mac_64_gb"), picks, [Some("metal"); 2]);
}

/// A token reads few of the 35B's experts, so it is quick even with most of them on the processor.
/// The dense 27B scores nearly twice as much, and at three bits writes over ten tokens a second from
/// 12 GB on.
#[test]
fn geforce_cards_with_8_12_and_16_gb() {
    let cards = [
        ("geforce_8_gb", ["qwen3.6-35b-a3b on cuda+cpu", "qwen3.8-27b on cuda+cpu"]),
        ("geforce_12_gb", ["qwen3.8-27b-q3 on cuda+cpu", "qwen3.8-27b-q6 on cuda+cpu"]),
        ("geforce_16_gb", ["qwen3.8-27b-q3 on cuda+cpu", "qwen3.8-27b on cuda+cpu"]),
    ];
    let hosted = cards.map(|(name, picks)| {
        check(&machine(name), picks, [Some("cuda+cpu"); 2]);
        let shares = machine(name).served(MOE).unwrap().shares;
        assert_eq!(shares[0].layers, 0, "{name}");
        shares[0].ffns - shares[1].cached_ffns(AGENT_CONTEXT)
    });
    assert!(hosted.is_sorted_by(|a, b| a > b) && hosted[2] < 25, "{hosted:?}");
}

/// The desktop's share of the card does not push the 27B onto the processor.
#[test]
fn a_geforce_and_a_radeon_with_24_gb() {
    check(&machine("geforce_24_gb"), ["qwen3.8-27b on cuda"; 2], [Some("cuda+cpu"), Some("cuda")]);
    check(&machine("radeon"), ["qwen3.8-27b on vulkan"; 2], [Some("vulkan+cpu"), Some("vulkan")]);
}

#[test]
fn an_arc_with_12_gb() {
    let (arc, picks) =
        (machine("arc"), ["qwen3.6-35b-a3b on vulkan+cpu", "qwen3.8-27b on vulkan+cpu"]);
    check(&arc, picks, [Some("vulkan+cpu"); 2]);
    assert_eq!(arc.runs("qwen3.5-9b").unwrap(), "vulkan");
}

/// The system sees only 32 GB, but the largest file of the catalogue runs on the GPU.
#[test]
fn strix_halo_uses_what_the_firmware_has_set_aside() {
    let mut halo = machine("strix_halo");
    check(&halo, ["qwen3.8-flash-next on vulkan"; 2], [Some("vulkan"); 2]);
    // An older driver offers it as two heaps: github.com/ggml-org/llama.cpp/issues/16832.
    let heap = |gibibytes: f64| HeapReport { size: 1024.0 * gibibytes, budget: 0.0, local: true };
    for heaps in [halo.gpus[0].heaps.clone(), vec![heap(32.0), heap(64.0)]] {
        halo.gpus[0].heaps = heaps;
        assert!((90 * GIB..112 * GIB).contains(&halo.devices().gpus[0].capacity));
        assert_eq!(halo.runs("qwen3.8-flash-next").unwrap(), "vulkan");
    }
}

#[test]
fn dgx_spark_counts_the_file_cache_as_free_but_not_other_programs_memory() {
    let spark = machine("dgx_spark");
    check(&spark, ["qwen3.8-flash-next on cuda"; 2], [Some("cuda"); 2]);
    assert!(spark.devices().gpus[0].capacity > 110 * GIB);
    // The processor has no memory of its own to fall back on.
    assert_eq!(Machine { available: Some(16384.0), ..spark }.runs(MOE), None);
}

/// The integrated GPU is listed first and has the larger heaps, but the card does the work.
#[test]
fn a_laptop_with_two_gpus() {
    let laptop = machine("laptop_with_two_gpus");
    check(&laptop, ["qwen3.5-4b-q5 on cuda", "qwen3.8-27b-q3 on cuda+cpu"], [None; 2]);
    for (name, card) in [("laptop_with_two_gpus", 5994.0), ("geforce_12_gb", 12084.0)] {
        let gpus = machine(name).without_nvrtc().devices().gpus;
        let found = Vec::from_iter(gpus.iter().map(|it| (it.backend, it.total)));
        assert_eq!(found, [(Backend::Vulkan, bytes(card))]);
    }
}
