//! Where the words of a token's portable records lie in a page, as `cache.wgsl` reads it.

use hone_graph::cache::Encoding;
use hone_graph::{CacheFormat, CacheShape, PAGE_TOKENS};

pub fn bits(encoding: Encoding) -> usize {
    encoding.code_bytes(8)
}

/// One cache's part of a page.
pub fn layer_words(cache: CacheShape, format: CacheFormat) -> usize {
    cache.page_bytes(format) / 4
}

/// For each word of one head's key and value at `token`, its place in the cache's part of a page.
pub fn places(
    cache: CacheShape,
    format: CacheFormat,
    head: usize,
    token: usize,
) -> impl Iterator<Item = usize> {
    let key_words = format.keys().code_bytes(cache.head_size) / 4;
    let value_words = format.values().code_bytes(cache.value_size) / 4;
    let (pieces, piece_words) = (cache.value_size / 8, bits(format.values()) / 4);
    let (values, scales) = (PAGE_TOKENS * key_words, PAGE_TOKENS * (key_words + value_words));
    let key = move |word: usize| 4 * (PAGE_TOKENS * (word / 4) + token) + word % 4;
    let value = move |word: usize| {
        let quad = (token / 4 * piece_words + word % piece_words) * pieces + word / piece_words;
        values + 4 * quad + token % 4
    };
    let scale = |part: usize| format.is_rotated().then_some(scales + part * PAGE_TOKENS + token);
    let start = head * format.head_page_bytes(cache) / 4;
    let keys = (0..key_words).map(key).chain(scale(0));
    keys.chain((0..value_words).map(value)).chain(scale(1)).map(move |place| start + place)
}

/// The same for all of a cache's part, in the portable order.
pub fn all_places(cache: CacheShape, format: CacheFormat) -> impl Iterator<Item = usize> {
    let records = 0..cache.heads * PAGE_TOKENS;
    let heads =
        records.flat_map(move |at| places(cache, format, at / PAGE_TOKENS, at % PAGE_TOKENS));
    heads.chain(cache.index_bytes(format).start / 4..layer_words(cache, format))
}
