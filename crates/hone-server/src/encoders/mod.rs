//! The routes of embedding and reranking models.

mod embeddings;
mod rerank;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use hone_chat::Failure;
use hone_embed::{MAX_INPUTS, Purpose, Task, TaskBuilder};
use serde::Serialize;
use tokio::sync::mpsc::unbounded_channel;

use crate::error::{Result, json_response};
use crate::inference::report_refusal;
use crate::json::{Body, Field, read_body};
use crate::model_list;
use crate::state::{Server, Shared, blocking};

/// Makes the reply's JSON from a vector for each of the task's sequences.
type Writer = Box<dyn FnOnce(Heading, Vec<Vec<f32>>) -> serde_json::Result<String> + Send>;

/// What every reply has.
#[derive(Serialize)]
struct Heading {
    object: &'static str,
    model: String,
    usage: Usage,
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
}

pub(crate) fn route(purpose: Purpose) -> MethodRouter<Arc<Server>> {
    post(async move |State(server): Shared, headers: HeaderMap, body| {
        handle(server, purpose, read_body(&headers, body).await?).await
    })
}

async fn handle(server: Arc<Server>, purpose: Purpose, body: Bytes) -> Result<Response> {
    let (models, sent) = (server.models.clone(), body.clone());
    let (model, task, write) = blocking(move || {
        let body = Body::new(&body)?;
        let body = Field::root(&body);
        let name: Option<String> = body.get("model").optional()?;
        let model = model_list::find_for(&*models, name.as_deref(), purpose)?.id;
        let parse: fn(&Field, &TaskBuilder) -> Result<(Task, Writer)> = match purpose {
            Purpose::Reranking => rerank::parse,
            _ => embeddings::parse,
        };
        let (task, write) = parse(&body, &*models.task_builder(&model)?)?;
        Ok((model, task, write))
    })
    .await
    .inspect_err(|error| report_refusal(server.clone(), sent, error.message.clone()))?;
    let usage = Usage { prompt_tokens: task.tokens(), total_tokens: task.tokens() };
    let vectors = run(&server, model.clone(), task).await?;
    blocking(move || {
        let json = write(Heading { object: "list", model, usage }, vectors);
        Ok(json_response(&json.map_err(|error| Failure::Internal(error.to_string()))?))
    })
    .await
}

async fn run(server: &Server, model: String, task: Task) -> Result<Vec<Vec<f32>>> {
    if task.sequences.is_empty() {
        return Ok(Vec::new());
    }
    let (models, (sender, mut outcome)) = (server.models.clone(), unbounded_channel());
    let sink = Arc::new(move |outcome| drop(sender.send(outcome)));
    // Dropped with the connection, which cancels the task.
    let _running = blocking(move || Ok(models.encode(&model, task, sink)?)).await?;
    let lost = || Failure::Internal("the model stopped in mid-reply".into());
    Ok(outcome.recv().await.ok_or_else(lost)??)
}

/// Whether over-long texts are to be cut, under Ollama's name for that or Jina's.
fn truncates(body: &Field) -> Result<bool> {
    body.refuse(&["truncate_prompt_tokens", "max_tokens_per_doc"])?;
    body.first(&["truncate", "truncation"]).or_default()
}

fn items<'a>(list: &Field<'a>) -> Result<Vec<Field<'a>>> {
    match Vec::from_iter(list.items()?.take(MAX_INPUTS + 1)) {
        items if items.len() <= MAX_INPUTS => Ok(items),
        _ => Err(list.invalid(&format!("may have {MAX_INPUTS} items: send fewer at once"))),
    }
}
