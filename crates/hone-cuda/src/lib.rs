//! Runs a graph on an NVIDIA card, with kernels that are compiled on the spot.
//! Knows no model family and no request.
//!
//! A step becomes `tables` that the kernels read and a `Shape`. The `plan` for a shape is a list
//! of launches, which for a few rows is recorded once as a CUDA graph.

mod card;
mod compiler;
mod device;
mod driver;
mod flight;
mod launch;
mod lending;
mod library;
pub mod needs;
mod nvrtc;
mod pages;
mod plan;
mod porters;
mod scratch;
mod streamer;
mod support;
mod tables;
mod tuning;
mod weights;
mod windows;

pub use card::{Card, CardFacts, Unavailable};
pub use compiler::Compiler;
pub use device::Cuda;
pub use launch::Variant;
pub use plan::{Candidates, random_step, variants};
pub use support::lacking_kernel;

/// Runs `work` on every item, on up to `threads` threads, and keeps the order.
fn side_by_side<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    use std::sync::atomic::{AtomicUsize, Ordering};

    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
    let worker = || std::iter::from_fn(take).map(|at| (at, work(&items[at]))).collect::<Vec<_>>();
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads.min(items.len())).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("no worker panics")).collect()
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
