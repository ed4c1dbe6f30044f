//! A device that stays open while a bug report's checks load one small model after another.

use hone_cpu::Cpu;
use hone_cuda::{Cuda, Gpu, Unavailable};
use hone_graph::{CacheFormat, Graph};
use hone_messages::Result;
use hone_placement::Backend;
use hone_wgpu::{Adapter, AdapterKind, Wgpu};

use crate::errors::{cuda_error, wgpu_error};
use crate::{TunableDevice, cpu_probe, wgpu_adapters};

pub enum ExaminedDevice {
    Cpu,
    /// The card keeps the driver's context alive between models.
    Cuda {
        number: usize,
        card: Gpu,
    },
    Wgpu(Adapter),
}

impl ExaminedDevice {
    /// `None` if there is no such device. A software one counts only if its back end `is_named`.
    pub fn open(backend: Backend, number: usize, is_named: bool) -> Result<Option<Self>> {
        match backend {
            Backend::Cpu => Ok((number == 0).then_some(Self::Cpu)),
            Backend::Cuda => match open_cuda(number) {
                Err(Unavailable::NoDriver | Unavailable::NoGpu(_)) => Ok(None),
                card => Ok(Some(Self::Cuda { number, card: card.map_err(cuda_error)? })),
            },
            _ if backend != wgpu_adapters::BACKEND => Ok(None),
            _ => {
                let found = match Adapter::list() {
                    Err(hone_wgpu::Unavailable::NoDevice) => Vec::new(),
                    found => found.map_err(wgpu_error)?,
                };
                if found.get(number).is_none_or(|it| it.kind == AdapterKind::Software && !is_named)
                {
                    return Ok(None);
                }
                let adapter = Adapter::open_number(number).map_err(wgpu_error)?;
                Ok(Some(Self::Wgpu(adapter.checked(&hone_store::home()).map_err(wgpu_error)?)))
            }
        }
    }

    /// The chip, its driver and the features in use.
    pub fn description(&self) -> String {
        match self {
            Self::Cpu => format!("{}, {}", hone_cpu::chip_name(), cpu_probe::level()),
            Self::Cuda { card, .. } => card.description(),
            Self::Wgpu(adapter) => adapter.identity(),
        }
    }

    /// With default settings.
    pub fn load(&self, graph: Graph, format: CacheFormat) -> Result<Box<dyn TunableDevice>> {
        Ok(match self {
            Self::Cpu => {
                let options = hone_cpu::Options { cache: format, threads: None, level: None };
                Box::new(Cpu::load(graph, options)?)
            }
            Self::Cuda { number, .. } => {
                Box::new(Cuda::load(open_cuda(*number).map_err(cuda_error)?, graph, format)?)
            }
            Self::Wgpu(adapter) => Box::new(Wgpu::load(adapter.clone(), graph, format)?),
        })
    }
}

fn open_cuda(number: usize) -> Result<Gpu, Unavailable> {
    Gpu::open_within(&hone_store::home(), number, usize::MAX)
}
