//! Runs a graph on a GPU through Vulkan or Metal, with kernels in WGSL.
//! Knows no model family and no request.
//!
//! A step becomes `tables` that the kernels read and a `Shape`. The `plan` for a shape is a list
//! of launches, which is compiled once and recorded afresh for each step.

mod adapter;
mod check;
mod chip;
mod context;
mod device;
mod dispatcher;
mod flight;
mod format;
mod launch;
mod library;
mod model;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod old_glibc;
mod page;
mod plan;
mod pool;
mod recorder;
mod scratch;
mod sequences;
mod shape;
mod source;
mod state;
mod tables;
mod timing;
mod tuning;
mod weights;

pub use adapter::{Adapter, AdapterFacts, AdapterKind, INTERFACE, Unavailable};
pub use check::sample_model;
pub use chip::{Chip, Fragments};
pub use device::Gpu;
pub use model::{fixed_bytes, variants};
pub use plan::candidates;
pub use source::Variant;

type Result<T, E = hone_graph::DeviceError> = std::result::Result<T, E>;

/// Runs `work` on every item, on all cores.
fn side_by_side<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    use std::sync::atomic::{AtomicUsize, Ordering};

    let next = AtomicUsize::new(0);
    let take = || items.get(next.fetch_add(1, Ordering::Relaxed));
    let worker = || std::iter::from_fn(take).try_for_each(&work);
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(items.len());
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })
}
