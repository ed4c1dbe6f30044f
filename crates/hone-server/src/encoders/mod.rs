//! The routes of embedding and reranking models.

mod embeddings;
mod fields;
mod rerank;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use hone_chat::Failure;
use hone_embed::{Purpose, Task, TaskBuilder};
use tokio::sync::mpsc::unbounded_channel;

use self::fields::{Heading, Usage, Writer};
use crate::error::{Result, json_response};
use crate::inference::report_refusal;
use crate::json::{Body, Field, read_body};
use crate::model_list;
use crate::state::{Server, Shared, blocking};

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
