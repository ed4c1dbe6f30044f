//! What a GPU back end provides: its kernels, and how it allocates, launches and copies.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hone_graph::{
    CacheFormat, Graph, PageId, PendingSnapshot, SharedPart, Slot, Snapshot, Step, StepOutput,
};
use hone_tune::Limits;

use crate::Result;
use crate::model::Model;
use crate::pending_drafts::PendingDrafts;
use crate::scratch::Address;
use crate::shape::Shape;
use crate::stage::{Settings, Stage};

/// A feature or a kernel that a GPU does without, which makes it slower.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GivenUp {
    /// Such as `cooperative matrices` or `a variant of the kernel gemm`.
    pub what: String,
    /// A clause of one line, such as `a step of 70 rows gave wrong logits`.
    pub why: String,
}

impl GivenUp {
    /// A compiler's complaint can fill pages, of which this keeps the first line.
    pub fn new(what: impl ToString, why: &str) -> Self {
        Self { what: what.to_string(), why: why.lines().next().unwrap_or_default().into() }
    }
}

impl fmt::Display for GivenUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it runs without {}, since {}", self.what, self.why)
    }
}

/// A model on a GPU. Calls take effect in order, and their arguments have been checked.
pub trait Backend: Send + Sized {
    /// The open GPU that a model is loaded on.
    type Gpu;
    /// Its part of a [`Shape`].
    type Geometry: Copy + Send;
    /// Where a submitted step's results arrive.
    type PendingStep: Send;

    fn load(gpu: Self::Gpu, graph: Graph, format: CacheFormat) -> Result<Self>;
    fn model(&self) -> &Model;
    /// Compiles in parallel what steps would otherwise compile when they first need it.
    fn precompile(&mut self) -> Result<()>;
    /// What has failed so far, which after [`Self::precompile`] is usually all.
    fn given_up(&self) -> Vec<GivenUp>;

    /// Finds memory for everything that the step names, and sends its tables. Nothing runs.
    fn begin(&mut self, step: &Step, drafts: &PendingDrafts) -> Result<Shape<Self::Geometry>>;
    /// Launches some ops of the step that was begun last.
    fn launch(&mut self, shape: Shape<Self::Geometry>, ops: Range<usize>) -> Result<()>;
    /// As [`crate::Tables::replace_masks`], for the ops that are launched after this.
    fn replace_masks(&mut self, masks: &[Option<Arc<[u32]>>]) -> Result<()>;
    /// Launches its last ops, and starts to copy its results to the host.
    fn finish(
        &mut self,
        step: &Step,
        shape: Shape<Self::Geometry>,
        ops: Range<usize>,
    ) -> Result<Self::PendingStep>;
    fn wait(
        &mut self,
        step: &Step,
        pending: Self::PendingStep,
    ) -> Result<StepOutput<PendingSnapshot>>;
    /// As [`hone_graph::Part::keep`], for the step that was begun last.
    fn cache_weights(
        &mut self,
        _shape: Shape<Self::Geometry>,
        _most_ops: usize,
        _streams: bool,
    ) -> Result<usize> {
        Ok(0)
    }
    /// As [`hone_graph::Part::leave_misses_to`].
    fn leave_misses_to(&mut self, _host: SharedPart) {}

    /// As [`hone_graph::Device::precise_rows`].
    fn precise_rows(&self) -> usize {
        usize::MAX
    }
    /// As [`hone_graph::Device::is_short_of_memory`].
    fn is_short_of_memory(&mut self) -> bool;
    /// As [`hone_graph::Device::drop_cached_weights`].
    fn drop_cached_weights(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn read(&mut self, from: Address, floats: usize) -> Result<Vec<f32>>;
    fn write(&mut self, to: Address, floats: &[f32]) -> Result<()>;
    fn restore(&mut self, slot: Slot, len: usize, snapshot: &Snapshot) -> Result<()>;
    fn release_slot(&mut self, slot: Slot);

    /// Where each word of the portable layout lies in a page on the GPU.
    fn page_words(&self) -> impl Iterator<Item = usize>;
    /// A page as it lies on the GPU.
    fn read_page(&mut self, page: PageId, to: &mut [u8]) -> Result<()>;
    fn write_page(&mut self, page: PageId, bytes: &[u8]) -> Result<()>;
    /// Gives each of the other pages the contents of the first.
    fn copy_page(&mut self, from: PageId, to: Range<PageId>) -> Result<()>;
    fn release_pages(&mut self, pages: &[PageId]);
}

/// Running single stages of the step that was begun last, for the tuner and for profiles.
pub trait Benchmark: Backend {
    type Launch;
    /// How far a setting's results may be from the default's, relative to their length.
    const TOLERANCE: f64;
    /// Whether ops overwrite each other's temporaries, so that a stage finds its inputs only right
    /// after the stages before it. Otherwise one whole step leaves inputs for all.
    const REUSES_TEMPORARIES: bool;

    /// As [`hone_tune::Tunable::identity`].
    fn identity(&self) -> String;
    fn measure_limits(&mut self) -> Limits;
    /// The GPU's memory, and the deepest context that it has time to be tuned at.
    fn capacity(&self) -> (usize, usize);
    /// Forgets the plans that were made under them.
    fn settings_mut(&mut self) -> &mut Settings;

    fn shape(&self, step: &Step) -> Shape<Self::Geometry>;
    fn plan(&self, shape: Shape<Self::Geometry>, ops: Range<usize>) -> Vec<Stage<Self::Launch>>;
    fn compile(&mut self, stages: &[Stage<Self::Launch>]) -> Result<()>;
    fn run(&mut self, stages: &[Stage<Self::Launch>]) -> Result<()>;
    /// The time of one pass, after another to warm up. `passes` are enough to measure it.
    fn time(&mut self, stages: Vec<Stage<Self::Launch>>, passes: usize) -> Result<Duration>;
}
