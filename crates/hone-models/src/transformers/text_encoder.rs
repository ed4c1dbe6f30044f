//! What makes a folder an embedding or reranking model: sentence-transformers' files, or a head.

use std::path::Path;

use hone_weights::{FileError, Gguf, Tensor, Value, read_json};
use serde_json::Value as Json;

use super::{HEAD, bert};
use crate::families::qwen::QWEN3;
use crate::keys::{NORMALIZES, USUAL_LENGTH, pooling_type};
use crate::{ModelError, Purpose, Reason};

/// Each mode's name, its older flag, and GGUF's number.
const POOLINGS: [(&str, &str, i64); 3] = [
    ("mean", "pooling_mode_mean_tokens", pooling_type::MEAN),
    ("cls", "pooling_mode_cls_token", pooling_type::FIRST),
    ("lasttoken", "pooling_mode_lasttoken", pooling_type::LAST),
];

pub fn purpose(folder: &Path) -> Purpose {
    let [config, modules] =
        ["config.json", "modules.json"].map(|name| optional(folder, name).unwrap_or_default());
    let is_bert = bert::TYPES.iter().any(|(kind, _)| config["model_type"] == *kind);
    let class = config["architectures"][0].as_str().unwrap_or_default();
    let has = |wanted| listed(&modules).any(|(kind, _)| kind == wanted);
    match () {
        () if class.ends_with("ForSequenceClassification") || has("LogitScore") => {
            Purpose::Reranking
        }
        () if config["model_type"] == QWEN3.name && is_qwen3_reranker(folder) => Purpose::Reranking,
        () if is_bert || has("Pooling") => Purpose::Embedding,
        () => Purpose::Chat,
    }
}

pub fn open(folder: &Path) -> Result<Gguf, ModelError> {
    let (json, purpose) = (read_json(&folder.join("config.json"))?, purpose(folder));
    let refuse = |reason: Reason| reason.at(folder);
    if super::packing(&json).map_err(refuse)?.is_some() {
        return Err(refuse(Reason::Unsupported("MLX or AWQ packing of a text encoder".into())));
    }
    let kind = json["model_type"].as_str().unwrap_or_default().to_owned();
    let mut gguf = match bert::TYPES.into_iter().find(|(known, _)| *known == kind) {
        Some((_, architecture)) => bert::open(folder, json, architecture, purpose)?,
        None if kind == QWEN3.name => open_qwen3(folder, &json, purpose)?,
        None => return Err(refuse(Reason::EncoderArchitecture(kind))),
    };
    let architecture = gguf.metadata.string("general.architecture").unwrap_or_default().to_owned();
    let mut set = |key: &str, value| {
        gguf.metadata.insert(&format!("{architecture}.{key}"), Value::Integer(value));
    };
    let length = |file, key| Ok::<_, FileError>(optional(folder, file)?[key].as_i64());
    let usual = length("sentence_bert_config.json", "max_seq_length")?;
    let usual = usual.or(length("tokenizer_config.json", "model_max_length")?);
    usual.into_iter().for_each(|length| set(USUAL_LENGTH, length));

    // Without any modules, sentence-transformers takes the mean.
    let (mut pooling, mut normalizes) = (pooling_type::MEAN, false);
    for (kind, place) in listed(&optional(folder, "modules.json")?) {
        match (kind, purpose) {
            ("Transformer", _) | ("LogitScore", Purpose::Reranking) => {}
            ("Normalize", Purpose::Embedding) => normalizes = true,
            ("Pooling", Purpose::Embedding) => {
                let path = folder.join(place).join("config.json");
                pooling = pooling_mode(&read_json(&path)?).map_err(|reason| reason.at(&path))?;
            }
            _ => return Err(refuse(Reason::Unsupported(format!("the module {kind}")))),
        }
    }
    set("pooling_type", if purpose == Purpose::Reranking { pooling_type::RANK } else { pooling });
    set(NORMALIZES, normalizes.into());
    let settings = optional(folder, "config_sentence_transformers.json")?;
    let prompt = settings["default_prompt_name"].as_str().map(|name| &settings["prompts"][name]);
    if purpose == Purpose::Embedding && prompt.is_some_and(|prompt| prompt != "") {
        return Err(refuse(Reason::Unsupported("default_prompt_name".into())));
    }
    Ok(gguf)
}

fn open_qwen3(folder: &Path, json: &Json, purpose: Purpose) -> Result<Gguf, ModelError> {
    let refuse = |what: &str| Reason::Unsupported(what.into()).at(folder);
    if json["is_causal"] == false || json["use_bidirectional_attention"] == true {
        return Err(refuse("bidirectional qwen3"));
    }
    if purpose == Purpose::Reranking && !is_qwen3_reranker(folder) {
        return Err(refuse("a reranker with another prompt than Qwen3-Reranker's"));
    }
    let mut gguf = super::open(folder)?;
    if purpose == Purpose::Reranking {
        let head = match gguf.tensors.iter().position(|it| it.name() == "score.weight") {
            Some(score) => gguf.tensors.remove(score),
            None => yes_and_no(&gguf.tensors, &read_json(&folder.join("tokenizer.json"))?)
                .ok_or_else(|| refuse("a reranker that cannot say \"yes\" and \"no\""))?,
        };
        gguf.tensors.push(head.renamed("cls.output.weight"));
    }
    Ok(gguf)
}

/// These two rows of the head.
fn yes_and_no(tensors: &[Tensor], tokenizer: &Json) -> Option<Tensor> {
    let find = |name| tensors.iter().find(|it| it.name() == name);
    let head = find(HEAD).or(find("token_embd.weight"))?;
    let row = |word: &str| {
        let token = tokenizer["model"]["vocab"][word].as_u64()? as usize;
        Some(head.part(word, token..token.checked_add(1)?)?.to_f32())
    };
    Some(Tensor::from_f32("", &[head.columns(), 2], &[row("yes")?, row("no")?].concat()))
}

/// Its first release has the files of a chat model, so only its name tells. In the hub's cache,
/// that is two folders up.
fn is_qwen3_reranker(folder: &Path) -> bool {
    let is_snapshot = folder.parent().is_some_and(|parent| parent.ends_with("snapshots"));
    let named = folder.ancestors().nth(if is_snapshot { 2 } else { 0 }).and_then(Path::file_name);
    let template = std::fs::read_to_string(folder.join("chat_template.jinja")).unwrap_or_default();
    named.is_some_and(|name| name.to_string_lossy().to_lowercase().contains("qwen3-reranker"))
        || template.contains("Judge whether the Document meets the requirements")
}

fn pooling_mode(config: &Json) -> Result<i64, Reason> {
    let flags = config.as_object().into_iter().flatten();
    let flags = flags.filter(|(key, value)| key.starts_with("pooling_mode_") && **value == true);
    let modes: Vec<&str> = match &config["pooling_mode"] {
        Json::String(mode) => vec![mode],
        Json::Array(modes) => modes.iter().filter_map(Json::as_str).collect(),
        _ => flags.map(|(key, _)| key.as_str()).collect(),
    };
    let known = POOLINGS.into_iter().find(|&(name, flag, _)| modes == [name] || modes == [flag]);
    known.map(|it| it.2).ok_or_else(|| Reason::Unsupported(format!("the pooling {modes:?}")))
}

/// The class of each module, with its folder.
fn listed(modules: &Json) -> impl Iterator<Item = (&str, &str)> {
    modules.as_array().into_iter().flatten().map(|module| {
        let [class, place] = ["type", "path"].map(|key| module[key].as_str().unwrap_or_default());
        (class.rsplit('.').next().unwrap_or(class), place)
    })
}

fn optional(folder: &Path, name: &str) -> Result<Json, FileError> {
    let path = folder.join(name);
    if path.exists() { read_json(&path) } else { Ok(Json::Null) }
}
