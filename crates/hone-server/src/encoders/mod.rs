//! The routes of embedding and reranking models.

mod embeddings;
pub(crate) mod fields;
mod rerank;

use std::sync::Arc;

use axum::body::Bytes;
use axum::response::Response;
use axum::routing::MethodRouter;
use hone_chat::Failure;
use hone_embed::{Purpose, Task, TaskBuilder};
use tokio::sync::mpsc::unbounded_channel;

use self::fields::{Heading, Usage, Writer};
use crate::error::{Result, json_response};
use crate::handler::{post_json, read_model_request};
use crate::json::Field;
use crate::model_list;
use crate::state::{Server, blocking};

pub(crate) fn route(purpose: Purpose) -> MethodRouter<Arc<Server>> {
    let parse = if purpose == Purpose::Reranking { rerank::parse } else { embeddings::parse };
    post_json(move |server, body| handle(server, purpose, parse, body))
}

pub(crate) async fn handle(
    server: Arc<Server>,
    purpose: Purpose,
    parse: fn(&Field, &TaskBuilder) -> Result<(Task, Writer)>,
    body: Bytes,
) -> Result<Response> {
    let (model, (task, write)) = read_model_request(&server, body, move |server, body| {
        let name: Option<String> = body.get("model").optional()?;
        let model = model_list::find_for(&*server.models, name.as_deref(), purpose)?.id;
        let builder = server.models.task_builder(&model)?;
        Ok((model, parse(body, &builder)?))
    })
    .await?;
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
