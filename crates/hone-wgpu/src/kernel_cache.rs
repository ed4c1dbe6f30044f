//! Compiled kernels.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use hone_gpu::Result;
use hone_graph::{DeviceError, parallel};
use parking_lot::Mutex;

use crate::context::Context;
use crate::dispatcher::Handle;
use crate::launch::Launch;
use crate::shaders::Variant;

type Compiled = OnceLock<Result<Handle, String>>;
/// Launches that are ready to be recorded, each with its pipeline.
pub type Program = Vec<(Launch, Handle)>;
/// Gives the source that replaces a kernel's own, if any. It is told whether dispatch is native.
pub type Edit = Arc<dyn Fn(&Variant, bool) -> Option<String> + Send + Sync>;

pub struct KernelCache {
    context: Arc<Context>,
    pub edit: Option<Edit>,
    pipelines: Mutex<HashMap<Variant, Arc<Compiled>>>,
}

impl KernelCache {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, edit: None, pipelines: Mutex::default() }
    }

    /// Keeps the compiled kernels that `edit` leaves as they are.
    pub fn edited(&self, edit: Edit) -> Self {
        let mut known = self.pipelines.lock().clone();
        known.retain(|it, _| edit(it, self.context.dispatcher.bypasses_wgpu()).is_none());
        Self { context: self.context.clone(), edit: Some(edit), pipelines: known.into() }
    }

    pub fn program(&self, launches: Vec<Launch>) -> Result<Program> {
        self.prepare(launches.iter().map(|launch| &launch.variant));
        launches.into_iter().map(|it| self.pipeline(&it.variant).map(|ready| (it, ready))).collect()
    }

    /// Compiles in parallel what has not been tried. A refusal is told when its kernel is needed.
    pub fn prepare<'a>(&self, variants: impl Iterator<Item = &'a Variant>) {
        let known = self.pipelines.lock();
        let new: BTreeSet<_> = variants.filter(|it| !known.contains_key(it)).collect();
        drop(known);
        let new = Vec::from_iter(new);
        parallel::map(&new, parallel::cores(), |variant| drop(self.pipeline(variant)));
    }

    /// The compiler's complaint, if it has been tried and does not compile.
    pub fn refusal(&self, variant: &Variant) -> Option<String> {
        self.pipelines.lock().get(variant)?.get()?.as_ref().err().cloned()
    }

    pub fn pipeline(&self, variant: &Variant) -> Result<Handle> {
        let compiled = self.pipelines.lock().entry(variant.clone()).or_default().clone();
        let compiled = compiled.get_or_init(|| self.compile(variant)).clone();
        compiled.map_err(|error| {
            DeviceError::Failed(format!("the kernel {variant} does not compile: {error}"))
        })
    }

    fn compile(&self, variant: &Variant) -> Result<Handle, String> {
        let dispatcher = &self.context.dispatcher;
        let edited = self.edit.as_ref().and_then(|edit| edit(variant, dispatcher.bypasses_wgpu()));
        dispatcher.compile(variant, &edited.unwrap_or_else(|| variant.source()))
    }
}
