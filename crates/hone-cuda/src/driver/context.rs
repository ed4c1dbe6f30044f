//! The GPUs that the driver sees, and one in use with its budget of memory.

use std::ffi::{CStr, c_int};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hone_gpu::Result;
use hone_graph::{DeviceError, LEAST_FREE_BYTES};

use super::api::{Api, Handle};

/// Left to the driver, which needs room of its own for kernels and graphs.
const HEADROOM: usize = LEAST_FREE_BYTES;

/// What the planner needs to know about a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Chip {
    /// The compute capability, such as 86.
    pub architecture: u32,
    pub multiprocessors: usize,
    pub shared_bytes_per_multiprocessor: usize,
}

#[derive(Clone, Debug)]
pub struct GpuInfo {
    ordinal: c_int,
    pub name: String,
    pub chip: Chip,
    pub memory: usize,
    /// Its memory is the host's.
    pub integrated: bool,
}

impl GpuInfo {
    /// Whether a kernel can start while the one before it runs.
    pub fn overlaps_kernels(&self) -> bool {
        self.chip.architecture >= 90
    }
}

impl Api {
    /// The newest CUDA that the driver runs, such as 12040.
    pub fn cuda_version(&self) -> u32 {
        let mut version = 0;
        // SAFETY: only writes through the reference.
        unsafe { (self.version)(&mut version) };
        version as u32
    }

    pub fn gpus(&self) -> Result<Vec<GpuInfo>> {
        const NO_DEVICE: c_int = 100;
        let mut count = 0;
        // SAFETY: takes no pointer.
        match unsafe { (self.init)(0) } {
            NO_DEVICE => return Ok(Vec::new()),
            status => self.check(status, "start")?,
        }
        // SAFETY: only writes through the reference.
        self.check(unsafe { (self.device_count)(&mut count) }, "count the cards")?;
        (0..count).map(|ordinal| self.properties(ordinal)).collect()
    }

    fn properties(&self, ordinal: c_int) -> Result<GpuInfo> {
        const PROCESSORS: c_int = 16;
        const INTEGRATED: c_int = 18;
        const MAJOR: c_int = 75;
        const MINOR: c_int = 76;
        const SHARED_BYTES: c_int = 81;
        let check = |status| self.check(status, "describe a card");
        let attribute = |id| {
            let mut value = 0;
            // SAFETY: only writes through the reference.
            check(unsafe { (self.device_attribute)(&mut value, id, ordinal) })
                .map(|()| value as usize)
        };
        let (mut name, mut memory) = ([0; 256], 0);
        // SAFETY: the driver writes at most 255 bytes of the name.
        unsafe {
            check((self.device_name)(name.as_mut_ptr(), 255, ordinal))?;
            check((self.device_memory)(&mut memory, ordinal))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
        let chip = Chip {
            architecture: (10 * attribute(MAJOR)? + attribute(MINOR)?) as u32,
            multiprocessors: attribute(PROCESSORS)?,
            shared_bytes_per_multiprocessor: attribute(SHARED_BYTES)?,
        };
        Ok(GpuInfo { ordinal, name, chip, memory, integrated: attribute(INTEGRATED)? != 0 })
    }
}

/// A GPU in use. Everything that lives on it holds on to this.
pub struct Context {
    pub api: &'static Api,
    handle: Handle,
    pub properties: GpuInfo,
    /// The most that its buffers may take together.
    pub cap: usize,
    /// What they leave of that.
    pub(super) allowance: AtomicUsize,
    /// What the GPU had free before there were any.
    free_at_first: usize,
}

impl Context {
    pub fn open(api: &'static Api, properties: GpuInfo, cap: usize) -> Result<Arc<Self>> {
        let mut handle = Handle::default();
        // SAFETY: only writes through the reference.
        let status = unsafe { (api.retain_context)(&mut handle, properties.ordinal) };
        api.check(status, "open the card")?;
        let cap = cap.min(properties.memory);
        let mut it = Self { api, handle, properties, cap, allowance: cap.into(), free_at_first: 0 };
        it.free_at_first = it.driver_free_memory()?;
        Ok(Arc::new(it))
    }

    /// Makes a driver call on this GPU, from any thread.
    pub(super) fn call(&self, action: &str, call: impl FnOnce(&Api) -> c_int) -> Result<()> {
        // SAFETY: the context is retained until `self` is dropped.
        self.api.check(unsafe { (self.api.set_context)(self.handle) }, action)?;
        self.api.check(call(self.api), action)
    }

    /// Such as `CUDA 12.4`.
    pub fn cuda_name(&self) -> String {
        let version = self.api.cuda_version();
        format!("CUDA {}.{}", version / 1000, version % 1000 / 10)
    }

    /// An integrated GPU's driver counts the system's file cache as taken, though an allocation
    /// gets it. So there all counts as free, and the loader keeps to what the system has.
    pub fn driver_free_memory(&self) -> Result<usize> {
        if self.properties.integrated {
            return Ok(self.properties.memory);
        }
        let (mut free, mut total) = (0, 0);
        // SAFETY: only writes through the references.
        self.call("measure memory", |api| unsafe { (api.memory_info)(&mut free, &mut total) })?;
        Ok(free)
    }

    /// Whether the cap does, which asks the driver nothing.
    pub fn allows(&self, bytes: usize) -> bool {
        bytes <= self.allowance.load(Relaxed)
    }

    /// The bytes that can still be allocated.
    pub fn free_memory(&self) -> Result<usize> {
        Ok(self.driver_free_memory()?.saturating_sub(HEADROOM).min(self.allowance.load(Relaxed)))
    }

    /// What the GPU has lost since it was opened, to the driver or to other programs. A margin
    /// that is claimed just now lowers the figure.
    pub fn unclaimed_growth(&self) -> Result<usize> {
        let claimed = self.cap - self.allowance.load(Relaxed);
        Ok(self.free_at_first.saturating_sub(self.driver_free_memory()? + claimed))
    }

    /// The driver keeps, for every thread that the GPU can hold, the largest stack that any kernel
    /// has needed. It grows again for one that needs more than this.
    pub fn shrink_stacks(&self) -> Result<()> {
        const STACK_SIZE: i32 = 0;
        const USUAL_BYTES: usize = 1024;
        // SAFETY: takes only numbers, and waits for running kernels.
        self.call("free memory", |api| unsafe { (api.set_limit)(STACK_SIZE, USUAL_BYTES) })
    }

    pub fn ensure_free(&self, what: &'static str, needed: usize) -> Result<()> {
        let free = self.free_memory()?;
        if needed > free { Err(DeviceError::OutOfMemory { what, needed, free }) } else { Ok(()) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: balances the call in `open`.
        unsafe { (self.api.release_context)(self.properties.ordinal) };
    }
}
