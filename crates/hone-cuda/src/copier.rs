//! Copies snapshots and pages between the GPU and the host's ordinary memory.
//!
//! The driver would copy them on one thread, which is several times slower than the bus.

use std::sync::{Arc, Mutex};

use hone_gpu::{Address, Result};
use hone_graph::parallel::cores;
use rayon::prelude::*;

use crate::driver::{Context, Event, PinnedBuffer, Stream};

const LEAST_PIECE_BYTES: usize = 256 << 10;
const PIECE_BYTES: usize = 1 << 20;
const MOST_WORKERS: usize = 8;

pub struct Copier {
    /// One for all. A GPU has few queues, and a stream that shares the steps' waits for them.
    stream: Stream,
    workers: Mutex<Vec<Worker>>,
    /// The number of those.
    count: usize,
}

struct Worker {
    piece: PinnedBuffer,
    copied: Event,
}

impl Copier {
    /// With enough threads for copies of this size.
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let worker = |_| {
            Ok(Worker {
                piece: PinnedBuffer::new(context, PIECE_BYTES)?,
                copied: Event::new(context)?,
            })
        };
        let count = (bytes / LEAST_PIECE_BYTES).clamp(1, MOST_WORKERS.min(cores()));
        Ok(Self {
            stream: Stream::new(context)?,
            workers: Mutex::new((0..count).map(worker).collect::<Result<_>>()?),
            count,
        })
    }

    /// Nothing that is queued may write there.
    pub fn download(&self, bytes: &mut [u8], from: Address) -> Result<()> {
        let len = self.piece_bytes(bytes.len());
        self.copy(
            bytes.chunks_mut(len),
            (from, len),
            |stream, Worker { piece, copied }, bytes, from| {
                stream.download_async(piece, 0..bytes.len(), from)?;
                stream.record(copied)?;
                copied.wait()?;
                bytes.copy_from_slice(&piece.bytes()[..bytes.len()]);
                Ok(())
            },
        )
    }

    /// Nothing that is queued may touch the target.
    pub fn upload(&self, to: Address, bytes: &[u8]) -> Result<()> {
        let len = self.piece_bytes(bytes.len());
        self.copy(bytes.chunks(len), (to, len), |stream, Worker { piece, copied }, bytes, to| {
            piece.bytes()[..bytes.len()].copy_from_slice(bytes);
            stream.upload_async(to, piece, bytes.len())?;
            stream.record(copied)?;
            copied.wait()
        })
    }

    fn piece_bytes(&self, all: usize) -> usize {
        all.div_ceil(self.count).next_multiple_of(4096).clamp(LEAST_PIECE_BYTES, PIECE_BYTES)
    }

    /// Each takes a run of pieces, so that few of them wait for the same page of fresh memory.
    fn copy<T: Send>(
        &self,
        pieces: impl ExactSizeIterator<Item = T>,
        (start, len): (Address, usize),
        copy: impl Fn(&Stream, &mut Worker, T, Address) -> Result<()> + Sync,
    ) -> Result<()> {
        let (stream, each) = (&self.stream, pieces.len().div_ceil(self.count));
        let mut workers = self.workers.lock().expect("copying cannot panic");
        let mut pieces = pieces.zip((start..).step_by(len));
        let with_run = |worker| (worker, Vec::from_iter(pieces.by_ref().take(each)));
        let jobs = Vec::from_iter(workers.iter_mut().map(with_run));
        jobs.into_par_iter().try_for_each(|(worker, run)| {
            run.into_iter().try_for_each(|(it, at)| copy(stream, worker, it, at))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::Buffer;
    use crate::gpu::Gpu;

    #[test]
    #[ignore = "needs an NVIDIA card"]
    fn every_byte_arrives_in_its_place() {
        let home = tempfile::tempdir().unwrap();
        let context = Gpu::open(home.path()).unwrap().context;
        let stream = Stream::new(&context).unwrap();
        let copier = Copier::new(&context, usize::MAX).unwrap();
        for len in [0, 4, PIECE_BYTES, 3 * PIECE_BYTES + 4, 19 * PIECE_BYTES - 4] {
            let (mut sent, mut found) = (vec![0; len], vec![0; len]);
            fastrand::Rng::with_seed(len as u64).fill(&mut sent);
            let buffer = Buffer::new(&context, "a test", len).unwrap();
            copier.upload(buffer.address, &sent).unwrap();
            stream.download(&mut found, buffer.address).unwrap();
            assert!(found == sent, "uploading {len} bytes");
            found.fill(0);
            copier.download(&mut found, buffer.address).unwrap();
            assert!(found == sent, "downloading {len} bytes");
        }
    }
}
