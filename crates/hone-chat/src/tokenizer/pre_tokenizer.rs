//! Pre-tokenization: cutting text into words, as each family's regular expression does.

use std::sync::LazyLock;

use super::character_classes::CharacterClasses;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PreTokenizer {
    Gpt2,
    /// Each digit alone, and `Gpt2` between them.
    SmolLm,
    /// A word takes one symbol before it, punctuation takes the line ends after it, and digits go
    /// in threes.
    Llama3,
    /// Digits in threes first, and `Llama3` between them.
    MiniCpm5,
    /// `Llama3` with each digit alone.
    Qwen2,
    /// `Qwen2` with combining marks as letters.
    Qwen35,
    /// `Qwen2` with no contractions, and a cut where lower case turns to upper.
    Pixtral,
    /// `Pixtral` with digits in threes, and a contraction as the end of its word.
    Llama4,
    /// For vocabularies that merge across words. No token holds both a line end and other text.
    Lines,
}

/// A set of character classes.
type Classes = u8;
const UPPER: Classes = 1;
const LOWER: Classes = 2;
const CASELESS: Classes = 4;
const MARK: Classes = 8;
const NUMBER: Classes = 16;
const SPACE: Classes = 32;
const LINE_END: Classes = 64;
const SIGN: Classes = 128;
const LETTER: Classes = UPPER | LOWER | CASELESS;
const BLANK: Classes = SPACE | LINE_END;

impl PreTokenizer {
    pub fn split<'a>(self, mut text: &'a str, word: &mut dyn FnMut(&'a str)) {
        let (digits, between) = match self {
            Self::SmolLm => (1, Self::Gpt2),
            Self::MiniCpm5 => (3, Self::Llama3),
            _ => (0, self),
        };
        while !text.is_empty() {
            let (mut run, rest) = text.split_at(span(text, if digits > 0 { !NUMBER } else { !0 }));
            while !run.is_empty() {
                let (first, others) = run.split_at(between.first_word(run));
                word(first);
                run = others;
            }
            let number;
            (number, text) = rest.split_at(number_length(rest, digits));
            if !number.is_empty() {
                word(number);
            }
        }
    }

    fn first_word(self, text: &str) -> usize {
        match self {
            Self::Lines => match text.starts_with('\n') {
                true => text.len() - text.trim_start_matches('\n').len(),
                false => text.find('\n').unwrap_or(text.len()),
            },
            Self::Gpt2 => gpt2_word(text),
            _ => self.llama3_word(text),
        }
    }

    fn llama3_word(self, text: &str) -> usize {
        let letters = if self == Self::Qwen35 { LETTER | MARK } else { LETTER };
        let is_cased = matches!(self, Self::Pixtral | Self::Llama4);
        let letter_run = |text: &str| if is_cased { cased_word(text) } else { span(text, letters) };
        if let Some(length) = contraction(text, true).filter(|_| !is_cased) {
            return length;
        }
        let leader = text.chars().next().filter(|&first| class(first) & (MARK | SPACE | SIGN) != 0);
        for start in [leader.map_or(0, char::len_utf8), 0] {
            if let length @ 1.. = letter_run(&text[start..]) {
                let ending = contraction(&text[start + length..], true);
                return start + length + ending.filter(|_| self == Self::Llama4).unwrap_or(0);
            }
        }
        let digits = if matches!(self, Self::Llama3 | Self::Llama4) { 3 } else { 1 };
        if let length @ 1.. = number_length(text, digits) {
            return length;
        }
        if let Some(end) = spaced_run(text, (MARK | SIGN) & !letters) {
            let trails = |c| matches!(c, '\r' | '\n') || (c == '/' && is_cased);
            return text.len() - text[end..].trim_start_matches(trails).len();
        }
        let blanks = span(text, BLANK);
        text[..blanks].rfind(['\r', '\n']).map_or_else(|| blank_word(text), |last| last + 1)
    }
}

fn gpt2_word(text: &str) -> usize {
    let run = || [LETTER, NUMBER, MARK | SIGN].into_iter().find_map(|set| spaced_run(text, set));
    contraction(text, false).or_else(run).unwrap_or_else(|| blank_word(text))
}

fn contraction(text: &str, any_case: bool) -> Option<usize> {
    let rest = text.strip_prefix('\'')?;
    let follows = |ending: &&str| {
        let found = rest.get(..ending.len()).unwrap_or_default();
        found == *ending || (any_case && found.eq_ignore_ascii_case(ending))
    };
    ["s", "t", "re", "ve", "m", "ll", "d"].into_iter().find(follows).map(|ending| 1 + ending.len())
}

/// Capitals and then small letters, where a caseless letter counts as either.
fn cased_word(text: &str) -> usize {
    let capitals = span(text, UPPER | CASELESS | MARK);
    match span(&text[capitals..], LOWER | CASELESS | MARK) {
        0 => match text[..capitals].trim_end_matches(|c| class(c) == UPPER).len() {
            0 => capitals,
            to_last_caseless => to_last_caseless,
        },
        small => capitals + small,
    }
}

/// A run of one set, with the space before it.
fn spaced_run(text: &str, set: Classes) -> Option<usize> {
    let start = usize::from(text.starts_with(' '));
    Some(start + span(&text[start..], set)).filter(|&end| end > start)
}

/// A run of whitespace leaves its last character to the word that follows.
fn blank_word(text: &str) -> usize {
    let blanks = span(text, BLANK);
    match text.floor_char_boundary(blanks - 1) {
        last if last > 0 && blanks < text.len() => last,
        _ => blanks,
    }
}

fn number_length(text: &str, digits: usize) -> usize {
    text.chars().take(digits).take_while(|&c| class(c) == NUMBER).map(char::len_utf8).sum()
}

fn span(text: &str, set: Classes) -> usize {
    text.find(|character| class(character) & set == 0).unwrap_or(text.len())
}

fn class(character: char) -> Classes {
    match character {
        'a'..='z' => LOWER,
        'A'..='Z' => UPPER,
        '0'..='9' => NUMBER,
        '\r' | '\n' => LINE_END,
        ' ' | '\t' | '\x0B' | '\x0C' => SPACE,
        '\0'..='\x7F' => SIGN,
        _ => CLASSES.of(character).unwrap_or(SIGN),
    }
}

static CLASSES: LazyLock<CharacterClasses<Classes>> = LazyLock::new(|| {
    CharacterClasses::new(&[
        (r"[\p{Lu}\p{Lt}]", UPPER),
        (r"\p{Ll}", LOWER),
        (r"[\p{Lm}\p{Lo}]", CASELESS),
        (r"\p{M}", MARK),
        (r"\p{N}", NUMBER),
        (r"\s", SPACE),
    ])
});
