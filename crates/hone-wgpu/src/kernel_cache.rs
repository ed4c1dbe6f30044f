//! Compiled kernels.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use hone_gpu::Result;
use hone_graph::{DeviceError, parallel};

use crate::context::Context;
use crate::dispatcher::Handle;
use crate::launch::Launch;
use crate::shaders::Variant;

type Compiled = OnceLock<Result<Handle, String>>;
/// Launches that are ready to be recorded, each with its pipeline.
pub type Program = Vec<(Launch, Handle)>;

pub struct KernelCache {
    context: Arc<Context>,
    pipelines: Mutex<HashMap<Variant, Arc<Compiled>>>,
}

impl KernelCache {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, pipelines: Mutex::default() }
    }

    pub fn program(&self, launches: Vec<Launch>) -> Result<Program> {
        self.prepare(launches.iter().map(|launch| &launch.variant));
        launches.into_iter().map(|it| self.pipeline(&it.variant).map(|ready| (it, ready))).collect()
    }

    /// Compiles in parallel what has not been tried. A refusal is told when its kernel is needed.
    pub fn prepare<'a>(&self, variants: impl Iterator<Item = &'a Variant>) {
        let known = self.known();
        let new: BTreeSet<_> = variants.filter(|it| !known.contains_key(it)).collect();
        drop(known);
        let new = Vec::from_iter(new);
        parallel::map(&new, parallel::cores(), |variant| drop(self.pipeline(variant)));
    }

    /// Whether it has been tried, and does not compile.
    pub fn has_refused(&self, variant: &Variant) -> bool {
        self.known().get(variant).and_then(|it| it.get()).is_some_and(Result::is_err)
    }

    pub fn pipeline(&self, variant: &Variant) -> Result<Handle> {
        let compiled = self.known().entry(variant.clone()).or_default().clone();
        let compiled = compiled.get_or_init(|| self.context.dispatcher.compile(variant)).clone();
        compiled.map_err(|error| {
            DeviceError::Failed(format!("the kernel {variant} does not compile: {error}"))
        })
    }

    fn known(&self) -> MutexGuard<'_, HashMap<Variant, Arc<Compiled>>> {
        self.pipelines.lock().expect("nothing panics under this lock")
    }
}
