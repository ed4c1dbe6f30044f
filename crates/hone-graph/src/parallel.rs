//! Spreading slow, independent work over threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Starts on the items in order, on up to `threads` threads, and keeps that order.
pub fn map<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
    let worker = || Vec::from_iter(std::iter::from_fn(take).map(|at| (at, work(&items[at]))));
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads.min(items.len())).map(|_| scope.spawn(worker)));
        workers.into_iter().flat_map(|it| it.join().expect("no worker panics")).collect()
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
