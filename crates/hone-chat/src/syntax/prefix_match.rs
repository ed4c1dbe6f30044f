//! Matches a marker against the start of a text that is still arriving.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PrefixMatch {
    /// It is there, and this many bytes long.
    Whole(usize),
    Partial,
    Mismatch,
}

pub(super) fn match_exact(text: &str, expected: &str) -> PrefixMatch {
    match () {
        () if text.starts_with(expected) => PrefixMatch::Whole(expected.len()),
        () if expected.starts_with(text) => PrefixMatch::Partial,
        () => PrefixMatch::Mismatch,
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
            None => return PrefixMatch::Partial,
            Some(&found) if found != byte => return PrefixMatch::Mismatch,
            Some(_) => at += 1,
        }
    }
    PrefixMatch::Whole(at)
}

pub(super) fn leading_whitespace(text: &str) -> usize {
    text.len() - text.trim_ascii_start().len()
}
