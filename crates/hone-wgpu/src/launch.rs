//! One dispatch, as a plan describes it without a device.

use crate::shaders::Variant;

/// The least that Vulkan guarantees.
pub const PARAMETER_BYTES: usize = 128;
/// In place of an address.
pub const NONE: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub struct Launch {
    pub variant: Variant,
    pub binding: Binding,
    pub grid: [usize; 3],
    /// The kernel's `Parameters` after `first`.
    pub parameters: Vec<u32>,
    /// Roughly, to bound how long a submission runs.
    pub operations: f64,
    /// Whether it may run beside the launch before it, and beside all that that one may.
    pub overlaps: bool,
}

/// What a kernel sees besides the tables and the scratch buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Nothing,
    Weights { shard: usize },
    Pool { pool: PoolKind, layer: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    Pages,
    Windows,
    States,
}

impl Variant {
    pub(crate) fn launch(self, grid: [usize; 3], parameters: Vec<u32>) -> Launch {
        let (binding, operations, overlaps) = (Binding::Nothing, 0.0, false);
        Launch { variant: self, binding, grid, parameters, operations, overlaps }
    }
}

impl Launch {
    pub fn binding(self, binding: Binding) -> Self {
        Self { binding, ..self }
    }

    pub fn overlapping(self, overlaps: bool) -> Self {
        Self { overlaps, ..self }
    }

    pub fn costing(self, operations: usize) -> Self {
        Self { operations: operations as f64, ..self }
    }
}

/// What a kernel can take as a word.
pub trait Word {
    fn word(self) -> u32;
}

impl Word for u32 {
    fn word(self) -> u32 {
        self
    }
}

impl Word for usize {
    fn word(self) -> u32 {
        self as u32
    }
}

impl Word for bool {
    fn word(self) -> u32 {
        self.into()
    }
}

impl Word for f32 {
    fn word(self) -> u32 {
        self.to_bits()
    }
}

impl<T: Word> Word for Option<T> {
    fn word(self) -> u32 {
        self.map_or(NONE, Word::word)
    }
}

macro_rules! words {
    ($($word:expr),* $(,)?) => { vec![$($crate::launch::Word::word($word)),*] };
}
pub(crate) use words;
