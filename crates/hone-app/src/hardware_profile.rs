//! This machine's profile. Measuring takes seconds, so no call waits for it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use hone_catalog::Hardware;

use crate::error::Result;
use crate::machine;

/// The browser that asks may have only just started, and would compete for the processor.
const SETTLING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Profile(Arc<Mutex<State>>);

#[derive(Default)]
enum State {
    /// The one on disk counts, which the commands share.
    #[default]
    Stored,
    Measuring,
    /// Measuring failed, or its result could not be written.
    Unstored(Box<Result<Hardware>>),
}

impl Profile {
    /// `None` while it is being measured.
    pub fn get(&self) -> Option<Result<Hardware>> {
        match &*self.lock() {
            State::Measuring => return None,
            State::Unstored(outcome) => return Some(*outcome.clone()),
            State::Stored => {}
        }
        let stored = machine::remembered();
        if stored.is_none() {
            self.measure();
        }
        stored.map(Ok)
    }

    pub fn measure(&self) {
        if matches!(std::mem::replace(&mut *self.lock(), State::Measuring), State::Measuring) {
            return;
        }
        let profile = self.clone();
        thread::spawn(move || {
            thread::sleep(SETTLING_TIME);
            let outcome = machine::measure();
            let is_stored = outcome.is_ok() && machine::remembered().is_some();
            *profile.lock() =
                if is_stored { State::Stored } else { State::Unstored(Box::new(outcome)) };
        });
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
