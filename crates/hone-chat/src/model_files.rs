//! Reads the tokenizer, templates and generation defaults from a GGUF file or a model's folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hone_weights::{FileError, Metadata, read_json, read_optional_json};
use serde_json::{Value, json};

use crate::infill::InfillTokens;
use crate::{Sampling, Tokenizer};

/// Each token's name in templates, and in GGUF.
const NAMED_TOKENS: [(&str, &str); 7] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("sep_token", "seperator"),
    ("pad_token", "padding"),
    ("cls_token", "cls"),
    ("mask_token", "mask"),
];
/// These settings of `generation_config.json` rule tokens in or out, in ways that hone lacks.
const REFUSED_SETTINGS: [&str; 6] = [
    "begin_suppress_tokens",
    "bad_words_ids",
    "sequence_bias",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "force_words_ids",
];

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{}: {problem}", .path.display())]
    Tokenizer { path: PathBuf, problem: String },
    #[error("{}: the chat template cannot be used: {problem}", .path.display())]
    Template { path: PathBuf, problem: String },
}

impl OpenError {
    /// The user's next step.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::File(error) => error.hint(),
            Self::Tokenizer { .. } => Some("use a model of a family that hone supports".into()),
            Self::Template { .. } => {
                Some("set `template` for this model in config.toml to a working Jinja file".into())
            }
        }
    }
}

pub(crate) struct ModelFiles {
    pub architecture: String,
    pub tokenizer: Tokenizer,
    /// The rows of the embedding, which may be more than the tokenizer has.
    pub vocabulary: usize,
    pub template: Option<String>,
    /// Replaces `template` in a conversation with tools.
    pub tool_template: Option<String>,
    /// Each by its name in templates, such as `pad_token`, with its spelling.
    pub named_tokens: Vec<(String, String)>,
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    pub adds_bos: bool,
    pub adds_eos: bool,
    pub stop_tokens: Vec<u32>,
    pub suppressed_tokens: Vec<u32>,
    pub infill: Option<InfillTokens>,
    pub sampling: Sampling,
}

impl ModelFiles {
    pub fn read(path: &Path) -> Result<Self, OpenError> {
        if path.is_dir() {
            return Self::from_folder(path);
        }
        Self::from_gguf(&Metadata::read(path)?)
            .map_err(|problem| OpenError::Tokenizer { path: path.into(), problem })
    }

    pub fn from_gguf(metadata: &Metadata) -> Result<Self, String> {
        let tokenizer = Tokenizer::from_gguf(metadata)?;
        let vocabulary = tokenizer.vocabulary_size();
        let known = |id: i64| u32::try_from(id).ok().filter(|&id| (id as usize) < vocabulary);
        let token =
            |name: &str| known(metadata.integer(&format!("tokenizer.ggml.{name}_token_id"))?);
        let list = |name: &str| {
            let ids = metadata.integers(&format!("tokenizer.ggml.{name}")).unwrap_or_default();
            ids.iter().filter_map(move |&id| known(id))
        };
        let named = |(name, key): (&str, _)| Some((name.into(), tokenizer.decode(&[token(key)?])));
        let named_tokens = NAMED_TOKENS.into_iter().filter_map(named).collect();
        let stops = ["eos", "eot", "eom"].into_iter().filter_map(token);
        let setting = |name: &str| metadata.float(&format!("general.sampling.{name}"));
        let usually_adds_bos = metadata.string("tokenizer.ggml.model") != Some("gpt2")
            || matches!(
                metadata.string("tokenizer.ggml.pre"),
                Some("llama-bpe" | "lfm2" | "tekken")
            );
        Ok(Self {
            architecture: metadata.string("general.architecture").unwrap_or_default().into(),
            infill: InfillTokens::find(&tokenizer, token),
            tokenizer,
            vocabulary,
            template: metadata.string("tokenizer.chat_template").map(str::to_owned),
            tool_template: metadata.string("tokenizer.chat_template.tool_use").map(str::to_owned),
            named_tokens,
            bos: token("bos"),
            eos: token("eos"),
            adds_bos: metadata.flag("tokenizer.ggml.add_bos_token").unwrap_or(usually_adds_bos),
            adds_eos: metadata.flag("tokenizer.ggml.add_eos_token").unwrap_or(false),
            stop_tokens: stops.chain(list("eos_token_ids")).collect(),
            suppressed_tokens: list("suppress_tokens").collect(),
            sampling: sampling(["temp", "top_k", "top_p", "min_p", "penalty_repeat"].map(setting)),
        })
    }

    fn from_folder(folder: &Path) -> Result<Self, OpenError> {
        let optional = |name: &str| read_optional_json(&folder.join(name));
        let path = folder.join("tokenizer.json");
        let description = read_json(&path)?;
        let tokenizer = Tokenizer::from_json(&description)
            .map_err(|problem| OpenError::Tokenizer { path, problem })?;
        let settings = optional("tokenizer_config.json")?;
        let generation = optional("generation_config.json")?;
        let config = optional("config.json")?;
        let text_config = config.get("text_config").unwrap_or(&config);

        let is_set = |name: &&str| !generation[name].is_null() && generation[name] != json!([]);
        if let Some(name) = REFUSED_SETTINGS.into_iter().find(is_set) {
            let problem = format!("the setting {name} is not supported");
            let path = folder.join("generation_config.json");
            return Err(OpenError::Tokenizer { path, problem });
        }

        let legacy = optional("chat_template.json")?;
        let find_template = |file: &str, name: &str| match folder.join(file) {
            path if path.exists() => read_template(&path).map(Some),
            _ => Ok(named_template(&settings, name).or(named_template(&legacy, name))),
        };
        let template = find_template("chat_template.jinja", "default")?;
        let tool_template = find_template("additional_chat_templates/tool_use.jinja", "tool_use")?;
        let naming = [
            &optional("special_tokens_map.json")?,
            &settings["extra_special_tokens"],
            &settings["model_specific_special_tokens"],
            &settings,
        ];
        let named_tokens: BTreeMap<_, _> = naming.into_iter().flat_map(named_tokens).collect();
        let token = |name: &str| tokenizer.added_token(named_tokens.get(name)?);
        let (bos, eos) = (token("bos_token"), token("eos_token"));
        let listed_stops =
            ids(&generation["eos_token_id"]).chain(ids(&text_config["eos_token_id"]));
        let processor = &description["post_processor"];
        let processors = processor["processors"].as_array().into_iter().flatten();
        let mut processors = processors.chain([processor]);
        let starts_with_token = |step: &Value| step["single"][0]["SpecialToken"].is_object();
        let ends_with_token = |step: &Value| {
            let last = step["single"].as_array().and_then(|parts| parts.last());
            last.is_some_and(|part| part["SpecialToken"].is_object())
        };
        let rows =
            ["unpadded_vocab_size", "vocab_size"].iter().find_map(|&key| text_config[key].as_u64());
        let rows = rows.filter(|&rows| rows < 1 << 24);
        let names = ["temperature", "top_k", "top_p", "min_p", "repetition_penalty"];
        Ok(Self {
            architecture: text_config["model_type"].as_str().unwrap_or_default().into(),
            vocabulary: rows.map_or(tokenizer.vocabulary_size(), |rows| rows as usize),
            infill: InfillTokens::find(&tokenizer, |_| None),
            tokenizer,
            template,
            tool_template,
            named_tokens: named_tokens.into_iter().collect(),
            bos,
            eos,
            adds_bos: processors.clone().any(starts_with_token)
                || settings["add_bos_token"] == true,
            adds_eos: processors.any(ends_with_token) || settings["add_eos_token"] == true,
            stop_tokens: listed_stops.chain(eos).collect(),
            suppressed_tokens: ids(&generation["suppress_tokens"]).collect(),
            sampling: sampling(names.map(|name| generation[name].as_f64())),
        })
    }
}

fn sampling([temperature, top_k, top_p, min_p, repetition]: [Option<f64>; 5]) -> Sampling {
    let narrow = |value: Option<f64>| value.map(|value| value as f32);
    Sampling {
        temperature: narrow(temperature),
        top_k: top_k.map(|top_k| top_k as usize),
        top_p: narrow(top_p),
        min_p: narrow(min_p),
        repetition_penalty: narrow(repetition),
        ..Sampling::default()
    }
}

/// One id, or a list of them.
fn ids(value: &Value) -> impl Iterator<Item = u32> {
    let ids = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok())
}

/// The entries such as `"pad_token": "<pad>"`.
fn named_tokens(file: &Value) -> impl Iterator<Item = (String, String)> {
    let entries = file.as_object().into_iter().flatten();
    entries.filter(|(name, _)| name.ends_with("_token")).filter_map(|(name, token)| {
        Some((name.clone(), token.as_str().or(token["content"].as_str())?.into()))
    })
}

fn named_template(file: &Value, name: &str) -> Option<String> {
    let template = match &file["chat_template"] {
        Value::Array(named) => &named.iter().find(|entry| entry["name"] == name)?["template"],
        only if name == "default" => only,
        _ => return None,
    };
    template.as_str().map(str::to_owned)
}

pub(crate) fn read_template(path: &Path) -> Result<String, OpenError> {
    hone_files::text::read_file(path)
        .map_err(|error| OpenError::Template { path: path.into(), problem: error.to_string() })
}
