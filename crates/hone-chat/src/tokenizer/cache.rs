//! A cache of the tokens of recently encoded texts.

use foldhash::HashMap;

/// Shorter texts are as quick to encode again.
const SHORTEST: usize = 24;
/// The text in one generation: about half a million tokens.
const GENERATION_BYTES: usize = 2 << 20;

/// A text that is not used for two generations is forgotten.
#[derive(Default)]
pub(super) struct EncodingCache {
    young: HashMap<Box<str>, Box<[u32]>>,
    old: HashMap<Box<str>, Box<[u32]>>,
    young_bytes: usize,
}

impl EncodingCache {
    /// Appends the tokens of `text`, if they are known.
    pub fn get(&mut self, text: &str, tokens: &mut Vec<u32>) -> bool {
        if let Some(known) = self.young.get(text) {
            tokens.extend_from_slice(known);
            return true;
        }
        let Some(known) = self.old.remove(text) else { return false };
        tokens.extend_from_slice(&known);
        self.insert(text, &known);
        true
    }

    pub fn insert(&mut self, text: &str, tokens: &[u32]) {
        if !(SHORTEST..=GENERATION_BYTES).contains(&text.len()) {
            return;
        }
        if self.young_bytes + text.len() > GENERATION_BYTES {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += text.len();
        self.young.insert(text.into(), tokens.into());
    }
}
