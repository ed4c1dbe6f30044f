//! Every token's bytes, in one buffer, and the way back from bytes to a token.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenKind {
    /// Reached by merging.
    Text,
    /// Stands for one byte of a character that has no token.
    Byte,
    /// Matched whole, and part of the text.
    Added,
    /// Matched whole, and no part of the text.
    Control,
    Unused,
}

/// How a file spells text tokens, and what merging starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Alphabet {
    /// A printable character for each byte.
    Bytes,
    /// The characters themselves, with `▁` for a space.
    Characters,
}

pub(super) struct Vocabulary {
    pub alphabet: Alphabet,
    /// The token for each single byte. Some vocabularies lack a few.
    pub byte_tokens: [Option<u32>; 256],
    bytes: Vec<u8>,
    ends: Vec<usize>,
    kinds: Vec<TokenKind>,
    /// Holds the text tokens only, so that merging can never reach a control token.
    index: HashTable<u32>,
    hasher: RandomState,
}

impl Vocabulary {
    pub fn new<'a>(alphabet: Alphabet, tokens: impl Iterator<Item = (&'a str, TokenKind)>) -> Self {
        let (mut bytes, mut ends, mut kinds) = (Vec::new(), vec![0], Vec::new());
        for (spelling, kind) in tokens {
            match kind {
                TokenKind::Text => alphabet.decode(spelling, &mut bytes),
                TokenKind::Byte => bytes.extend(byte_of(spelling)),
                TokenKind::Added | TokenKind::Control => bytes.extend(spelling.bytes()),
                TokenKind::Unused => {}
            }
            ends.push(bytes.len());
            kinds.push(kind);
        }
        let hasher = RandomState::default();
        let piece = |token: u32| &bytes[ends[token as usize]..ends[token as usize + 1]];
        let hash = |token: &u32| hasher.hash_one(piece(*token));
        let mut index = HashTable::with_capacity(kinds.len());
        let mut byte_tokens = [None; 256];
        for (token, &kind) in (0..).zip(&kinds) {
            if kind == TokenKind::Text {
                let same = |other: &u32| piece(*other) == piece(token);
                index.entry(hash(&token), same, hash).or_insert(token);
            }
            if let (&[byte], TokenKind::Text | TokenKind::Byte) = (piece(token), kind) {
                byte_tokens[usize::from(byte)].get_or_insert(token);
            }
        }
        Self { alphabet, byte_tokens, bytes, ends, kinds, index, hasher }
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    pub fn piece(&self, token: u32) -> &[u8] {
        match self.ends.get(token as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start..end],
            _ => &[],
        }
    }

    pub fn kind(&self, token: u32) -> TokenKind {
        self.kinds.get(token as usize).copied().unwrap_or(TokenKind::Unused)
    }

    pub fn find(&self, piece: &[u8]) -> Option<u32> {
        self.index.find(self.hasher.hash_one(piece), |&token| self.piece(token) == piece).copied()
    }
}

impl Alphabet {
    pub fn decode(self, spelling: &str, bytes: &mut Vec<u8>) {
        for character in spelling.chars() {
            match (self, u32::from(character)) {
                (Self::Bytes, code @ ..0x100) => bytes.push(code as u8),
                // The unprintable bytes were given the next characters, in order.
                (Self::Bytes, code @ 0x100..0x121) => bytes.push((code - 0x100) as u8),
                (Self::Bytes, code @ 0x121..0x143) => bytes.push((code - 0x121 + 0x7F) as u8),
                (Self::Bytes, 0x143) => bytes.push(0xAD),
                (Self::Characters, 0x2581) => bytes.push(b' '),
                _ => bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }
}

/// The byte that a spelling such as `<0x0A>` names.
pub(super) fn byte_of(spelling: &str) -> Option<u8> {
    u8::from_str_radix(spelling.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}
