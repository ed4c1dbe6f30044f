//! A tokenizer from a GGUF file's metadata.

use hone_weights::{Metadata, Value};

use super::vocabulary::{Alphabet, TokenKind, Vocabulary};
use super::{Merges, PreTokenizer, Rules, SpacePrefix, Tokenizer};

const PREFIX: &str = "tokenizer.ggml.";
/// Besides those that name a token.
const SUPPORTED: [&str; 13] = [
    "model",
    "pre",
    "tokens",
    "token_type",
    "scores",
    "merges",
    "add_bos_token",
    "add_eos_token",
    "add_space_prefix",
    "eos_token_ids",
    "metaspace.prepend_scheme",
    "normalizer.nfc",
    "suppress_tokens",
];
/// The first two serve pairs of texts. transformers does not clean the spaces of BPE either.
const IGNORED: [&str; 3] = ["token_type_count", "add_sep_token", "clean_spaces"];

impl Tokenizer {
    pub fn from_gguf(metadata: &Metadata) -> Result<Self, String> {
        let rules = rules(metadata)?;
        let alphabet = if rules.pre_tokenizer == PreTokenizer::Lines {
            Alphabet::Characters
        } else {
            Alphabet::Bytes
        };

        let tokens = metadata.strings(&key("tokens")).ok_or_else(|| missing("tokens"))?;
        let types = metadata.integers(&key("token_type")).unwrap_or_default();
        let kind = |token: usize| match types.get(token) {
            Some(2 | 3) => TokenKind::Control,
            Some(4) => TokenKind::Added,
            Some(5) => TokenKind::Unused,
            Some(6) => TokenKind::Byte,
            _ => TokenKind::Text,
        };
        let vocabulary = Vocabulary::new(alphabet, tokens.iter().zip((0..).map(kind)));

        let merges = if metadata.string(&key("model")) == Some("llama") {
            Merges::scored(metadata.floats(&key("scores")).ok_or_else(|| missing("scores"))?)
        } else {
            let pairs = metadata.strings(&key("merges")).ok_or_else(|| missing("merges"))?;
            Merges::listed(&vocabulary, pairs.iter().filter_map(|pair| pair.split_once(' ')))
        };
        Self::new(vocabulary, merges, rules)
    }
}

pub(super) fn key(name: &str) -> String {
    format!("{PREFIX}{name}")
}

pub(super) fn missing(name: &str) -> String {
    format!("the file has no {}", key(name))
}

fn rules(metadata: &Metadata) -> Result<Rules, String> {
    let model = metadata.string(&key("model")).ok_or_else(|| missing("model"))?;
    let pre_tokenizer = match model {
        "gpt2" => pre_tokenizer(metadata.string(&key("pre")).unwrap_or("gpt-2"))?,
        "llama" | "gemma4" => PreTokenizer::Lines,
        other => return Err(format!("the tokenizer {other:?} is not supported")),
    };
    if let Some((key, _)) = metadata.iter().find(|(key, value)| is_unknown(key) && is_on(value)) {
        return Err(format!("the tokenizer's setting {key} is not supported"));
    }
    let flag = |name| metadata.flag(&key(name));
    let space_prefix = match metadata.string(&key("metaspace.prepend_scheme")) {
        Some(scheme) => SpacePrefix::of_scheme(scheme)?,
        None if model == "llama" && flag("add_space_prefix") != Some(false) => SpacePrefix::Always,
        None => SpacePrefix::Never,
    };
    Ok(Rules {
        pre_tokenizer,
        whole_words: matches!(
            pre_tokenizer,
            PreTokenizer::Llama3
                | PreTokenizer::MiniCpm5
                | PreTokenizer::Pixtral
                | PreTokenizer::Llama4
        ),
        nfc: flag("normalizer.nfc").unwrap_or(false),
        space_prefix,
        strip_left: Vec::new(),
        strip_right: Vec::new(),
    })
}

fn is_unknown(key: &str) -> bool {
    key.strip_prefix(PREFIX).is_some_and(|name| {
        !(name.ends_with("_token_id") || SUPPORTED.contains(&name) || IGNORED.contains(&name))
    })
}

fn is_on(value: &Value) -> bool {
    match value {
        Value::Integer(number) => *number != 0,
        Value::Float(number) => *number != 0.0,
        Value::String(text) => !text.is_empty(),
        Value::Integers(list) => !list.is_empty(),
        Value::Floats(list) => !list.is_empty(),
        Value::Strings(list) => !list.is_empty(),
    }
}

fn pre_tokenizer(name: &str) -> Result<PreTokenizer, String> {
    Ok(match name {
        "gpt-2" => PreTokenizer::Gpt2,
        "smollm" | "starcoder" | "refact" => PreTokenizer::SmolLm,
        "llama-bpe" | "llama3" | "llama-v3" | "lfm2" | "smaug-bpe" => PreTokenizer::Llama3,
        "minicpm5" => PreTokenizer::MiniCpm5,
        "qwen2" | "deepseek-r1-qwen" => PreTokenizer::Qwen2,
        "qwen35" => PreTokenizer::Qwen35,
        "llama4" | "gpt-4o" | "inkling2" => PreTokenizer::Llama4,
        "pixtral" | "tekken" => PreTokenizer::Pixtral,
        other => return Err(format!("the tokenizer's splitting rule {other:?} is not supported")),
    })
}
