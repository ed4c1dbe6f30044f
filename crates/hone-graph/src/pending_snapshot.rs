//! Snapshots that follow their step's tokens, since copying one takes longer than a step of decode.

use std::cell::OnceCell;
use std::sync::mpsc::{self, Receiver, Sender};

use crate::{DeviceError, Snapshot, StepOutput};

/// A snapshot that may still be on its way from the device.
pub struct PendingSnapshot {
    coming: Receiver<Snapshot>,
    arrived: OnceCell<Option<Snapshot>>,
}

impl PendingSnapshot {
    /// It fails if the sender is dropped unused.
    pub fn channel() -> (Sender<Snapshot>, Self) {
        let (sender, coming) = mpsc::channel();
        (sender, Self { coming, arrived: OnceCell::new() })
    }

    pub fn wait(&self) -> Result<&Snapshot, DeviceError> {
        self.arrived.get_or_init(|| self.coming.recv().ok()).as_ref().ok_or_else(lost)
    }

    pub fn into_snapshot(self) -> Result<Snapshot, DeviceError> {
        self.arrived.into_inner().unwrap_or_else(|| self.coming.recv().ok()).ok_or_else(lost)
    }
}

fn lost() -> DeviceError {
    DeviceError::Failed("a snapshot could not be copied from the GPU".into())
}

impl From<Snapshot> for PendingSnapshot {
    fn from(snapshot: Snapshot) -> Self {
        Self { arrived: Some(snapshot).into(), ..Self::channel().1 }
    }
}

impl From<StepOutput> for StepOutput<PendingSnapshot> {
    fn from(StepOutput { rows, snapshots, values }: StepOutput) -> Self {
        Self { rows, snapshots: snapshots.into_iter().map(Into::into).collect(), values }
    }
}

impl StepOutput<PendingSnapshot> {
    pub fn wait(self) -> Result<StepOutput, DeviceError> {
        let snapshots = self.snapshots.into_iter().map(PendingSnapshot::into_snapshot);
        let snapshots = snapshots.collect::<Result<_, _>>()?;
        Ok(StepOutput { rows: self.rows, snapshots, values: self.values })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_that_never_comes_is_an_error_and_not_a_hang() {
        let [(sender, sent), (unused, lost)] = [(); 2].map(|()| PendingSnapshot::channel());
        std::thread::spawn(move || sender.send(Snapshot(vec![7.0])));
        drop(unused);
        assert_eq!(sent.wait().unwrap().0, [7.0]);
        assert_eq!(sent.into_snapshot().unwrap().0, [7.0]);
        assert!(lost.wait().is_err() && lost.into_snapshot().is_err());
    }
}
