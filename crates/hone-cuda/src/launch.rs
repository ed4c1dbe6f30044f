//! One kernel launch as plain data.

use std::fmt;

use hone_gpu::Fields;

/// What consumer GPUs allow a block, less room for the kernels' static arrays.
pub const MAX_SHARED_BYTES: usize = (99 << 10) - 1024;

/// A source file with a value for each of its settings.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Variant {
    pub(crate) file: &'static str,
    pub(crate) settings: Vec<(&'static str, String)>,
}

impl Variant {
    pub(crate) fn of(file: &'static str) -> Self {
        Self { file, settings: Vec::new() }
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.settings.push((name, value.to_string()));
        self
    }

    pub(crate) fn launch(&self, entry: &'static str, grid: [usize; 3], threads: usize) -> Launch {
        let variant = self.clone();
        Launch { variant, entry, grid, threads, shared_bytes: 0, arguments: Vec::new() }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.file)?;
        self.settings.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub variant: Variant,
    pub entry: &'static str,
    pub grid: [usize; 3],
    pub threads: usize,
    pub shared_bytes: usize,
    pub arguments: Vec<u32>,
}

impl Launch {
    pub fn shared(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }
}

impl Fields for Launch {
    fn words(&mut self) -> &mut Vec<u32> {
        &mut self.arguments
    }
}
