// One head's part of a page, in quads, as `page_layout.rs` lays it out.
//
// Threads that score keys each take a token, and those that mix values each take a piece of eight
// elements of four tokens. Either way, neighbours read adjoining quads.
#const KEY_QUADS = KEY_SIZE * KEY_BITS // 128
#const PIECES = VALUE_SIZE // 8
#const PIECE_WORDS = VALUE_BITS // 4
#const VALUES = 64 * KEY_QUADS
#const KEY_SCALES = VALUES + 16 * PIECES * PIECE_WORDS
#const VALUE_SCALES = KEY_SCALES + 16
#const IS_QUANTISED = 1 if KEY_BITS < 16 else 0
#const HEAD_QUADS = KEY_SCALES + 32 * IS_QUANTISED

fn key_quad(token: u32, quad: u32) -> u32 { return 64u * quad + token % 64u; }

// Has this word of a piece for each of four tokens.
fn value_quad(token: u32, piece: u32, word: u32) -> u32 {
    return VALUES + (token % 64u / 4u * PIECE_WORDS + word) * PIECES + piece;
}
