//! Finding a damaged image before a request is accepted.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use crate::{Image, ImageError};

const MAX_REMEMBERED: usize = 4096;

/// The hashes of sound images, since agents send each again with every turn.
static SOUND: Mutex<BTreeSet<u128>> = Mutex::new(BTreeSet::new());
/// One image is decoded at a time, however many requests come, which bounds the memory.
static DECODING: Mutex<()> = Mutex::new(());

impl Image {
    /// Whether [`Self::decode`] will succeed.
    pub fn check(&self) -> Result<(), ImageError> {
        let sound = || SOUND.lock().unwrap_or_else(PoisonError::into_inner);
        if sound().contains(&self.hash()) {
            return Ok(());
        }
        let _turn = DECODING.lock().unwrap_or_else(PoisonError::into_inner);
        self.decode_as_stored()?;
        let mut sound = sound();
        if sound.len() == MAX_REMEMBERED {
            sound.pop_first();
        }
        sound.insert(self.hash());
        Ok(())
    }
}
