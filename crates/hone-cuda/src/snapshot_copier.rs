//! Carries snapshots between the card and the host's ordinary memory.
//!
//! An agent's turn takes several, and the engine waits for each. The driver would copy them on one
//! thread, which is several times slower than the bus.

use std::sync::Arc;
use std::thread;

use crate::cores;
use crate::driver::{Address, Context, Event, Pinned, Result, Stream};

const PIECE_BYTES: usize = 1 << 20;
const MOST_PORTERS: usize = 8;

pub struct Porters {
    /// One for all. A card has few queues, and a stream that shares the steps' waits for them.
    stream: Stream,
    porters: Vec<Porter>,
}

struct Porter {
    piece: Pinned,
    carried: Event,
}

impl Porters {
    /// Enough of them for loads of this size.
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let porter = |_| {
            Ok(Porter { piece: Pinned::new(context, PIECE_BYTES)?, carried: Event::new(context)? })
        };
        let count = (bytes / PIECE_BYTES).clamp(1, MOST_PORTERS.min(cores()));
        Ok(Self {
            stream: Stream::new(context)?,
            porters: (0..count).map(porter).collect::<Result<_>>()?,
        })
    }

    /// Nothing that is queued may write there.
    pub fn download(&mut self, bytes: &mut [u8], from: Address) -> Result<()> {
        self.carry(
            bytes.chunks_mut(PIECE_BYTES),
            from,
            |stream, Porter { piece, carried }, bytes, from| {
                stream.start_download(piece, 0..bytes.len(), from)?;
                stream.mark(carried)?;
                carried.wait()?;
                bytes.copy_from_slice(&piece.bytes()[..bytes.len()]);
                Ok(())
            },
        )
    }

    /// Nothing that is queued may touch the target.
    pub fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        self.carry(bytes.chunks(PIECE_BYTES), to, |stream, Porter { piece, carried }, bytes, to| {
            piece.bytes()[..bytes.len()].copy_from_slice(bytes);
            stream.start_upload(to, piece, bytes.len())?;
            stream.mark(carried)?;
            carried.wait()
        })
    }

    /// Each takes a run of pieces, so that few of them wait for the same page of fresh memory.
    fn carry<T: Send>(
        &mut self,
        pieces: impl ExactSizeIterator<Item = T>,
        start: Address,
        carry: impl Fn(&Stream, &mut Porter, T, Address) -> Result<()> + Sync,
    ) -> Result<()> {
        let (stream, each) = (&self.stream, pieces.len().div_ceil(self.porters.len()));
        let (mut pieces, carry) = (pieces.zip((start..).step_by(PIECE_BYTES)), &carry);
        thread::scope(|scope| {
            let workers = Vec::from_iter(self.porters.iter_mut().map(|porter| {
                let run = Vec::from_iter(pieces.by_ref().take(each));
                scope.spawn(move || {
                    run.into_iter().try_for_each(|(it, at)| carry(stream, porter, it, at))
                })
            }));
            workers.into_iter().try_for_each(|it| it.join().expect("copying cannot panic"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Card;
    use crate::driver::Buffer;

    #[test]
    #[ignore = "needs an NVIDIA card"]
    fn every_byte_arrives_in_its_place() {
        let home = tempfile::tempdir().unwrap();
        let context = Card::open(home.path()).unwrap().context;
        let stream = Stream::new(&context).unwrap();
        let mut porters = Porters::new(&context, usize::MAX).unwrap();
        for len in [0, 4, PIECE_BYTES, 3 * PIECE_BYTES + 4, 19 * PIECE_BYTES - 4] {
            let (mut sent, mut found) = (vec![0; len], vec![0; len]);
            fastrand::Rng::with_seed(len as u64).fill(&mut sent);
            let buffer = Buffer::new(&context, "a test", len).unwrap();
            porters.upload(buffer.address, &sent).unwrap();
            stream.download(&mut found, buffer.address).unwrap();
            assert!(found == sent, "uploading {len} bytes");
            found.fill(0);
            porters.download(&mut found, buffer.address).unwrap();
            assert!(found == sent, "downloading {len} bytes");
        }
    }
}
