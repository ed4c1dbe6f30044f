//! `tags`, `ps` and `show`, which describe models. None loads weights.

use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use hone_chat::{Chat, Infill, Input, Options, Request};
use hone_embed::Purpose;
use serde_json::{Value, json};

use super::timestamp::{FOREVER, timestamp};
use crate::error::{Protocol, Result, json_response};
use crate::handler::read_json;
use crate::model_list::{self, LATEST};
use crate::state::{Server, Shared, blocking};
use crate::{LoadedModel, ModelDetails, ModelInfo, Models};

pub(super) fn listing(list: fn(&dyn Models) -> Vec<Value>) -> MethodRouter<Arc<Server>> {
    get(async move |State(server): Shared| {
        let listed = blocking(move || Ok(json_response(&json!({"models": list(&*server.models)}))));
        listed.await.unwrap_or_else(|error| error.response(Protocol::Ollama))
    })
}

/// Ollama has no route for a reranker, so those are left out.
pub(super) fn tags(models: &dyn Models) -> Vec<Value> {
    let usable = [Purpose::Chat, Purpose::Embedding].map(|purpose| models.list_for(purpose));
    usable.iter().flatten().map(|model| entry(&model.id, &models.details(&model.id))).collect()
}

pub(super) fn ps(models: &dyn Models) -> Vec<Value> {
    let describe = |LoadedModel { id, window, memory_bytes, gpu_bytes, unloads_in }| {
        let mut entry = entry(&id, &models.details(&id));
        entry["size"] = memory_bytes.into();
        entry["size_vram"] = gpu_bytes.into();
        entry["context_length"] = window.into();
        entry["expires_at"] = timestamp(SystemTime::now() + unloads_in.unwrap_or(FOREVER)).into();
        entry
    };
    models.loaded_models().into_iter().map(describe).collect()
}

pub(super) async fn show(server: Arc<Server>, body: Bytes) -> Result<Response> {
    read_json(&server, body, |server, body| {
        // Go's clients send both, and one of them empty.
        let name = if body.get("model").is_set() { body.get("model") } else { body.get("name") };
        let models = &*server.models;
        let model = model_list::find_any(models, &name.string()?)?;
        let has_purpose = |purpose| models.list_for(purpose).iter().any(|it| it.id == model.id);
        let capabilities = match has_purpose(Purpose::Chat) {
            true => capabilities(&*models.chat(&model.id)?),
            false => Vec::from_iter(has_purpose(Purpose::Embedding).then_some("embedding")),
        };
        Ok(json_response(&description(&model, &models.details(&model.id), &capabilities)))
    })
    .await
}

/// Every chat model can call tools, since hone explains a syntax to one that has none.
fn capabilities(chat: &Chat) -> Vec<&'static str> {
    let infill = Request { input: Input::Infill(Infill::default()), options: Options::default() };
    let all = [
        ("completion", true),
        ("tools", true),
        ("insert", chat.prepare(infill, usize::MAX).is_ok()),
        ("vision", chat.sees_images()),
        ("thinking", chat.syntax().reasoning.is_some()),
    ];
    all.into_iter().filter_map(|(name, has)| has.then_some(name)).collect()
}

/// Clients size their prompts by the context length, so that is the served window.
fn description(model: &ModelInfo, details: &ModelDetails, capabilities: &[&str]) -> Value {
    let ModelDetails { architecture, parameters, layers, width, .. } = details;
    json!({
        "modified_at": modified_at(details),
        "details": summary(details),
        "capabilities": capabilities,
        "parameters": format!("num_ctx {}", model.window),
        "model_info": {
            "general.basename": model.id,
            "general.architecture": architecture,
            "general.parameter_count": parameters,
            format!("{architecture}.context_length"): model.window,
            format!("{architecture}.embedding_length"): width,
            format!("{architecture}.block_count"): layers,
        },
    })
}

fn entry(id: &str, details: &ModelDetails) -> Value {
    let name = if id.contains(':') { id.to_owned() } else { format!("{id}{LATEST}") };
    json!({
        "name": name,
        "model": name,
        "modified_at": modified_at(details),
        "size": details.file_bytes,
        "digest": format!("{:0<64}", details.stamp),
        "details": summary(details),
    })
}

fn summary(details: &ModelDetails) -> Value {
    let parameter_size = match details.parameters as f64 {
        count @ 1e9.. => format!("{:.1}B", count / 1e9),
        count => format!("{:.2}M", count / 1e6),
    };
    json!({
        "parent_model": "",
        "format": details.format,
        "family": details.architecture,
        "families": [details.architecture],
        "parameter_size": parameter_size,
        "quantization_level": details.tensor_type,
    })
}

fn modified_at(details: &ModelDetails) -> String {
    timestamp(details.modified.unwrap_or(SystemTime::UNIX_EPOCH))
}
