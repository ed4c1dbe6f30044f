//! The connections that fetch a file's pieces side by side. They touch no file, so one that is
//! stuck on a silent server can be left behind.

use std::io::Read;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::StoreError;
use crate::hub::Client;

const CONNECTIONS: usize = 4;
const BUFFER_BYTES: usize = 1 << 18;
const QUEUED_BUFFERS: usize = 64;

pub enum TransferEvent {
    /// With their offset in the file.
    Bytes(u64, Vec<u8>),
    RangeIgnored,
    Failed(StoreError),
}

struct Connection {
    client: Client,
    url: String,
    size: u64,
    arrivals: SyncSender<TransferEvent>,
}

/// The connections end soon after the receiver is dropped.
pub fn start(
    client: &Client,
    url: String,
    size: u64,
    pieces: Vec<Range<u64>>,
) -> Receiver<TransferEvent> {
    let (arrivals, receiver) = mpsc::sync_channel(QUEUED_BUFFERS);
    let count = pieces.len().min(CONNECTIONS);
    let connection = Connection { client: client.clone(), url, size, arrivals };
    let shared = Arc::new((connection, Mutex::new(pieces.into_iter())));
    for shared in std::iter::repeat_n(shared, count) {
        thread::spawn(move || {
            let (connection, pieces) = &*shared;
            let mut pieces = std::iter::from_fn(|| pieces.lock().ok()?.next());
            pieces.try_for_each(|piece| connection.fetch(piece))
        });
    }
    receiver
}

impl Connection {
    /// `None` once there is no use in going on.
    fn fetch(&self, mut piece: Range<u64>) -> Option<()> {
        let mut failures = 0;
        loop {
            let start = piece.start;
            let error = match self.request(&mut piece) {
                Ok(goes_on) => return goes_on.then_some(()),
                Err(error) => error,
            };
            failures = if piece.start > start { 0 } else { failures + 1 };
            if let Err(error) = self.client.wait_to_retry(error, failures) {
                let _ = self.arrivals.send(TransferEvent::Failed(error));
                return None;
            }
            // Sending nothing tells whether anyone still listens.
            self.arrivals.send(TransferEvent::Bytes(piece.start, Vec::new())).ok()?;
        }
    }

    fn request(&self, piece: &mut Range<u64>) -> Result<bool, StoreError> {
        let range = (*piece != (0..self.size)).then(|| piece.clone());
        let response = self.client.get(&self.url, range.clone())?;
        if range.is_some() && response.status() != 206 {
            let _ = self.arrivals.send(TransferEvent::RangeIgnored);
            return Ok(false);
        }
        let mut body = response.into_body().into_reader().take(piece.end - piece.start);
        let mut buffer = vec![0; BUFFER_BYTES];
        while !piece.is_empty() {
            let len = body.read(&mut buffer).map_err(|it| StoreError::network(&self.url, it))?;
            if len == 0 {
                return Err(StoreError::network(&self.url, "the file ended early"));
            }
            if self
                .arrivals
                .send(TransferEvent::Bytes(piece.start, buffer[..len].to_vec()))
                .is_err()
            {
                return Ok(false);
            }
            piece.start += len as u64;
        }
        Ok(true)
    }
}
