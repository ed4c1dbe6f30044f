//! Byte-pair encoding, over bytes (most families) or characters (Gemma, Llama 2), and WordPiece.

mod bpe;
mod cache;
mod character_classes;
mod gguf;
mod json;
mod pre_tokenizer;
mod vocabulary;
mod word_piece;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use aho_corasick::{AhoCorasick, MatchKind};
use foldhash::HashMap;
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use bpe::{Merger, Merges};
use cache::EncodingCache;
use pre_tokenizer::PreTokenizer;
pub(crate) use vocabulary::TokenKind;
use vocabulary::Vocabulary;
pub use word_piece::WordPiece;

pub struct Tokenizer {
    vocabulary: Vocabulary,
    merges: Merges,
    rules: Rules,
    /// Finds the tokens that are matched whole, before any splitting.
    added: AhoCorasick,
    added_tokens: Vec<u32>,
    cache: Mutex<EncodingCache>,
}

struct Rules {
    pre_tokenizer: PreTokenizer,
    /// A word that is a token is taken as it is, whatever the merges would make of it.
    whole_words: bool,
    nfc: bool,
    space_prefix: SpacePrefix,
    /// The added tokens that strip the whitespace before them, and after them.
    strip_left: Vec<u32>,
    strip_right: Vec<u32>,
}

/// Which runs of text between added tokens get a space before them.
#[derive(Clone, Copy)]
enum SpacePrefix {
    Never,
    Always,
    WhereMissing,
    /// Only the run that opens the text.
    FirstIfMissing,
}

impl SpacePrefix {
    /// As a `Metaspace` step names it.
    fn of_scheme(scheme: &str) -> Result<Self, String> {
        match scheme {
            "never" => Ok(Self::Never),
            "always" => Ok(Self::WhereMissing),
            "first" => Ok(Self::FirstIfMissing),
            other => Err(format!("the tokenizer's prepend_scheme {other:?} is not supported")),
        }
    }

    fn apply(self, run: &str, is_first: bool) -> Cow<'_, str> {
        let is_due = match self {
            Self::Never => false,
            Self::Always => true,
            Self::WhereMissing => !run.starts_with(' '),
            Self::FirstIfMissing => is_first && !run.starts_with(' '),
        };
        if is_due && !run.is_empty() { format!(" {run}").into() } else { run.into() }
    }
}

impl Tokenizer {
    fn new(vocabulary: Vocabulary, merges: Merges, rules: Rules) -> Result<Self, String> {
        let is_added = |&token: &u32| {
            let piece = vocabulary.piece(token);
            matches!(vocabulary.kind(token), TokenKind::Added | TokenKind::Control)
                && !piece.is_empty()
        };
        let added_tokens: Vec<u32> = (0..vocabulary.len() as u32).filter(is_added).collect();
        let added = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(added_tokens.iter().map(|&token| vocabulary.piece(token)))
            .map_err(|error| error.to_string())?;
        Ok(Self { vocabulary, merges, rules, added, added_tokens, cache: Mutex::default() })
    }

    /// The spelling of a control token becomes that token. No BOS token is added.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        self.encode_where(text, |_, _| true)
    }

    /// The parts end to end. Only in those that are marked as a template does the spelling of a
    /// control token become that token.
    pub fn encode_parts(&self, parts: &[(&str, bool)]) -> Vec<u32> {
        let (mut text, mut templates) = (String::new(), Vec::new());
        for &(part, is_template) in parts {
            templates.extend(is_template.then_some(text.len()..text.len() + part.len()));
            text.push_str(part);
        }
        self.encode_where(&text, |token, place| {
            let holds_it = |it: &Range<usize>| it.start <= place.start && place.end <= it.end;
            self.kind(token) != TokenKind::Control || templates.iter().any(holds_it)
        })
    }

    /// `takes` says whether the added or control token spelled at a place stands for itself.
    pub(crate) fn encode_where(
        &self,
        text: &str,
        mut takes: impl FnMut(u32, Range<usize>) -> bool,
    ) -> Vec<u32> {
        let mut tokens = Vec::with_capacity(text.len() / 3);
        let mut done = 0;
        for found in self.added.find_iter(text) {
            let token = self.added_tokens[found.pattern()];
            if takes(token, found.range()) {
                let mut run = &text[done.min(found.start())..found.start()];
                if self.rules.strip_left.contains(&token) {
                    run = run.trim_end();
                }
                self.encode_run(&self.rules.space_prefix.apply(run, done == 0), &mut tokens);
                tokens.push(token);
                done = match self.rules.strip_right.contains(&token) {
                    true => text.len() - text[found.end()..].trim_start().len(),
                    false => found.end(),
                };
            }
        }
        self.encode_run(&self.rules.space_prefix.apply(&text[done..], done == 0), &mut tokens);
        tokens
    }

    /// Encodes the text between two added tokens, which agents send again with every turn.
    fn encode_run(&self, run: &str, tokens: &mut Vec<u32>) {
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if run.is_empty() || cache().get(run, tokens) {
            return;
        }
        let mut text = Cow::Borrowed(run);
        if self.rules.nfc && is_nfc_quick(run.chars()) != IsNormalized::Yes {
            text = run.nfc().collect::<String>().into();
        }
        let first = tokens.len();
        let mut merger = Merger::new(&self.vocabulary, &self.merges);
        let mut seen: HashMap<&str, Range<usize>> = HashMap::default();
        self.rules.pre_tokenizer.split(&text, &mut |word| {
            let whole = self.rules.whole_words.then(|| self.vocabulary.find(word.as_bytes()));
            if let Some(token) = whole.flatten() {
                tokens.push(token);
            } else if let Some(earlier) = seen.get(word) {
                tokens.extend_from_within(earlier.clone());
            } else {
                let start = tokens.len();
                merger.encode(word, tokens);
                seen.insert(word, start..tokens.len());
            }
        });
        cache().insert(run, &tokens[first..]);
    }

    /// Control tokens are spelled out.
    pub fn decode(&self, tokens: &[u32]) -> String {
        let bytes: Vec<u8> = tokens.iter().flat_map(|&token| self.piece(token)).copied().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Empty for a token that only pads the vocabulary.
    pub fn piece(&self, token: u32) -> &[u8] {
        self.vocabulary.piece(token)
    }

    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary.len()
    }

    pub(crate) fn kind(&self, token: u32) -> TokenKind {
        self.vocabulary.kind(token)
    }

    /// The added and control tokens.
    pub(crate) fn added(&self) -> impl Iterator<Item = (u32, &str)> {
        let spelled = |&token| Some((token, str::from_utf8(self.piece(token)).ok()?));
        self.added_tokens.iter().filter_map(spelled)
    }

    pub(crate) fn added_token(&self, spelling: &str) -> Option<u32> {
        let found = self.added.find(spelling).filter(|found| found.len() == spelling.len())?;
        Some(self.added_tokens[found.pattern()])
    }
}
