//! Brings snapshots to the host beside the next steps, and keeps their memory for later ones.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use hone_graph::{PendingSnapshot, Snapshot};

use crate::copier::Copier;
use crate::driver::{Buffer, zeros_in_huge_pages};

/// An agent's turn seldom takes more in one step.
const MOST_SPARE: usize = 2;

#[derive(Default)]
pub struct SnapshotDownloads {
    /// Each gives its buffers back. Freeing one there could wait for a graph's capture.
    threads: Vec<JoinHandle<Vec<Buffer>>>,
    spare: Vec<Buffer>,
}

impl SnapshotDownloads {
    /// Nothing that is queued may write to the buffers.
    pub fn start(&mut self, buffers: Vec<Buffer>, copier: &Arc<Copier>) -> Vec<PendingSnapshot> {
        if buffers.is_empty() {
            return Vec::new();
        }
        let (senders, snapshots): (Vec<_>, _) =
            buffers.iter().map(|_| PendingSnapshot::channel()).unzip();
        let copier = copier.clone();
        self.threads.push(thread::spawn(move || {
            for (buffer, sender) in buffers.iter().zip(senders) {
                let mut floats = zeros_in_huge_pages(buffer.len / size_of::<f32>());
                if copier.download(bytemuck::cast_slice_mut(&mut floats), buffer.address).is_ok() {
                    // It may have been evicted by now.
                    let _ = sender.send(Snapshot(floats));
                }
            }
            buffers
        }));
        snapshots
    }

    pub fn take_spare(&mut self) -> Option<Buffer> {
        self.join(JoinHandle::is_finished);
        self.spare.pop()
    }

    pub fn take_surplus(&mut self) -> Vec<Buffer> {
        self.join(JoinHandle::is_finished);
        self.spare.split_off(self.spare.len().min(MOST_SPARE))
    }

    /// Waits for those that are in use.
    pub fn take_all(&mut self) -> Vec<Buffer> {
        self.join(|_| true);
        std::mem::take(&mut self.spare)
    }

    fn join(&mut self, is_due: impl Fn(&JoinHandle<Vec<Buffer>>) -> bool) {
        let due = self.threads.extract_if(.., |it| is_due(it));
        self.spare.extend(due.flat_map(|it| it.join().expect("copying cannot panic")));
    }
}
