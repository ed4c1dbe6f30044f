//! Names for token prefixes.

use xxhash_rust::xxh3::xxh3_128;

/// A hash of a sequence's first tokens, chained page by page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrefixKey(pub u128);

impl PrefixKey {
    pub const ROOT: Self = Self(0);

    /// The key after the next page, or the start of it.
    pub fn then(self, tokens: &[u32]) -> Self {
        Self(xxh3_128(&[&self.0.to_le_bytes(), bytemuck::cast_slice(tokens)].concat()))
    }
}
