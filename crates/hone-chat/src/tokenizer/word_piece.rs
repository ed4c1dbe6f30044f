//! WordPiece, with BERT's cleaning and splitting of text.

use std::sync::LazyLock;

use foldhash::HashMap;
use hone_weights::Metadata;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::character_classes::CharacterClasses;
use super::gguf::{key, missing};

/// In characters. A longer word is unknown.
const LONGEST_WORD: usize = 100;

pub struct WordPiece {
    /// The pieces that start a word, and those that go on with one.
    pieces: [HashMap<Box<str>, u32>; 2],
    /// In bytes.
    longest_piece: usize,
    longest_word: usize,
    unknown: u32,
    lowercases: bool,
    strips_accents: bool,
    isolates_ideographs: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Invisible,
    Accent,
    Punctuation,
    Ideograph,
}

/// The reference has the tables of Unicode 8, since which a few characters have changed class.
static CLASSES: LazyLock<CharacterClasses<Class>> = LazyLock::new(|| {
    CharacterClasses::new(&[
        (r"[[\p{Cc}\p{Cf}\p{Co}\uFFFD]&&\p{Age=8.0}]", Class::Invisible),
        (r"[[\p{Mn}\u1734\U0001171E]&&\p{Age=8.0}--[\u1885\u1886\uA9BD\U000111C9]]", Class::Accent),
        (r"[[\p{P}\u166D\U000111C9]&&\p{Age=8.0}]", Class::Punctuation),
        (
            concat!(
                r"[\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\U00020000-\U0002A6DF",
                r"\U0002A700-\U0002B81F\U0002B920-\U0002CEAF\U0002F800-\U0002FA1F]"
            ),
            Class::Ideograph,
        ),
    ])
});

impl WordPiece {
    pub fn from_json(file: &Value) -> Result<Self, String> {
        let (model, normalizer) = (&file["model"], &file["normalizer"]);
        let Some(vocabulary) = model["vocab"].as_object().filter(|_| model["merges"].is_null())
        else {
            return Err(format!("the tokenizer {} is not supported for BERT", model["type"]));
        };
        let mut added = file["added_tokens"].as_array().into_iter().flatten();
        let lacked = [
            ("normalizer", normalizer["type"] != "BertNormalizer"),
            ("clean_text", normalizer["clean_text"] == false),
            ("pre_tokenizer", file["pre_tokenizer"]["type"] != "BertPreTokenizer"),
            ("added_tokens", added.any(|token| token["special"] != true)),
        ];
        if let Some((name, _)) = lacked.into_iter().find(|(_, is_set)| *is_set) {
            return Err(format!("the tokenizer's setting of {name} is not supported"));
        }
        let token = |id: &Value| u32::try_from(id.as_u64()?).ok();
        let unknown = model["unk_token"].as_str().and_then(|it| token(vocabulary.get(it)?));
        let prefix = model["continuing_subword_prefix"].as_str().unwrap_or("##");
        let pieces = vocabulary.iter().filter_map(|(spelling, id)| {
            let later = spelling.strip_prefix(prefix);
            Some((later.is_some(), later.unwrap_or(spelling), token(id)?))
        });
        let lowercases = normalizer["lowercase"] != false;
        let longest_word = model["max_input_chars_per_word"].as_u64();
        Ok(Self {
            longest_word: longest_word.map_or(LONGEST_WORD, |it| it as usize),
            lowercases,
            strips_accents: normalizer["strip_accents"].as_bool().unwrap_or(lowercases),
            isolates_ideographs: normalizer["handle_chinese_chars"] != false,
            ..Self::new(pieces, unknown.ok_or("the tokenizer has no unk_token")?)
        })
    }

    pub fn from_gguf(metadata: &Metadata) -> Result<Self, String> {
        let model = metadata.string(&key("model")).ok_or_else(|| missing("model"))?;
        if model != "bert" {
            return Err(format!("the tokenizer {model:?} is not supported for BERT"));
        }
        let tokens = metadata.strings(&key("tokens")).ok_or_else(|| missing("tokens"))?;
        let types = metadata.integers(&key("token_type")).unwrap_or_default();
        let is_added = |(spelling, &kind): (&str, &i64)| kind == 4 && !spelling.contains("[PAD");
        if tokens.iter().zip(types).any(is_added) {
            return Err("the tokenizer's added tokens are not supported".into());
        }
        // GGUF marks the pieces that start a word, and not those that go on with one.
        let pieces = tokens.iter().zip(0..).map(|(spelling, token)| {
            let first = spelling.strip_prefix('▁').filter(|rest| !rest.is_empty());
            (first.is_none(), first.unwrap_or(spelling), token)
        });
        let unknown = metadata.integer(&key("unknown_token_id")).and_then(|it| it.try_into().ok());
        let plain = Self::new(pieces, unknown.ok_or_else(|| missing("unknown_token_id"))?);
        // Older files do not say, but only a cased vocabulary has capitals.
        let lowercases = metadata.flag(&key("normalizer.lowercase"));
        let lowercases = lowercases.unwrap_or(!plain.pieces[0].contains_key("A"));
        let strips_accents = metadata.flag(&key("normalizer.strip_accents")).unwrap_or(lowercases);
        Ok(Self { lowercases, strips_accents, ..plain })
    }

    /// Of each piece: whether it goes on with a word, its text, and its token.
    fn new<'a>(all: impl Iterator<Item = (bool, &'a str, u32)>, unknown: u32) -> Self {
        let (mut pieces, mut longest_piece) = (<[HashMap<_, _>; 2]>::default(), 0);
        for (goes_on, text, token) in all {
            pieces[usize::from(goes_on)].insert(text.into(), token);
            longest_piece = text.len().max(longest_piece);
        }
        Self {
            pieces,
            longest_piece,
            longest_word: LONGEST_WORD,
            unknown,
            lowercases: true,
            strips_accents: true,
            isolates_ideographs: true,
        }
    }

    /// It adds no token, and the spelling of a special token is text like any other.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        let (mut tokens, mut word) = (Vec::with_capacity(text.len() / 4), String::new());
        let mut take = |character: char| {
            let stands_alone = match class(character) {
                Some(Class::Ideograph) => self.isolates_ideographs,
                class => class == Some(Class::Punctuation),
            };
            if !stands_alone && !character.is_whitespace() {
                return word.push(character);
            }
            self.encode_word(&word, &mut tokens);
            word.clear();
            if stands_alone {
                self.encode_word(character.encode_utf8(&mut [0; 4]), &mut tokens);
            }
        };
        let fold_case = |character: char| match self.lowercases {
            true => character.to_lowercase().for_each(&mut take),
            false => take(character),
        };
        // The space ends the last word.
        let visible = text.chars().filter(|&it| class(it) != Some(Class::Invisible)).chain([' ']);
        if self.strips_accents && !text.is_ascii() {
            visible.nfd().filter(|&it| class(it) != Some(Class::Accent)).for_each(fold_case);
        } else {
            visible.for_each(fold_case);
        }
        tokens
    }

    /// Takes the longest piece again and again. Where none fits, the whole word is unknown.
    fn encode_word(&self, word: &str, tokens: &mut Vec<u32>) {
        if word.chars().count() > self.longest_word {
            return tokens.push(self.unknown);
        }
        let (first, mut rest) = (tokens.len(), word);
        while !rest.is_empty() {
            let pieces = &self.pieces[usize::from(tokens.len() > first)];
            let mut ends = (1..=rest.len().min(self.longest_piece)).rev();
            let found = ends.find_map(|end| Some((end, *pieces.get(rest.get(..end)?)?)));
            let Some((end, token)) = found else {
                tokens.truncate(first);
                return tokens.push(self.unknown);
            };
            tokens.push(token);
            rest = &rest[end..];
        }
    }
}

fn class(character: char) -> Option<Class> {
    match character {
        '\t' | '\n' | '\r' => None,
        _ if character.is_ascii_punctuation() => Some(Class::Punctuation),
        ' '..='~' => None,
        _ => CLASSES.of(character),
    }
}
