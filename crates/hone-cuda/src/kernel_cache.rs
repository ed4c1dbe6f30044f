//! The kernels that are loaded on the GPU.

use std::collections::HashMap;
use std::sync::Arc;

use hone_gpu::Result;

use crate::compiler::Compiler;
use crate::driver::{Context, Function, Module, Stream};
use crate::launch::{Launch, Variant};

pub struct KernelCache {
    context: Arc<Context>,
    pub compiler: Compiler,
    modules: HashMap<Variant, Loaded>,
    /// Whether a kernel may start while the one before it runs.
    overlaps: bool,
}

struct Loaded {
    module: Module,
    functions: HashMap<&'static str, Function>,
    /// Whether more than a trial has asked for it.
    is_needed: bool,
}

impl KernelCache {
    pub fn new(context: Arc<Context>, compiler: Compiler) -> Self {
        let overlaps = context.properties.chip.architecture >= 90
            && context.cuda_version() >= 12030
            && std::env::var_os("HONE_CUDA_NO_OVERLAP").is_none();
        Self { context, compiler, modules: HashMap::new(), overlaps }
    }

    /// Compiles and loads what the launches need.
    pub fn prepare<'a>(
        &mut self,
        launches: impl Iterator<Item = &'a Launch> + Clone,
    ) -> Result<()> {
        self.load(launches, true)
    }

    /// The same, until [`Self::unload_candidates`].
    pub fn prepare_candidates<'a>(
        &mut self,
        launches: impl Iterator<Item = &'a Launch> + Clone,
    ) -> Result<()> {
        self.load(launches, false)
    }

    /// None may be running.
    pub fn unload_candidates(&mut self) {
        self.modules.retain(|_, loaded| loaded.is_needed);
    }

    fn load<'a>(
        &mut self,
        launches: impl Iterator<Item = &'a Launch> + Clone,
        is_needed: bool,
    ) -> Result<()> {
        let variants = launches.clone().map(|launch| &launch.variant);
        let mut missing: Vec<_> =
            variants.filter(|it| !self.modules.contains_key(it)).cloned().collect();
        missing.sort();
        missing.dedup();
        for (cubin, variant) in self.compiler.cubins(&missing).into_iter().zip(missing) {
            let module = Module::load(&self.context, &cubin?)?;
            self.modules.insert(variant, Loaded { module, functions: HashMap::new(), is_needed });
        }
        for launch in launches {
            let loaded = self.modules.get_mut(&launch.variant).expect("it has just been loaded");
            loaded.is_needed |= is_needed;
            if !loaded.functions.contains_key(launch.entry) {
                let function = loaded.module.function(launch.entry)?;
                // A variant's settings fix its shared memory.
                function.allow_shared_bytes(launch.shared_bytes)?;
                loaded.functions.insert(launch.entry, function);
            }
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
            stream.launch(function, launch, self.overlaps && index > 0)
        })
    }
}
