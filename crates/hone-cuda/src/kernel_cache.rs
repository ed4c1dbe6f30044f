//! The kernels that are loaded on the GPU.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use hone_gpu::Result;
use hone_graph::DeviceError;

use crate::compiler::Compiler;
use crate::driver::{Context, Function, Module, Stream};
use crate::launch::{Launch, Variant};

pub struct KernelCache {
    context: Arc<Context>,
    pub compiler: Compiler,
    modules: HashMap<Variant, Loaded>,
    /// The variants that do not compile, and why.
    refusals: HashMap<Variant, String>,
    /// Whether a kernel may start while the one before it runs.
    pub overlaps: bool,
    /// Why none does after all.
    pub refused_overlap: OnceLock<String>,
}

struct Loaded {
    module: Module,
    functions: HashMap<&'static str, Function>,
    /// Whether more than a trial has asked for it.
    is_needed: bool,
}

impl KernelCache {
    pub fn new(context: Arc<Context>, compiler: Compiler) -> Self {
        let overlaps = context.properties.overlaps_kernels()
            && context.api.cuda_version() >= 12030
            && std::env::var_os("HONE_CUDA_NO_OVERLAP").is_none();
        let (modules, refusals, refused_overlap) = Default::default();
        Self { context, compiler, modules, refusals, overlaps, refused_overlap }
    }

    /// Compiles and loads what the launches need.
    pub fn prepare<'a>(&mut self, launches: impl IntoIterator<Item = &'a Launch>) -> Result<()> {
        self.load(&Vec::from_iter(launches), true)
    }

    /// The same, until [`Self::unload_candidates`].
    pub fn try_out<'a>(&mut self, launches: impl IntoIterator<Item = &'a Launch>) -> Result<()> {
        self.load(&Vec::from_iter(launches), false)
    }

    pub fn refusal(&self, variant: &Variant) -> Option<DeviceError> {
        self.refusals.get(variant).cloned().map(DeviceError::Failed)
    }

    /// None may be running.
    pub fn unload_candidates(&mut self) {
        self.modules.retain(|_, loaded| loaded.is_needed);
    }

    fn load(&mut self, launches: &[&Launch], is_needed: bool) -> Result<()> {
        let variants = launches.iter().map(|launch| &launch.variant);
        let is_new = |it: &&_| !self.modules.contains_key(it) && !self.refusals.contains_key(it);
        let mut missing: Vec<Variant> = variants.filter(is_new).cloned().collect();
        missing.sort();
        missing.dedup();
        for (cubin, variant) in self.compiler.cubins(&missing).into_iter().zip(missing) {
            match cubin {
                Ok(cubin) => {
                    let (module, functions) =
                        (Module::load(&self.context, &cubin)?, HashMap::new());
                    self.modules.insert(variant, Loaded { module, functions, is_needed });
                }
                Err(refusal) => drop(self.refusals.insert(variant, refusal)),
            }
        }
        for launch in launches {
            let Some(loaded) = self.modules.get_mut(&launch.variant) else {
                return Err(self.refusal(&launch.variant).expect("it has just been tried"));
            };
            loaded.is_needed |= is_needed;
            if !loaded.functions.contains_key(launch.entry) {
                loaded.functions.insert(launch.entry, loaded.module.function(launch.entry)?);
            }
            let function = loaded.functions.get_mut(launch.entry).expect("it has been found");
            function.allow_shared_bytes(launch.shared_bytes)?;
        }
        Ok(())
    }

    /// The launches must have been prepared.
    pub fn run<'a>(
        &self,
        stream: &Stream,
        launches: impl IntoIterator<Item = &'a Launch>,
    ) -> Result<()> {
        // The first follows a copy, which it must not overtake.
        launches.into_iter().enumerate().try_for_each(|(index, launch)| {
            let function = &self.modules[&launch.variant].functions[launch.entry];
            let overlaps = self.overlaps && index > 0 && self.refused_overlap.get().is_none();
            match stream.launch(function, launch, overlaps) {
                Err(error) if overlaps => {
                    // In a capture this fails too, and the step is then launched without one.
                    stream.launch(function, launch, false)?;
                    self.refused_overlap.get_or_init(|| error.to_string());
                    Ok(())
                }
                outcome => outcome,
            }
        })
    }
}
