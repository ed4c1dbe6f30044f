//! How far a download has come.

use serde::Serialize;

/// In bytes, over all of a model's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
    /// What earlier runs had fetched.
    pub resumed: u64,
    /// A file that is already on this machine is being read, and nothing is fetched.
    pub checking: bool,
    /// The hub has asked for a wait, of which this much is left.
    pub waiting_seconds: Option<u64>,
}

impl Progress {
    /// As a part of one download with the finished `earlier` one.
    pub(crate) fn after(self, earlier: Self) -> Self {
        let (done, total) = (earlier.total + self.done, earlier.total + self.total);
        Self { done, total, resumed: earlier.resumed + self.resumed, ..self }
    }
}
