//! The driver's functions that hone calls, looked up when a GPU is first asked for.
//!
//! `cudarc` 0.19 would replace only this table, at the price of compiling 17,000 lines of bindings.
//! It panics on a missing library or function, where hone must go on without CUDA, and its safe
//! layer has neither programmatic dependent launch nor pinning of existing memory.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use hone_gpu::Address;
use hone_graph::DeviceError;
use libloading::Library;

/// Any of the driver's opaque objects.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Handle(usize);

#[repr(C)]
pub struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

#[repr(C)]
pub struct LaunchAttribute {
    pub id: u64,
    pub value: [u64; 8],
}

/// Declares a table of C functions that return a status, and `load` to fill it.
macro_rules! functions {
    ($table:ident { $($field:ident = $symbol:literal ($($argument:ty),*);)* }) => {
        pub struct $table {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> std::ffi::c_int,)*
            _library: libloading::Library,
        }

        impl $table {
            fn load(library: libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of NVIDIA's headers, and the table keeps the
                // library loaded.
                unsafe {
                    Ok(Self { $($field: *library.get($symbol.as_bytes())?,)* _library: library })
                }
            }
        }
    };
}
pub(crate) use functions;

functions!(Api {
    init = "cuInit"(c_uint);
    version = "cuDriverGetVersion"(&mut c_int);
    error_string = "cuGetErrorString"(c_int, &mut *const c_char);
    device_count = "cuDeviceGetCount"(&mut c_int);
    device_name = "cuDeviceGetName"(*mut u8, c_int, c_int);
    device_attribute = "cuDeviceGetAttribute"(&mut c_int, c_int, c_int);
    device_memory = "cuDeviceTotalMem_v2"(&mut usize, c_int);
    retain_context = "cuDevicePrimaryCtxRetain"(&mut Handle, c_int);
    release_context = "cuDevicePrimaryCtxRelease_v2"(c_int);
    set_context = "cuCtxSetCurrent"(Handle);
    set_limit = "cuCtxSetLimit"(c_int, usize);
    memory_info = "cuMemGetInfo_v2"(&mut usize, &mut usize);
    allocate = "cuMemAlloc_v2"(&mut Address, usize);
    free = "cuMemFree_v2"(Address);
    allocate_pinned = "cuMemAllocHost_v2"(&mut usize, usize);
    free_pinned = "cuMemFreeHost"(usize);
    register = "cuMemHostRegister_v2"(usize, usize, c_uint);
    registered_address = "cuMemHostGetDevicePointer_v2"(&mut usize, usize, c_uint);
    unregister = "cuMemHostUnregister"(usize);
    upload = "cuMemcpyHtoDAsync_v2"(Address, *const u8, usize, Handle);
    download = "cuMemcpyDtoHAsync_v2"(*mut u8, Address, usize, Handle);
    copy = "cuMemcpyDtoDAsync_v2"(Address, Address, usize, Handle);
    fill = "cuMemsetD8Async"(Address, u8, usize, Handle);
    create_stream = "cuStreamCreate"(&mut Handle, c_uint);
    destroy_stream = "cuStreamDestroy_v2"(Handle);
    wait_for_stream = "cuStreamSynchronize"(Handle);
    follow_event = "cuStreamWaitEvent"(Handle, Handle, c_uint);
    create_event = "cuEventCreate"(&mut Handle, c_uint);
    destroy_event = "cuEventDestroy_v2"(Handle);
    record_event = "cuEventRecord"(Handle, Handle);
    query_event = "cuEventQuery"(Handle);
    wait_for_event = "cuEventSynchronize"(Handle);
    elapsed = "cuEventElapsedTime"(&mut f32, Handle, Handle);
    load_module = "cuModuleLoadData"(&mut Handle, *const u8);
    unload_module = "cuModuleUnload"(Handle);
    function = "cuModuleGetFunction"(&mut Handle, Handle, *const c_char);
    set_function_attribute = "cuFuncSetAttribute"(Handle, c_int, c_int);
    launch = "cuLaunchKernelEx"(&LaunchConfig, Handle, *const c_void, *const usize);
    begin_capture = "cuStreamBeginCapture_v2"(Handle, c_int);
    end_capture = "cuStreamEndCapture"(Handle, &mut Handle);
    instantiate = "cuGraphInstantiateWithFlags"(&mut Handle, Handle, u64);
    destroy_graph = "cuGraphDestroy"(Handle);
    destroy_graph_exec = "cuGraphExecDestroy"(Handle);
    replay = "cuGraphLaunch"(Handle, Handle);
});

#[derive(Clone, Copy, Debug)]
pub enum Missing {
    Library,
    Function,
}

impl Api {
    /// A failure is not remembered, so a driver that is installed later is found.
    pub fn get() -> Result<&'static Self, Missing> {
        static API: OnceLock<Api> = OnceLock::new();
        if let Some(api) = API.get() {
            return Ok(api);
        }
        let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        // SAFETY: loading the system's own driver runs only its initialisers.
        let library = unsafe { Library::new(name) }.map_err(|_| Missing::Library)?;
        let api = Self::load(library).map_err(|_| Missing::Function)?;
        Ok(API.get_or_init(|| api))
    }

    pub fn check(&self, status: c_int, action: &str) -> Result<(), DeviceError> {
        if status == 0 {
            return Ok(());
        }
        let mut text = c"unknown error".as_ptr();
        // SAFETY: the driver points `text` at a static string, or at null for an unknown status.
        let text = unsafe {
            (self.error_string)(status, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        let text = text.to_string_lossy();
        Err(DeviceError::Failed(format!("the NVIDIA driver failed to {action}: {text} ({status})")))
    }
}
