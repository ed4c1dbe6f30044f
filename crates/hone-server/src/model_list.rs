//! `/v1/models`, and finding one of its models by id or alias.

use axum::http::StatusCode;
use hone_embed::Purpose;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::{ModelInfo, Models};

/// How Claude Code's gateway names a local model.
pub(crate) const LOCAL_PREFIX: &str = "anthropic-local/";

/// The tag that Ollama's clients add to a name that has none.
pub(crate) const LATEST: &str = ":latest";

const PURPOSES: [Purpose; 3] = [Purpose::Chat, Purpose::Embedding, Purpose::Reranking];

/// Explains the name of a model that is for something else.
pub(crate) fn find_for(
    source: &dyn Models,
    name: Option<&str>,
    purpose: Purpose,
) -> Result<ModelInfo> {
    let not_found = match find(source.list_for(purpose), name) {
        Err(error) => error,
        found => return found,
    };
    let is_named = |it: &ModelInfo| name.is_some_and(|name| has_id(it, name));
    for other in PURPOSES {
        match source.list_for(other).into_iter().find(is_named) {
            // One that cannot be served passes for a chat model, and using it tells why.
            Some(model) if model.window == 0 => return Ok(model),
            Some(ModelInfo { id, .. }) => {
                let route = other.route();
                let problem = format!("{id} is {other}, for {route}: name {purpose} here");
                return Err(ApiError::invalid(problem));
            }
            None => {}
        }
    }
    Err(not_found)
}

/// A model of any purpose.
pub(crate) fn find_any(source: &dyn Models, name: &str) -> Result<ModelInfo> {
    let encoders = PURPOSES[1..].iter().flat_map(|&purpose| source.list_for(purpose));
    let mut named = encoders.filter(|model| has_id(model, name));
    named.next().map_or_else(|| find(source.list(), Some(name)), Ok)
}

/// A server with one model also answers to no name, and to the names of Claude Code's tiers.
pub(crate) fn find(mut models: Vec<ModelInfo>, name: Option<&str>) -> Result<ModelInfo> {
    let name = name.map_or("", |name| name.strip_prefix(LOCAL_PREFIX).unwrap_or(name));
    let is_default = models.len() == 1 && (name.is_empty() || name.starts_with("claude-"));
    let found = position(&models, name).or_else(|| position(&models, without_latest(name)));
    let found = found.or_else(|| models.iter().position(|model| has_id(model, name)));
    if let Some(found) = found.or(is_default.then_some(0)) {
        return Ok(models.swap_remove(found));
    }
    let ids: Vec<&str> = models.iter().map(|model| model.id.as_str()).collect();
    let advice = match ids.is_empty() {
        true => "fetch one with `hone pull`".into(),
        false => format!("use one of {}", ids.join(", ")),
    };
    if name.is_empty() {
        return Err(ApiError::invalid(format!("model is required: {advice}")));
    }
    let problem =
        format!("there is no model {:?}: {advice}", &name[..name.floor_char_boundary(200)]);
    Err(ApiError::new(StatusCode::NOT_FOUND, problem).with_code("model_not_found"))
}

/// What Ollama calls `name:tag` is stored as `name-tag`.
fn has_id(model: &ModelInfo, name: &str) -> bool {
    let name = without_latest(name);
    [name, &name.replace(':', "-")].iter().any(|it| model.id.eq_ignore_ascii_case(it))
}

fn without_latest(name: &str) -> &str {
    name.strip_suffix(LATEST).unwrap_or(name)
}

/// A reply says which model answered, in the client's own form if that is the model's id.
pub(crate) fn name_in_reply<'a>(asked: Option<&'a str>, id: &'a str) -> &'a str {
    asked.filter(|name| without_latest(name).ends_with(id)).unwrap_or(id)
}

/// Of the model that has this id or alias.
pub(crate) fn position(models: &[ModelInfo], name: &str) -> Option<usize> {
    let begins = |alias: &String| alias.strip_suffix('*').is_some_and(|it| name.starts_with(it));
    let rules: [&dyn Fn(&ModelInfo) -> bool; 4] = [
        &|model| model.id == name,
        &|model| model.aliases.iter().any(|alias| alias == name),
        &|model| model.id.eq_ignore_ascii_case(name),
        &|model| model.aliases.iter().any(begins),
    ];
    rules.iter().find_map(|rule| models.iter().position(rule))
}

/// Holds the fields of both protocols and Codex's own list, since all ask at the same path.
pub(crate) fn list(source: &dyn Models, prefix: &str) -> Value {
    let mut models = source.list();
    let data: Vec<Value> = models.iter().map(|model| entry(model, prefix)).collect();
    let id = |entry: Option<&Value>| entry.map(|entry| entry["id"].clone());
    let (first, last) = (id(data.first()), id(data.last()));
    models.iter_mut().for_each(|model| model.id.insert_str(0, prefix));
    json!({
        "object": "list",
        "data": data,
        "has_more": false,
        "first_id": first,
        "last_id": last,
        "models": source.codex_catalogue(&models),
    })
}

pub(crate) fn entry(
    ModelInfo { id, aliases, window, sees_images }: &ModelInfo,
    prefix: &str,
) -> Value {
    json!({
        "id": format!("{prefix}{id}"),
        "object": "model",
        "type": "model",
        "display_name": id,
        "aliases": aliases,
        "owned_by": "hone",
        "lifecycle": "active",
        "created": 0,
        "created_at": "1970-01-01T00:00:00Z",
        "context_length": window,
        "max_model_len": window,
        "max_input_tokens": window,
        "input_modalities": if *sees_images { &["text", "image"][..] } else { &["text"] },
    })
}
