//! This machine's profile. Measuring takes seconds, so no call waits for it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use hone_devices::profile;
use hone_messages::Result;
use hone_placement::Hardware;
use parking_lot::Mutex;

/// The browser that asks may have only just started, and would compete for the CPU.
const SETTLING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct HardwareProfile(Arc<Mutex<State>>);

#[derive(Default)]
enum State {
    /// The one on disk counts, which the commands share.
    #[default]
    Stored,
    Measuring,
    /// Measuring failed, or its result could not be written.
    Unstored(Box<Result<Hardware>>),
}

impl HardwareProfile {
    /// `None` while it is being measured.
    pub fn get(&self) -> Option<Result<Hardware>> {
        match &*self.0.lock() {
            State::Measuring => return None,
            State::Unstored(outcome) => return Some(*outcome.clone()),
            State::Stored => {}
        }
        let stored = profile::cached();
        if stored.is_none() {
            self.measure();
        }
        stored.map(Ok)
    }

    pub fn measure(&self) {
        if matches!(std::mem::replace(&mut *self.0.lock(), State::Measuring), State::Measuring) {
            return;
        }
        let profile = self.clone();
        thread::spawn(move || {
            thread::sleep(SETTLING_TIME);
            let outcome = profile::measure();
            let is_stored = outcome.is_ok() && profile::cached().is_some();
            *profile.0.lock() =
                if is_stored { State::Stored } else { State::Unstored(Box::new(outcome)) };
        });
    }
}
