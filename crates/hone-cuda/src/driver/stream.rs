//! A queue of copies and launches, and what goes into it.

use std::ffi::{CString, c_int};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hone_gpu::{Address, Result};

use super::api::{Api, Handle, LaunchAttribute, LaunchConfig};
use super::context::Context;
use super::memory::PinnedBuffer;
use super::owned::Owned;
use crate::launch::Launch;

pub struct Stream(Owned);
pub struct Event(Owned);
pub struct Module(Arc<Owned>);
/// Launches that can be run again as one.
pub struct CudaGraph(Owned);

#[derive(Clone)]
pub struct Function {
    module: Arc<Owned>,
    handle: Handle,
    shared_bytes: usize,
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        const INDEPENDENT: u32 = 1;
        // SAFETY: only writes through the reference.
        let create = |api: &Api, out: &mut Handle| unsafe { (api.create_stream)(out, INDEPENDENT) };
        Owned::new(context, "create a stream", context.api.destroy_stream, create).map(Self)
    }

    /// The driver has taken the bytes when this returns, unless they are pinned or registered.
    pub fn upload(&self, to: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: pageable memory is read before the call returns. Pinned memory is not freed before
        // the GPU is idle. Registered memory never changes, and outlives the copies from it.
        self.0.call("upload", |api, stream| unsafe {
            (api.upload)(to, bytes.as_ptr(), bytes.len(), stream)
        })
    }

    pub fn download(&self, bytes: &mut [u8], from: Address) -> Result<()> {
        // SAFETY: the copy has ended before `bytes` is given back.
        self.0.call("download", |api, stream| unsafe {
            (api.download)(bytes.as_mut_ptr(), from, bytes.len(), stream)
        })?;
        self.wait()
    }

    pub fn upload_async(&self, to: Address, from: &mut PinnedBuffer, len: usize) -> Result<()> {
        self.upload(to, &from.bytes()[..len])
    }

    pub fn download_async(
        &self,
        to: &mut PinnedBuffer,
        at: Range<usize>,
        from: Address,
    ) -> Result<()> {
        let bytes = &mut to.bytes()[at];
        // SAFETY: pinned memory is not freed before the GPU is idle.
        self.0.call("download", |api, stream| unsafe {
            (api.download)(bytes.as_mut_ptr(), from, bytes.len(), stream)
        })
    }

    pub fn copy(&self, to: Address, from: Address, len: usize) -> Result<()> {
        // SAFETY: touches only the GPU's memory.
        self.0.call("copy", |api, stream| unsafe { (api.copy)(to, from, len, stream) })
    }

    pub fn clear(&self, at: Address, len: usize) -> Result<()> {
        // SAFETY: touches only the GPU's memory.
        self.0.call("clear memory", |api, stream| unsafe { (api.fill)(at, 0, len, stream) })
    }

    /// With `overlaps`, the kernel may start while the one before it runs.
    pub fn launch(&self, function: &Function, launch: &Launch, overlaps: bool) -> Result<()> {
        const MAY_OVERLAP: u64 = 6;
        const ARGUMENTS: usize = 1;
        const ARGUMENT_BYTES: usize = 2;
        let attribute = LaunchAttribute { id: MAY_OVERLAP, value: [1, 0, 0, 0, 0, 0, 0, 0] };
        let config = LaunchConfig {
            grid: launch.grid.map(|size| size as u32),
            block: [launch.threads as u32, 1, 1],
            shared_bytes: launch.shared_bytes as u32,
            stream: self.0.handle,
            attributes: &attribute,
            attribute_count: overlaps.into(),
        };
        let (bytes, len) = (launch.arguments.as_ptr(), size_of_val(&launch.arguments[..]));
        let extra = [ARGUMENTS, bytes as usize, ARGUMENT_BYTES, &raw const len as usize, 0];
        // SAFETY: the driver copies the arguments during the call, and checks their length.
        self.0.call(launch.entry, |api, _| unsafe {
            (api.launch)(&config, function.handle, std::ptr::null(), extra.as_ptr())
        })
    }

    /// Captures what `work` puts into this stream, without running it.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
        const RELAXED: c_int = 2;
        const ACTION: &str = "record launches";
        let context = &self.0.context;
        // SAFETY: the stream is live.
        self.0.call(ACTION, |api, stream| unsafe { (api.begin_capture)(stream, RELAXED) })?;
        let outcome = work();
        // SAFETY: only writes through the reference.
        let end = |api: &Api, out: &mut Handle| unsafe { (api.end_capture)(self.0.handle, out) };
        let graph = Owned::new(context, ACTION, context.api.destroy_graph, end);
        let graph = outcome.and(graph)?;
        // SAFETY: the graph is live.
        let build =
            |api: &Api, out: &mut Handle| unsafe { (api.instantiate)(out, graph.handle, 0) };
        Owned::new(context, ACTION, context.api.destroy_graph_exec, build).map(CudaGraph)
    }

    pub fn replay(&self, graph: &CudaGraph) -> Result<()> {
        // SAFETY: both handles are live, and the driver defers destroying a running graph.
        self.0.call("run a step", |api, stream| unsafe { (api.replay)(graph.0.handle, stream) })
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        self.0.call("mark", |api, stream| unsafe { (api.record_event)(event.0.handle, stream) })
    }

    /// Later work starts only after what was queued before the event was last recorded.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        self.0.call("wait", |api, stream| unsafe { (api.follow_event)(stream, event.0.handle, 0) })
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        self.0.call("finish its work", |api, stream| unsafe { (api.wait_for_stream)(stream) })
    }

    /// How long the GPU takes for what `work` puts into this stream.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let (start, end) = (Event::new(&self.0.context)?, Event::new(&self.0.context)?);
        self.record(&start)?;
        work()?;
        self.record(&end)?;
        end.wait()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are live and have happened.
        end.0.call("time", |api, end| unsafe {
            (api.elapsed)(&mut milliseconds, start.0.handle, end)
        })?;
        Ok(Duration::from_secs_f32(milliseconds / 1e3))
    }
}

impl Event {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: only writes through the reference.
        let create = |api: &Api, out: &mut Handle| unsafe { (api.create_event)(out, 0) };
        Owned::new(context, "create an event", context.api.destroy_event, create).map(Self)
    }

    /// Also if it was never recorded.
    pub fn has_happened(&self) -> Result<bool> {
        const NOT_READY: c_int = 600;
        let mut status = 0;
        self.0.call("look for a copy's end", |api, event| {
            // SAFETY: the event is live.
            status = unsafe { (api.query_event)(event) };
            if status == NOT_READY { 0 } else { status }
        })?;
        Ok(status == 0)
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        self.0.call("finish a step", |api, event| unsafe { (api.wait_for_event)(event) })
    }
}

impl Module {
    pub fn load(context: &Arc<Context>, cubin: &[u8]) -> Result<Self> {
        // SAFETY: the compiler hands over only whole cubins, which state their own length.
        let load = |api: &Api, out: &mut Handle| unsafe { (api.load_module)(out, cubin.as_ptr()) };
        Ok(Self(Arc::new(Owned::new(context, "load a kernel", context.api.unload_module, load)?)))
    }

    pub fn function(&self, name: &str) -> Result<Function> {
        let name = CString::new(name).expect("kernel names are plain");
        let mut handle = Handle::default();
        // SAFETY: the module is live and the name ends in a zero.
        self.0.call("find a kernel", |api, module| unsafe {
            (api.function)(&mut handle, module, name.as_ptr())
        })?;
        Ok(Function { module: self.0.clone(), handle, shared_bytes: 0 })
    }
}

impl Function {
    /// The limit only grows, since launches of one kernel may ask for different amounts.
    pub fn allow_shared_bytes(&mut self, bytes: usize) -> Result<()> {
        const DYNAMIC_SHARED_BYTES: c_int = 8;
        if bytes <= self.shared_bytes {
            return Ok(());
        }
        // SAFETY: the function lives as long as its module.
        self.module.call("reserve shared memory", |api, _| unsafe {
            (api.set_function_attribute)(self.handle, DYNAMIC_SHARED_BYTES, bytes as c_int)
        })?;
        self.shared_bytes = bytes;
        Ok(())
    }
}
