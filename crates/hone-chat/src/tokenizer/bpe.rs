//! BPE on one word: merges the best-ranked pair of neighbours until none is left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashMapExt};

use super::vocabulary::{Alphabet, Vocabulary};

/// Longer words are cut, which bounds the memory that a line of padding can take.
const LONGEST_WORD: usize = 1 << 16;

pub(super) enum Merges {
    /// The rank and the result of each pair that may be joined.
    Listed(HashMap<(u32, u32), (u32, u32)>),
    /// Any pair that spells a token may be joined, at that token's rank.
    Scored(Vec<u32>),
}

impl Merges {
    /// Pairs that name an unknown token can never apply, and are left out.
    pub fn listed<'a>(
        vocabulary: &Vocabulary,
        pairs: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut merges = HashMap::with_capacity(vocabulary.len());
        let mut bytes = Vec::new();
        for (rank, (left, right)) in (0..).zip(pairs) {
            bytes.clear();
            vocabulary.alphabet.decode(left, &mut bytes);
            let middle = bytes.len();
            vocabulary.alphabet.decode(right, &mut bytes);
            let parts = [&bytes[..middle], &bytes[middle..], &bytes[..]];
            if let [Some(left), Some(right), Some(both)] = parts.map(|part| vocabulary.find(part)) {
                merges.entry((left, right)).or_insert((rank, both));
            }
        }
        Self::Listed(merges)
    }

    pub fn scored(scores: &[f64]) -> Self {
        // Orders as the floats do, with the highest score first.
        let rank = |&score: &f64| match (score as f32).to_bits() {
            negative @ 0x8000_0000.. => negative,
            positive => 0x7FFF_FFFF - positive,
        };
        Self::Scored(scores.iter().map(rank).collect())
    }
}

#[derive(Clone, Copy)]
struct Symbol {
    /// `None` for a character that has no token.
    token: Option<u32>,
    start: usize,
    /// Equal to `start` once the symbol has been joined to the one before.
    end: usize,
    previous: usize,
    next: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    rank: u32,
    left: usize,
    /// Where the pair ended when it was found, which tells whether it still stands.
    end: usize,
    token: u32,
}

pub(super) struct Merger<'a> {
    vocabulary: &'a Vocabulary,
    merges: &'a Merges,
    symbols: Vec<Symbol>,
    candidates: BinaryHeap<Reverse<Candidate>>,
}

impl<'a> Merger<'a> {
    pub fn new(vocabulary: &'a Vocabulary, merges: &'a Merges) -> Self {
        Self { vocabulary, merges, symbols: Vec::new(), candidates: BinaryHeap::new() }
    }

    pub fn encode(&mut self, mut word: &str, tokens: &mut Vec<u32>) {
        while !word.is_empty() {
            let (part, rest) = word.split_at(word.floor_char_boundary(LONGEST_WORD));
            self.spell(part);
            self.join(part.as_bytes());
            for symbol in self.symbols.iter().filter(|symbol| symbol.start < symbol.end) {
                let byte_token = |&byte| self.vocabulary.byte_tokens[usize::from(byte)];
                let bytes = &part.as_bytes()[symbol.start..symbol.end];
                match symbol.token {
                    Some(token) => tokens.push(token),
                    None => tokens.extend(bytes.iter().filter_map(byte_token)),
                }
            }
            word = rest;
        }
    }

    fn spell(&mut self, word: &str) {
        let Self { vocabulary, symbols, .. } = self;
        symbols.clear();
        let mut push = |token, start, length| {
            let (previous, next) = (symbols.len().wrapping_sub(1), symbols.len() + 1);
            symbols.push(Symbol { token, start, end: start + length, previous, next });
        };
        match vocabulary.alphabet {
            Alphabet::Bytes => word.bytes().enumerate().for_each(|(start, byte)| {
                if let Some(token) = vocabulary.byte_tokens[usize::from(byte)] {
                    push(Some(token), start, 1);
                }
            }),
            Alphabet::Characters => word.char_indices().for_each(|(start, character)| {
                let bytes = &word.as_bytes()[start..][..character.len_utf8()];
                push(vocabulary.find(bytes), start, bytes.len());
            }),
        }
    }

    fn join(&mut self, word: &[u8]) {
        (0..self.symbols.len()).for_each(|left| self.consider(left, word));
        while let Some(Reverse(Candidate { left, end, token, .. })) = self.candidates.pop() {
            let symbol = self.symbols[left];
            let Some(right) = self.symbols.get_mut(symbol.next) else { continue };
            if symbol.start == symbol.end || right.end != end {
                continue;
            }
            right.end = right.start;
            let next = right.next;
            self.symbols[left] = Symbol { token: Some(token), end, next, ..symbol };
            if let Some(after) = self.symbols.get_mut(next) {
                after.previous = left;
            }
            self.consider(symbol.previous, word);
            self.consider(left, word);
        }
    }

    fn consider(&mut self, left: usize, word: &[u8]) {
        let Some(first) = self.symbols.get(left) else { return };
        let Some(second) = self.symbols.get(first.next) else { return };
        let found = match self.merges {
            Merges::Listed(pairs) => {
                first.token.zip(second.token).and_then(|pair| pairs.get(&pair).copied())
            }
            Merges::Scored(ranks) => (self.vocabulary.find(&word[first.start..second.end]))
                .and_then(|token| Some((*ranks.get(token as usize)?, token))),
        };
        if let Some((rank, token)) = found {
            self.candidates.push(Reverse(Candidate { rank, left, end: second.end, token }));
        }
    }
}
