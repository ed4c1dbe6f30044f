//! Rows of a prompt that are embeddings, such as an image's: how the prefix cache names them, when
//! they are fetched, and where they lie for rotation.

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use hone_graph::{EMBEDDED_TOKEN, Span};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Each row spells 31 bits of the hash, so fewer could not tell all media apart.
pub const MIN_MEDIA_ROWS: usize = 4;
/// No vocabulary reaches this.
const MEDIA_BIT: u32 = 1 << 31;
/// Embeddings are asked for this many rows ahead, so that an encoder works beside the prefill.
const FETCH_AHEAD_ROWS: usize = 8192;

/// One for each row, end to end, or why there are none.
pub type Embeddings = OnceLock<Result<Vec<f32>, String>>;

#[derive(Clone)]
pub struct Media {
    /// The prompt's tokens there do not count.
    pub rows: Range<usize>,
    /// Of all that the embeddings and their positions depend on.
    pub hash: u128,
    /// For a model with M-RoPE, the width of the grid in which the rows lie.
    pub columns: Option<usize>,
    /// Has the embeddings set, soon and on another thread, unless they are dropped before. It is
    /// called only for rows that are not cached.
    pub fetch: Arc<dyn Fn(Weak<Embeddings>) + Send + Sync>,
}

/// A sequence's media, each with its embeddings for as long as its rows are still to come.
pub struct PromptMedia(Vec<(Media, Option<Arc<Embeddings>>)>);

impl PromptMedia {
    /// Puts numbers that follow from each hash in place of its rows' tokens. Matching, keys and the
    /// names on disk then tell media apart as they do texts, and those of text are as without it.
    pub fn stamp(media: Vec<Media>, prompt: &mut [u32]) -> Self {
        for Media { rows, hash, .. } in &media {
            for (row, token) in (0..).zip(&mut prompt[rows.clone()]) {
                *token = MEDIA_BIT | xxh3_64_with_seed(&hash.to_le_bytes(), row) as u32;
            }
        }
        Self(media.into_iter().map(|it| (it, None)).collect())
    }

    /// Asks for the embeddings that come soon after `position`, and drops those before it. Tells
    /// how many it has asked for, or why some cannot be used.
    pub fn fetch(&mut self, position: usize, width: usize) -> Result<usize, String> {
        let mut asked = 0;
        for (media, embeddings) in &mut self.0 {
            if media.rows.end <= position {
                *embeddings = None;
            } else if embeddings.is_none() && media.rows.start < position + FETCH_AHEAD_ROWS {
                (media.fetch)(Arc::downgrade(embeddings.insert(Arc::default())));
                asked += 1;
            }
            match embeddings.as_deref().and_then(OnceLock::get) {
                Some(Err(cause)) => return Err(cause.clone()),
                Some(Ok(values)) if values.len() != media.rows.len() * width => {
                    return Err(format!("the model needs rows of {width} numbers for an image"));
                }
                _ => {}
            }
        }
        Ok(asked)
    }

    /// The first row from `position` on whose embedding has not come.
    pub fn first_missing(&self, position: usize) -> Option<usize> {
        let is_missing = |it: &&(Media, _)| it.0.rows.end > position && arrived(&it.1).is_none();
        self.0.iter().find(is_missing).map(|(media, _)| media.rows.start.max(position))
    }

    /// The rows of the media that a cut before `position` would divide.
    pub fn cut_at(&self, position: usize) -> Option<Range<usize>> {
        self.ranges().find(|rows| rows.start < position && position < rows.end)
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().map(|(media, _)| media.rows.clone())
    }

    /// Gives the span the embeddings of its rows, which have come, and the ranges of whole media.
    pub fn embed(&self, span: &mut Span) {
        for (Media { rows, .. }, embeddings) in &self.0 {
            let own = span.position.max(rows.start)..span.end().min(rows.end);
            if own.is_empty() {
                continue;
            }
            let values = arrived(embeddings).expect("a span ends before any missing row");
            let width = values.len() / rows.len();
            span.embeddings
                .extend(&values[(own.start - rows.start) * width..][..own.len() * width]);
            span.tokens[own.start - span.position..][..own.len()].fill(EMBEDDED_TOKEN);
            span.bidirectional.extend((own == *rows).then_some(own));
        }
    }

    /// What [`Span::rope_positions`] holds for these rows. In a grid, rows and columns count from
    /// its start, and text goes on after the longer side.
    pub fn rope_positions(&self, rows: Range<usize>) -> Vec<[u32; 3]> {
        let grids = || self.0.iter().filter_map(|(it, _)| Some((&it.rows, it.columns?)));
        if grids().all(|(grid, _)| grid.start >= rows.end) {
            return Vec::new();
        }
        let position = |row: usize| {
            let mut skipped = 0;
            for (grid, columns) in grids().take_while(|(grid, _)| grid.start <= row) {
                if row < grid.end {
                    let (start, cell) = (grid.start - skipped, row - grid.start);
                    return [start, start + cell / columns, start + cell % columns];
                }
                skipped += grid.len() - columns.max(grid.len() / columns);
            }
            [row - skipped; 3]
        };
        rows.map(|row| position(row).map(|it| it as u32)).collect()
    }
}

fn arrived(embeddings: &Option<Arc<Embeddings>>) -> Option<&[f32]> {
    embeddings.as_ref()?.get()?.as_deref().ok()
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

/// Where text last follows media.
pub fn last_media_end(tokens: &[u32]) -> Option<usize> {
    (1..tokens.len()).rfind(|&at| !is_text(tokens[at - 1]) && is_text(tokens[at]))
}
