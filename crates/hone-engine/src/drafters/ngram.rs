//! Drafts by n-gram lookup: whatever followed the same tokens before.

use std::collections::HashMap;

use hone_graph::MAX_DRAFTS;

use super::drafter::{Drafter, note_hits};
use crate::media::is_text;
use crate::sequence::{Draft, Sequence};

/// The shortest match that makes a guess.
const GRAM: usize = 3;
/// Longer matches are no better evidence than this.
const LONGEST_MATCH: usize = 32;
const CANDIDATES: usize = 24;
const TABLE_BITS: u32 = 15;
/// When the earlier replies reach this many tokens, the older half is forgotten.
const REPLY_TOKENS: usize = 1 << 17;
/// Lies between replies, and is no text.
const SEPARATOR: u32 = u32::MAX;

/// Finds where a run of tokens occurred in a text that only grows.
#[derive(Default)]
struct Index {
    /// By hash of a gram, the last position that followed it. Zero is none.
    latest: Vec<u32>,
    /// By position, the one before it with the same hash.
    earlier: Vec<u32>,
}

#[derive(Default)]
struct SequenceState {
    index: Index,
    /// The last draft, and the length of the match that it followed.
    drafted: Vec<u32>,
    matched: usize,
}

pub struct NgramDrafter {
    sequences: HashMap<u64, SequenceState>,
    replies: Vec<u32>,
    index: Index,
    /// By the length of the match, a moving average of how often the first token was right.
    hit_rates: [f64; 8],
}

impl Index {
    /// The length of the longest match of `context`'s end in `text`, and what followed it.
    fn search<'a>(&mut self, text: &'a [u32], context: &[u32]) -> (usize, &'a [u32]) {
        self.latest.resize(1 << TABLE_BITS, 0);
        self.earlier.resize(self.earlier.len().max(GRAM), 0);
        for position in self.earlier.len()..text.len() {
            let latest = &mut self.latest[hash(&text[..position])];
            self.earlier.push(std::mem::replace(latest, position as u32));
        }
        let mut best = (0, &text[..0]);
        let mut position = self.latest[hash(context)] as usize;
        for _ in 0..CANDIDATES {
            if position == 0 || best.0 == LONGEST_MATCH {
                break;
            }
            let pairs = text[..position].iter().rev().zip(context.iter().rev());
            let matched = pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count();
            if matched > best.0 && matched >= GRAM {
                best = (matched, &text[position..]);
            }
            position = self.earlier[position] as usize;
        }
        best
    }
}

fn hash(text: &[u32]) -> usize {
    let mix =
        |hash: u64, &token: &u32| (hash ^ u64::from(token)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (text.iter().rev().take(GRAM).fold(0, mix) >> (64 - TABLE_BITS)) as usize
}

impl Default for NgramDrafter {
    fn default() -> Self {
        let hit_rates = [0.3, 0.4, 0.55, 0.7, 0.8, 0.85, 0.9, 0.95];
        Self { sequences: HashMap::new(), replies: Vec::new(), index: Index::default(), hit_rates }
    }
}

impl Drafter for NgramDrafter {
    /// Looks in the sequence itself and in earlier replies.
    fn observe(&mut self, sequence: &mut Sequence, known: usize) {
        let (state, tokens) = (self.sequences.entry(sequence.id).or_default(), &sequence.tokens);
        // A draft teaches as much when it was not verified.
        let rate_of = |index| bucket(state.matched + index);
        note_hits(&mut self.hit_rates, rate_of, &state.drafted, &tokens[known..]);

        let (own, other) =
            (state.index.search(tokens, tokens), self.index.search(&self.replies, tokens));
        let (matched, following) = if own.0 >= other.0 { own } else { other };
        let following = following.iter().copied().take_while(|&token| is_text(token));
        (state.matched, state.drafted) = (matched, following.take(MAX_DRAFTS).collect());
        let rates = (matched..).map(|matched| self.hit_rates[bucket(matched)]);
        sequence.draft = Draft::new(state.drafted.clone(), rates);
    }

    fn forget(&mut self, sequence: &Sequence) {
        self.sequences.remove(&sequence.id);
        let reply = &sequence.tokens[sequence.reply.summary.prompt_tokens..];
        self.replies.extend(reply.iter().chain(&[SEPARATOR]));
        if self.replies.len() > REPLY_TOKENS {
            self.replies.drain(..self.replies.len() - REPLY_TOKENS / 2);
            self.index = Index::default();
        }
    }
}

fn bucket(matched: usize) -> usize {
    [4, 5, 7, 10, 14, 20, LONGEST_MATCH].partition_point(|&least| least <= matched)
}
