//! Matches a marker against the start of a text that is still arriving.

use NoMatch::{Mismatch, Partial};

/// The marker's length in bytes, if it is there.
pub(super) type PrefixMatch = Result<usize, NoMatch>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NoMatch {
    /// The text ends inside the marker.
    Partial,
    Mismatch,
}

/// For a marker that may be left out, and then has no length. `None` until that can be told.
pub(super) fn optional(found: PrefixMatch) -> Option<usize> {
    (found != Err(Partial)).then(|| found.unwrap_or(0))
}

pub(super) fn match_exact(text: &str, expected: &str) -> PrefixMatch {
    match () {
        () if text.starts_with(expected) => Ok(expected.len()),
        () if expected.starts_with(text) => Err(Partial),
        () => Err(Mismatch),
    }
}

/// Ignores whitespace, except inside a word. Trailing whitespace is not consumed.
pub(super) fn match_ignoring_spaces(text: &str, expected: &str) -> PrefixMatch {
    let (text, mut at, mut in_word) = (text.as_bytes(), 0, false);
    for byte in expected.bytes() {
        let continues_word = in_word && byte.is_ascii_alphanumeric();
        in_word = byte.is_ascii_alphanumeric();
        if byte.is_ascii_whitespace() {
            continue;
        }
        if !continues_word {
            at = text.len() - text[at..].trim_ascii_start().len();
        }
        match text.get(at) {
            None => return Err(Partial),
            Some(&found) if found != byte => return Err(Mismatch),
            Some(_) => at += 1,
        }
    }
    Ok(at)
}

pub(super) fn leading_whitespace(text: &str) -> usize {
    text.len() - text.trim_ascii_start().len()
}
