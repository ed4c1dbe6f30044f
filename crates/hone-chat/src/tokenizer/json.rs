//! A tokenizer from a `tokenizer.json`.

use serde_json::Value;

use super::vocabulary::{Alphabet, TokenKind, Vocabulary, byte_of};
use super::{Merges, PreTokenizer, Rules, SpacePrefix, Tokenizer};

/// Far above any real vocabulary. Ids are indices, so a wild one would take all memory.
const MAX_TOKENS: u64 = 1 << 22;

impl Tokenizer {
    pub fn from_json(file: &Value) -> Result<Self, String> {
        let model = &file["model"];
        let (Some(spellings), Some(pairs)) =
            (model["vocab"].as_object(), model["merges"].as_array())
        else {
            return Err(format!("the tokenizer is {}, and only BPE is supported", model["type"]));
        };
        let (alphabet, pre_tokenizer) = match model["byte_fallback"] == true {
            true => (Alphabet::Characters, PreTokenizer::Lines),
            false => {
                (Alphabet::Bytes, pre_tokenizer(steps(&file["pre_tokenizer"], "pretokenizers"))?)
            }
        };
        check_settings(file)?;
        let by_characters = alphabet == Alphabet::Characters;

        let merged = spellings.iter().map(|(spelling, id)| {
            let is_byte = by_characters && byte_of(spelling).is_some();
            (id, spelling.as_str(), if is_byte { TokenKind::Byte } else { TokenKind::Text })
        });
        let added = added_tokens(file).map(|token| {
            let spelling = token["content"].as_str().unwrap_or_default();
            let kind = match token["special"] == true {
                true => TokenKind::Control,
                // Gemma lists its runs of spaces here, but reaches them by merging.
                false if by_characters && spelling.starts_with('▁') => TokenKind::Text,
                false => TokenKind::Added,
            };
            (&token["id"], spelling, kind)
        });
        let mut tokens = Vec::new();
        for (id, spelling, kind) in merged.chain(added) {
            let index = id.as_u64().filter(|&id| id < MAX_TOKENS);
            let index = index.ok_or_else(|| format!("the token id {id} is out of range"))? as usize;
            tokens.resize(tokens.len().max(index + 1), ("", TokenKind::Unused));
            tokens[index] = (spelling, kind);
        }
        let vocabulary = Vocabulary::new(alphabet, tokens.into_iter());

        let pairs = pairs.iter().filter_map(|pair| match pair {
            Value::String(pair) => pair.split_once(' '),
            _ => pair[0].as_str().zip(pair[1].as_str()),
        });
        let merges = Merges::listed(&vocabulary, pairs);
        let normalizers = steps(&file["normalizer"], "normalizers");
        let normalizes = |kind: &str| normalizers.iter().any(|step| step["type"] == kind);
        let flagged = |flag: &str| {
            let tokens = added_tokens(file).filter(|token| token[flag] == true);
            tokens.filter_map(|token| u32::try_from(token["id"].as_u64()?).ok()).collect()
        };
        let rules = Rules {
            pre_tokenizer,
            whole_words: model["ignore_merges"] == true,
            nfc: normalizes("NFC"),
            space_prefix: match normalizes("Prepend") {
                true => SpacePrefix::Always,
                false => space_prefix(steps(&file["pre_tokenizer"], "pretokenizers"))?,
            },
            strip_left: flagged("lstrip"),
            strip_right: flagged("rstrip"),
        };
        Self::new(vocabulary, merges, rules)
    }
}

fn added_tokens(file: &Value) -> impl Iterator<Item = &Value> {
    file["added_tokens"].as_array().into_iter().flatten()
}

/// Refuses what would give other tokens than hone does.
fn check_settings(file: &Value) -> Result<(), String> {
    let refuse = |name: &str| Err(format!("the tokenizer's setting {name} is not supported"));
    for name in ["continuing_subword_prefix", "end_of_word_suffix"] {
        if file["model"][name].as_str().is_some_and(|affix| !affix.is_empty()) {
            return refuse(name);
        }
    }
    if added_tokens(file).any(|token| token["single_word"] == true) {
        return refuse("single_word");
    }
    let normalizers = steps(&file["normalizer"], "normalizers");
    for step in normalizers.iter().chain(steps(&file["pre_tokenizer"], "pretokenizers")) {
        match step["type"].as_str() {
            None | Some("NFC" | "ByteLevel" | "Digits" | "Split" | "Metaspace") => {}
            Some("Prepend") if step["prepend"] == "▁" => {}
            Some("Replace") if step["pattern"]["String"] == " " && step["content"] == "▁" => {}
            Some(other) => return refuse(other),
        }
    }
    Ok(())
}

fn space_prefix(steps: &[Value]) -> Result<SpacePrefix, String> {
    let scheme = steps.iter().find_map(|step| step["prepend_scheme"].as_str());
    match (scheme, steps.iter().position(|step| step["add_prefix_space"] == true)) {
        (Some(scheme), _) => SpacePrefix::of_scheme(scheme),
        (None, None) => Ok(SpacePrefix::Never),
        (None, Some(0)) => Ok(SpacePrefix::WhereMissing),
        // After another step, every word would get one.
        (None, Some(_)) => Err("the tokenizer's setting add_prefix_space is not supported".into()),
    }
}

fn steps<'a>(stage: &'a Value, list: &str) -> &'a [Value] {
    stage[list].as_array().map_or(std::slice::from_ref(stage), Vec::as_slice)
}

/// Recognises a splitting rule by the parts in which the known ones differ.
fn pre_tokenizer(steps: &[Value]) -> Result<PreTokenizer, String> {
    const CONTRACTIONS: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)|";
    const BLANKS: &str = r"*|\s*[\r\n]+|\s+(?!\S)|\s+";
    let patterns: Vec<&str> =
        steps.iter().filter_map(|step| step["pattern"]["Regex"].as_str()).collect();
    let has = |kind: &str| steps.iter().any(|step| step["type"] == kind);
    let like_llama = |pattern: &str| pattern.starts_with(CONTRACTIONS) && pattern.ends_with(BLANKS);
    Ok(match patterns[..] {
        [] if has("ByteLevel") && has("Digits") => PreTokenizer::SmolLm,
        [] if has("ByteLevel") => PreTokenizer::Gpt2,
        [r"\p{N}{1,3}", rest] if like_llama(rest) => PreTokenizer::MiniCpm5,
        [one] if like_llama(one) && one.contains(r"\p{L}+|\p{N}{1,3}|") => PreTokenizer::Llama3,
        [one] if like_llama(one) && one.contains(r"\p{L}+|\p{N}|") => PreTokenizer::Qwen2,
        [one] if like_llama(one) && one.contains(r"[\p{L}\p{M}]+|\p{N}|") => PreTokenizer::Qwen35,
        [one] if one.ends_with(BLANKS) && one.contains(r"\p{Lo}\p{M}]*|\p{N}|") => {
            PreTokenizer::Pixtral
        }
        [one] if one.ends_with(BLANKS) && one.contains(r"|'d)?|\p{N}{1,3}|") => {
            PreTokenizer::Llama4
        }
        _ => return Err(format!("the tokenizer's splitting rule {patterns:?} is not supported")),
    })
}
