//! A text, or a query with a document, as the tokens that an encoder was trained on.

use std::path::Path;

use hone_chat::{OpenError, Tokenizer, WordPiece};
use hone_weights::{Metadata, read_json, read_optional_json};
use serde_json::Value;

use crate::Sequence;

/// From its model card. A GGUF file may have its own.
const QWEN3_RERANKER_PROMPT: &str = "<|im_start|>system\nJudge whether the Document meets the \
    requirements based on the Query and the Instruct provided. Note that the answer can only be \
    \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n<Instruct>: Given a web search query, retrieve \
    relevant passages that answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n\
    <|im_start|>assistant\n<think>\n\n</think>\n\n";

pub struct EncoderTokenizer {
    kind: Kind,
    /// The special tokens around a text.
    start: Vec<u32>,
    end: Vec<u32>,
    /// sentence-transformers may do this before the tokenizer's own steps.
    lowercases: bool,
}

enum Kind {
    Bert(WordPiece),
    /// With a reranker's prompt before the query, between it and the document, and after that.
    Qwen(Box<Tokenizer>, [String; 3]),
}

impl EncoderTokenizer {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        if !path.is_dir() {
            return Self::from_gguf(&Metadata::read(path)?)
                .map_err(|problem| OpenError::Tokenizer { path: path.into(), problem });
        }
        let is_qwen = read_json(&path.join("config.json"))?["model_type"] == "qwen3";
        let settings = read_optional_json(&path.join("sentence_bert_config.json"))?;
        let path = path.join("tokenizer.json");
        let tokenizer = Self::from_json(&read_json(&path)?, is_qwen)
            .map_err(|problem| OpenError::Tokenizer { path, problem })?;
        Ok(Self { lowercases: settings["do_lower_case"] == true, ..tokenizer })
    }

    fn from_gguf(metadata: &Metadata) -> Result<Self, String> {
        let token = |name: &str| {
            let id = metadata.integer(&format!("tokenizer.ggml.{name}_token_id"))?;
            u32::try_from(id).ok()
        };
        if metadata.string("general.architecture") != Some("qwen3") {
            let kind = Kind::Bert(WordPiece::from_gguf(metadata)?);
            let (start, end) = (token("cls").or(token("bos")))
                .zip(token("seperator").or(token("eos")))
                .ok_or("the file does not name its [CLS] and [SEP] tokens")?;
            return Ok(Self { kind, start: vec![start], end: vec![end], lowercases: false });
        }
        let prompt = metadata.string("tokenizer.chat_template.rerank");
        let kind = Kind::qwen(Tokenizer::from_gguf(metadata)?, prompt)?;
        let [start, end] = ["bos", "eos"].map(|name| {
            let is_added = metadata.flag(&format!("tokenizer.ggml.add_{name}_token")) == Some(true);
            Vec::from_iter(token(name).filter(|_| is_added))
        });
        Ok(Self { kind, start, end, lowercases: false })
    }

    fn from_json(file: &Value, is_qwen: bool) -> Result<Self, String> {
        let kind = match is_qwen {
            true => Kind::qwen(Tokenizer::from_json(file)?, None)?,
            false => Kind::Bert(WordPiece::from_json(file)?),
        };
        let [start, end] = special_tokens(&file["post_processor"])?;
        Ok(Self { kind, start, end, lowercases: false })
    }

    /// Cut to at most `limit` tokens, if that leaves room for any text.
    pub fn text(&self, text: &str, limit: usize) -> Sequence {
        let lowercase = self.lowercases.then(|| text.to_lowercase());
        let text = lowercase.as_deref().unwrap_or(text);
        let mut tokens = match &self.kind {
            Kind::Bert(pieces) => pieces.encode(text),
            Kind::Qwen(tokenizer, _) => tokenizer.encode_parts(&[(text, false)]),
        };
        tokens.truncate(limit.saturating_sub(self.start.len() + self.end.len()).max(1));
        [&self.start[..], &tokens, &self.end].concat().into()
    }

    /// The same for tokens that a caller has made. Those that end a text stay at the end.
    pub fn cut(&self, mut tokens: Vec<u32>, limit: usize) -> Sequence {
        let kept = if tokens.ends_with(&self.end) { self.end.len() } else { 0 };
        let end = tokens.len() - kept;
        tokens.drain(limit.saturating_sub(kept).max(1).min(end)..end);
        tokens.into()
    }

    /// Makes the sequence of this query with a document, cut in the same way.
    pub fn pairs<'a>(&'a self, query: &'a str, limit: usize) -> Box<dyn Fn(&str) -> Sequence + 'a> {
        match &self.kind {
            Kind::Bert(pieces) => {
                let query = pieces.encode(query);
                let room = limit.saturating_sub(self.start.len() + 2 * self.end.len()).max(2);
                Box::new(move |document| {
                    let document = pieces.encode(document);
                    let [first, second] = cut_the_longer([query.len(), document.len()], room);
                    let (start, end) = (&self.start[..], &self.end[..]);
                    Sequence {
                        tokens: [start, &query[..first], end, &document[..second], end].concat(),
                        second_text: Some(start.len() + first + end.len()),
                    }
                })
            }
            Kind::Qwen(tokenizer, [before, between, after]) => {
                let with = move |document: &str| {
                    let parts =
                        [(&**before, true), (query, false), (between, true), (document, false)];
                    tokenizer.encode_parts(&parts)
                };
                // Only the document is cut, since a score without any of it would mean nothing.
                let (least, end) = (with("").len() + 1, tokenizer.encode(after));
                Box::new(move |document| {
                    let mut tokens = with(document);
                    tokens.truncate(limit.saturating_sub(end.len()).max(least));
                    tokens.extend(&end);
                    tokens.into()
                })
            }
        }
    }
}

impl Kind {
    fn qwen(tokenizer: Tokenizer, prompt: Option<&str>) -> Result<Self, String> {
        let parts = prompt.unwrap_or(QWEN3_RERANKER_PROMPT).split_once("{query}");
        let parts = parts.and_then(|(before, rest)| Some((before, rest.split_once("{document}")?)));
        let (before, (between, after)) =
            parts.ok_or("the rerank template must have {query}, and after it {document}")?;
        Ok(Self::Qwen(tokenizer.into(), [before, between, after].map(String::from)))
    }
}

/// The lengths that fit in `room`, as transformers' `longest_first` has them.
fn cut_the_longer(lengths @ [first, second]: [usize; 2], room: usize) -> [usize; 2] {
    if first + second <= room {
        return lengths;
    }
    let shorter = first.min(second).min(room / 2);
    if first > second { [room - shorter, shorter] } else { [shorter, room - shorter] }
}

/// What a `post_processor` puts before a single text, and after it.
fn special_tokens(processor: &Value) -> Result<[Vec<u32>; 2], String> {
    let token = |id: &Value| u32::try_from(id.as_u64()?).ok();
    let mut sides = [Vec::new(), Vec::new()];
    let steps = processor["processors"].as_array();
    for step in steps.map_or(std::slice::from_ref(processor), Vec::as_slice) {
        match step["type"].as_str() {
            None | Some("ByteLevel") => {}
            Some("BertProcessing") => {
                sides = ["cls", "sep"].map(|name| Vec::from_iter(token(&step[name][1])));
            }
            Some("TemplateProcessing") => {
                let mut side = 0;
                for part in step["single"].as_array().into_iter().flatten() {
                    let Some(name) = part["SpecialToken"]["id"].as_str() else {
                        side = 1;
                        continue;
                    };
                    let ids = step["special_tokens"][name]["ids"].as_array();
                    sides[side].extend(ids.into_iter().flatten().filter_map(token));
                }
            }
            Some(other) => return Err(format!("the tokenizer's setting {other} is not supported")),
        }
    }
    Ok(sides)
}
