//! Loading a graph on a device of any back end.

use hone_cpu::{Cpu, Level};
use hone_cuda::{Cuda, Gpu};
use hone_gpu::{Benchmark, GivenUp, Runtime};
use hone_graph::{CacheFormat, Graph, Part};
use hone_messages::{Error, Result};
use hone_placement::{Backend, DeviceMemory};
use hone_settings::LoadSettings;
use hone_tune::Tunable;
use hone_wgpu::{Adapter, Wgpu};

use crate::errors::{cuda_error, wgpu_error};

pub trait TunableDevice: Part + Tunable {
    /// Does, once the settings are final, what would otherwise slow the first requests.
    fn warm_up(&mut self) -> Result<()> {
        Ok(())
    }

    /// The features and kernels that have failed, so that it runs without them. Ask after warming up.
    fn given_up(&self) -> Vec<GivenUp> {
        Vec::new()
    }

    /// Keeps so many bytes of its experts out of memory. Only the CPU can.
    fn leave_in_file(&mut self, _bytes: usize) {}
}

impl TunableDevice for Cpu {
    fn leave_in_file(&mut self, bytes: usize) {
        self.page_experts(bytes);
    }
}

impl<B: Benchmark> TunableDevice for Runtime<B> {
    fn warm_up(&mut self) -> Result<()> {
        Ok(self.compile_ahead()?)
    }

    fn given_up(&self) -> Vec<GivenUp> {
        self.backend.given_up()
    }
}

/// A whole model or a part of one, with default settings.
pub struct OpenDevice {
    pub device: Box<dyn TunableDevice>,
    /// Such as `avx2, 8 threads`.
    pub chip: String,
}

/// Which of its kernels a device may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kernels {
    All,
    /// Not those of CUDA that round weights or values to fewer bits than f16 has.
    Precise,
    /// None with optional features, nor with vector instructions.
    Plain,
}

/// Reads the weights.
pub fn open_device(
    device: &DeviceMemory,
    graph: Graph,
    format: CacheFormat,
    settings: &LoadSettings,
    kernels: Kernels,
) -> Result<OpenDevice> {
    let home = hone_store::home();
    Ok(match device.backend {
        Backend::Cpu => {
            let level = settings.cpu_level.as_deref().filter(|it| !it.is_empty());
            let level = level.map(str::parse).transpose().map_err(Error::new)?;
            let level = if kernels == Kernels::Plain { Some(Level::Portable) } else { level };
            let threads = settings.threads.map(usize::from);
            let cpu = Cpu::load(graph, hone_cpu::Options { cache: format, threads, level })?;
            OpenDevice { chip: cpu.description(), device: Box::new(cpu) }
        }
        Backend::Cuda => {
            let card = Gpu::open_within(
                &home,
                device.number,
                hone_cuda::memory_needs::vram_budget(device.capacity),
            )
            .map_err(cuda_error)?;
            let card = match kernels {
                Kernels::All => card.fitted_to(&graph),
                Kernels::Precise => card.precise(),
                Kernels::Plain => card.plain(),
            };
            OpenDevice {
                chip: card.name().into(),
                device: Box::new(Cuda::load(card, graph, format)?),
            }
        }
        Backend::Vulkan | Backend::Metal => {
            let mut adapter = Adapter::open_number(device.number).map_err(wgpu_error)?;
            if kernels == Kernels::Plain {
                adapter.chip = adapter.chip.plain();
            }
            let adapter = adapter.checked(&home).map_err(wgpu_error)?;
            adapter.limit_memory(device.capacity);
            let chip = adapter.facts.name.clone();
            OpenDevice { chip, device: Box::new(Wgpu::load(adapter, graph, format)?) }
        }
    })
}
