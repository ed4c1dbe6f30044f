//! Choosing a GPU, or saying why there is none and what would help.

use std::cmp::Reverse;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use hone_graph::{DeviceError, Graph};

use crate::compiler::Compiler;
use crate::driver::{Api, Chip, Context, GpuInfo, Missing};
use crate::experts::ExpertLimits;
use crate::features::Features;
use crate::rounding::tolerates_int8;

/// Ampere, the first with `cp.async` and the `mma` shapes that the kernels use.
const OLDEST_ARCHITECTURE: u32 = 80;
const OLDEST_CUDA: u32 = 12000;

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("no NVIDIA driver is installed")]
    NoDriver,
    #[error("the NVIDIA driver is older than version 525")]
    OldDriver,
    #[error("the NVIDIA driver sees no card{}", if *.0 > 0 { format!(" number {}", .0) } else { String::new() })]
    NoGpu(usize),
    #[error("{0} is older than the RTX 30 series, the first that hone's kernels run on")]
    OldGpu(String),
    #[error("{0} needs NVRTC, NVIDIA's kernel compiler, and no version for it is installed")]
    NoCompiler(String),
    #[error(transparent)]
    Driver(#[from] DeviceError),
}

impl Unavailable {
    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::NoDriver => Some("if there is an NVIDIA card, install its driver"),
            Self::OldDriver => Some("update the driver"),
            Self::NoGpu(_) => Some("check `nvidia-smi` and CUDA_VISIBLE_DEVICES"),
            Self::OldGpu(_) => None,
            Self::NoCompiler(_) => Some(
                "`hone tune MODEL` offers to fetch it; without a terminal, set HONE_FETCH_NVRTC=1",
            ),
            Self::Driver(_) => Some("check `nvidia-smi`; a driver update needs a restart"),
        }
    }
}

/// A GPU that hone's kernels can be compiled for and run on.
pub struct Gpu {
    pub(crate) context: Arc<Context>,
    pub(crate) compiler: Compiler,
    /// What plans are made for.
    pub(crate) chip: Chip,
    pub(crate) features: Features,
    pub(crate) expert_limits: ExpertLimits,
}

impl Gpu {
    /// Every GPU that the driver sees. The first is the one that `open` would take.
    pub fn list() -> Result<Vec<GpuInfo>, Unavailable> {
        Ok(ranked()?.1)
    }

    /// Takes the discrete GPU with the most memory. Kernels are cached under `home`.
    pub fn open(home: &Path) -> Result<Self, Unavailable> {
        Self::open_within(home, 0, usize::MAX)
    }

    /// GPU `number` of the [list](Self::list), for a model that may allocate `cap` bytes. The
    /// driver's own memory comes on top. A GPU can be open several times, each with its own cap.
    pub fn open_within(home: &Path, number: usize, cap: usize) -> Result<Self, Unavailable> {
        let (api, properties, compiler) = find(home, number)?;
        let wgmma = std::env::var_os("HONE_CUDA_NO_WGMMA").is_none();
        let features = Features { wgmma, ..Features::ALL };
        let assumed = std::env::var("HONE_CUDA_SMS").ok().and_then(|it| it.parse().ok());
        let multiprocessors = assumed.map_or(properties.chip.multiprocessors, NonZero::get);
        let chip = Chip { multiprocessors, ..properties.chip };
        let context = Context::open(api, properties, cap)?;
        let bus_share = std::env::var("HONE_CUDA_BUS_SHARE").ok().and_then(|it| it.parse().ok());
        let expert_limits = ExpertLimits { most_cached: None, bus_share };
        Ok(Self { chip, features, context, compiler, expert_limits })
    }

    /// Without the int8 kernels, if they would round this model's activations too coarsely.
    pub fn fitted_to(mut self, graph: &Graph) -> Self {
        self.features.integer_gemm &= tolerates_int8(graph);
        self
    }

    /// Without the kernels that round to fewer bits than f16 has.
    pub fn precise(self) -> Self {
        let features = Features { integer_gemm: false, wgmma: false, ..self.features };
        Self { features, ..self }
    }

    /// Goes row by row through the fewest kernels, and launches each after the one before it.
    pub fn plain(self) -> Self {
        Self { features: Features::NONE, ..self }
    }

    /// As [`Compiler::editing`].
    pub fn editing(self, file: &str, edit: impl FnOnce(&str) -> String) -> Self {
        Self { compiler: self.compiler.editing(file, edit), ..self }
    }

    /// Plans as if for a smaller GPU, so that small tests reach the kernels of large models.
    pub fn assuming_multiprocessors(self, multiprocessors: usize) -> Self {
        Self { chip: Chip { multiprocessors, ..self.chip }, ..self }
    }

    /// Plans as if for an RTX 30 card, so that tests reach the kernels which an H100 passes over.
    pub fn assuming_geforce(self) -> Self {
        Self { chip: Chip { architecture: 86, ..self.chip }, ..self }
    }

    /// Caches at most so many of the host's experts of each size, so that small tests have misses
    /// too, and fetches this share of those.
    pub fn caching_experts(self, most: usize, bus_share: Option<f32>) -> Self {
        Self { expert_limits: ExpertLimits { most_cached: Some(most), bus_share }, ..self }
    }

    /// Tells of a GPU that could be opened, without occupying any of its memory.
    pub fn probe(home: &Path, number: usize) -> Result<GpuInfo, Unavailable> {
        find(home, number).map(|(_, properties, _)| properties)
    }

    /// The bytes that the driver has free now, with this process's context already there.
    pub fn free_memory(&self) -> Result<usize, DeviceError> {
        self.context.driver_free_memory()
    }

    pub fn name(&self) -> &str {
        &self.context.properties.name
    }

    /// With its architecture, and the versions of its driver and compiler.
    pub fn description(&self) -> String {
        let (name, architecture) = (self.name(), self.chip.architecture);
        let (cuda, (major, minor)) = (self.context.cuda_name(), self.compiler.nvrtc.version());
        format!("{name}, sm_{architecture}, {cuda}, NVRTC {major}.{minor}")
    }
}

fn ranked() -> Result<(&'static Api, Vec<GpuInfo>), Unavailable> {
    let api = Api::get().map_err(|missing| match missing {
        Missing::Library => Unavailable::NoDriver,
        Missing::Function => Unavailable::OldDriver,
    })?;
    if api.cuda_version() < OLDEST_CUDA {
        return Err(Unavailable::OldDriver);
    }
    let mut gpus = api.gpus()?;
    gpus.sort_by_key(|gpu| Reverse((is_recent(gpu), !gpu.integrated, gpu.memory)));
    Ok((api, gpus))
}

fn is_recent(gpu: &GpuInfo) -> bool {
    gpu.chip.architecture >= OLDEST_ARCHITECTURE
}

fn find(home: &Path, number: usize) -> Result<(&'static Api, GpuInfo, Compiler), Unavailable> {
    let (api, gpus) = ranked()?;
    let gpu = gpus.into_iter().nth(number).ok_or(Unavailable::NoGpu(number))?;
    if !is_recent(&gpu) {
        return Err(Unavailable::OldGpu(gpu.name));
    }
    match Compiler::open(home, gpu.chip.architecture, api.cuda_version() / 1000) {
        Some(compiler) => Ok((api, gpu, compiler)),
        None => Err(Unavailable::NoCompiler(gpu.name)),
    }
}
