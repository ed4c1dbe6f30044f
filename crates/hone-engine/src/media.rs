//! Rows of a prompt that are embeddings, such as an image's, and how the prefix cache names them.

use std::ops::Range;
use std::sync::Arc;

use hone_graph::EMBEDDED_TOKEN;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Each row spells 31 bits of the hash, so fewer could not tell all media apart.
pub const MIN_MEDIA_ROWS: usize = 4;
/// No vocabulary reaches this.
const MEDIA_BIT: u32 = 1 << 31;

#[derive(Clone, Debug)]
pub struct Media {
    /// The prompt's tokens there do not count.
    pub rows: Range<usize>,
    /// Of all that the embeddings depend on.
    pub hash: u128,
    /// One for each row, end to end.
    pub embeddings: Arc<[f32]>,
}

impl Media {
    /// Puts numbers that follow from the hash in place of its rows' tokens. Matching, keys and the
    /// names on disk then tell media apart as they do texts, and those of text are as without it.
    pub(crate) fn stamp(&self, prompt: &mut [u32]) {
        for (row, token) in (0..).zip(&mut prompt[self.rows.clone()]) {
            *token = MEDIA_BIT | xxh3_64_with_seed(&self.hash.to_le_bytes(), row) as u32;
        }
    }

    /// Marks its rows among `tokens`, which start at `position`, and returns their embeddings.
    pub(crate) fn embed(&self, position: usize, tokens: &mut [u32]) -> &[f32] {
        let width = self.embeddings.len() / self.rows.len();
        let own =
            [position, position + tokens.len()].map(|it| it.clamp(self.rows.start, self.rows.end));
        (own[0]..own[1]).for_each(|row| tokens[row - position] = EMBEDDED_TOKEN);
        &self.embeddings[(own[0] - self.rows.start) * width..(own[1] - self.rows.start) * width]
    }
}

pub fn is_text(token: u32) -> bool {
    token < MEDIA_BIT
}

/// If the first `len` tokens may end inside media, where that starts. Its first rows alone hold too
/// little of its hash to be trusted.
pub fn cut_short(tokens: &[u32], len: usize) -> Option<usize> {
    let start = tokens[..len].iter().rposition(|&token| is_text(token)).map_or(0, |last| last + 1);
    (start < len && tokens.get(len).is_none_or(|&next| !is_text(next))).then_some(start)
}
