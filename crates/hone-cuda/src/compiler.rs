//! Turning kernel variants into cubins, which are kept on disk.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::{Path, PathBuf};

use hone_files::Durability;
use hone_graph::parallel;

use crate::codebooks::codebooks;
use crate::features::HOPPER;
use crate::launch::Variant;
use crate::nvrtc::Nvrtc;

macro_rules! sources {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../kernels/", $name)))),*] };
}

const SOURCES: &[(&str, &str)] = &sources! {
    "attention.cu" "attention_heads.cu" "attention_tile.cuh" "bulk_copy.cuh" "byte_packing.cu"
    "byte_rows.cuh" "codes.cuh" "common.cuh" "convolution.cu" "delta_chunks.cu" "delta_net.cuh"
    "delta_rows.cu" "depths.cu" "elementwise.cu" "encoder.cu" "expert_cache.cu" "experts.cu"
    "gemm.cu" "gemm.cuh" "gemv.cu" "grids.cuh" "heads.cu" "hidden_states.cu" "hopper.cuh"
    "hopper_attention.cu" "hopper_gemm.cu" "indexer.cu" "integer_gemm.cu" "integer_gemm.cuh"
    "kv_cache.cuh" "mamba.cu" "matmul.cuh" "norms.cu" "norms.cuh" "packing.cu" "peak_flops.cu"
    "pinned_copy.cu" "ptx.cuh" "repack.cu" "routing.cu" "routing.cuh" "row_products.cuh"
    "sampling.cu" "scales.cuh" "sliding_window.cu" "small_gemm.cu" "span_convolution.cu" "step.cuh"
    "streams.cu" "tensor_types.cuh" "tile_ring.cuh" "weight_tiles.cuh"
};

const MOST_SPARING: u32 = 2;
const REFUSE_SPILLS: [&str; 2] =
    ["--ptxas-options=--warn-on-spills", "--ptxas-options=--warning-as-error"];

/// Compiles for one architecture. It needs no GPU.
pub struct Compiler {
    pub(crate) nvrtc: Nvrtc,
    architecture: u32,
    sources: Vec<(&'static str, String)>,
    cache: PathBuf,
}

impl Compiler {
    /// `None` without an NVRTC for `architecture` whose major version is at most `newest`.
    pub fn open(home: &Path, architecture: u32, newest: u32) -> Option<Self> {
        let nvrtc = Nvrtc::find(&Self::own_nvrtc_folder(home), architecture, newest)?;
        // For working on the kernels without rebuilding hone.
        let folder = std::env::var_os("HONE_CUDA_KERNELS").map(PathBuf::from);
        let edited = |name| fs::read_to_string(folder.as_ref()?.join(name)).ok();
        let files = SOURCES.iter().map(|&(name, text)| (name, edited(name).unwrap_or(text.into())));
        let sources = files.chain([("codebooks.cuh", codebooks())]).collect();
        Some(Self { nvrtc, architecture, sources, cache: home.join("cuda/kernels-v1") })
    }

    /// With another text for one of the kernels' files, so that tests can plant faults.
    pub fn editing(mut self, file: &str, edit: impl FnOnce(&str) -> String) -> Self {
        let (_, text) = self.sources.iter_mut().find(|it| it.0 == file).expect("a kernel's file");
        *text = edit(text);
        self
    }

    /// Where hone keeps an NVRTC that it has fetched.
    pub fn own_nvrtc_folder(home: &Path) -> PathBuf {
        home.join("cuda/nvrtc")
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        hash((&self.sources, self.nvrtc.version()))
    }

    /// Compiles on all cores whatever is not on disk yet.
    pub fn cubins(&self, variants: &[Variant]) -> Vec<Result<Vec<u8>, String>> {
        parallel::map(variants, parallel::cores(), |variant| {
            let is_used = |name: &str| name == variant.file || name.ends_with(".cuh");
            let used: Vec<_> = self.sources.iter().filter(|(name, _)| is_used(name)).collect();
            let key = hash((used, self.nvrtc.version(), self.architecture, variant));
            let path = self.cache.join(format!("{key:016x}"));
            read_intact(&path).map_or_else(|| self.compile(variant, &path), Ok)
        })
    }

    fn compile(&self, variant: &Variant, path: &Path) -> Result<Vec<u8>, String> {
        let fixed = ["-std=c++17", "-default-device"].map(String::from);
        let options = variant.settings.iter().map(|(name, value)| format!("-D{name}={value}"));
        // The suffix allows the instructions that later GPUs lack.
        let suffix = if self.architecture == HOPPER { "a" } else { "" };
        let target = format!("-arch=sm_{}{suffix}", self.architecture);
        let options: Vec<String> = options.chain(fixed).chain([target]).collect();
        let source = format!("#include \"{}\"", variant.file);
        let compile = |sparing: u32, more: &[&str]| {
            let more = more.iter().map(|&it| it.into()).chain([format!("-DSPARING={sparing}")]);
            let options = Vec::from_iter(options.iter().cloned().chain(more));
            self.nvrtc.compile(&source, &self.sources, &options)
        };
        // What fits the registers changes with the GPU and the compiler, so it is found by trying.
        // The H100 has been timed with its few spills.
        let can_spare = variant.settings.iter().any(|it| it.0 == "RESIDENT");
        let levels = if can_spare && self.architecture != HOPPER { MOST_SPARING } else { 0 };
        let without_spills = (0..levels).find_map(|sparing| compile(sparing, &REFUSE_SPILLS).ok());
        let cubin = without_spills.map_or_else(|| compile(levels, &[]), Ok);
        let cubin = cubin.map_err(|log| format!("{variant} does not compile: {log}"))?;
        // Without the cache the next start is slower, and no worse.
        let _ =
            hone_files::replace(path, &[&cubin, &hash(&cubin).to_le_bytes()], Durability::Cache);
        Ok(cubin)
    }
}

/// The driver trusts a cubin, so each file ends with a checksum.
fn read_intact(path: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(path).ok()?;
    let (cubin, checksum) = bytes.split_last_chunk()?;
    (hash(cubin).to_le_bytes() == *checksum).then(|| cubin.to_vec())
}

/// May change with the Rust version, which only makes the cache start again.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
