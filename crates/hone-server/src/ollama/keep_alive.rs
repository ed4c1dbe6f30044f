//! What all four routes that run a model share: `keep_alive`, and the empty request that only
//! loads or unloads.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::response::Response;
use hone_embed::Purpose;
use serde_json::json;

use super::duration::duration;
use super::{embed, reply};
use crate::body_end::hold_while_streaming;
use crate::error::{Result, json_response};
use crate::handler::read_model_request;
use crate::json::Field;
use crate::state::{Server, blocking};
use crate::{Api, Models, encoders, inference, model_list};

#[derive(Clone, Copy)]
pub(super) enum Route {
    Chat,
    Generate,
    Embed,
    Embeddings,
}

/// What a request asks about its model's stay in memory.
struct Stay {
    id: String,
    time: Option<Duration>,
    /// For an empty request, the model's name in the reply.
    empty_as: Option<String>,
}

/// Sets a model's idle time when dropped. Any sooner, a time of zero would unload the model
/// before the request had reached it.
struct SetIdleUnload(Arc<dyn Models>, String, Duration);

pub(super) async fn handle(server: Arc<Server>, route: Route, body: Bytes) -> Result<Response> {
    let read = move |server: &Server, body: &Field| read_stay(&*server.models, route, body);
    let Some(Stay { id, time, empty_as }) = read_model_request(&server, body.clone(), read).await?
    else {
        return route.run(server, body).await;
    };
    let models = server.models.clone();
    let response = match empty_as {
        None => route.run(server, body).await?,
        Some(name) if time == Some(Duration::ZERO) => route.empty_reply(&name, "unload"),
        Some(name) => {
            let id = id.clone();
            blocking(move || Ok(server.models.load(&id)?)).await?;
            route.empty_reply(&name, "load")
        }
    };
    Ok(hold_while_streaming(response, time.map(|time| SetIdleUnload(models, id, time))))
}

/// `None` if it asks nothing.
fn read_stay(models: &dyn Models, route: Route, body: &Field) -> Result<Option<Stay>> {
    let (time, is_empty) = (duration(&body.get("keep_alive"))?, route.is_empty(body));
    if time.is_none() && !is_empty {
        return Ok(None);
    }
    let name: Option<String> = body.get("model").optional()?;
    let id = match (&name, route) {
        // `ollama stop` unloads a model of any kind through `generate`.
        (Some(name), _) if is_empty => model_list::find_any(models, name),
        (_, Route::Chat | Route::Generate) => {
            model_list::find_for(models, name.as_deref(), Purpose::Chat)
        }
        _ => model_list::find_for(models, name.as_deref(), Purpose::Embedding),
    }?
    .id;
    let empty_as = is_empty.then(|| model_list::name_in_reply(name.as_deref(), &id).into());
    Ok(Some(Stay { id, time, empty_as }))
}

impl Route {
    fn is_empty(self, body: &Field) -> bool {
        let inputs: &[&str] = match self {
            Self::Chat => &["messages"],
            Self::Generate => &["prompt", "suffix", "images"],
            Self::Embed => &["input"],
            Self::Embeddings => &["prompt"],
        };
        !inputs.iter().any(|key| body.get(key).is_set())
    }

    async fn run(self, server: Arc<Server>, body: Bytes) -> Result<Response> {
        let parse = match self {
            Self::Chat => return inference::handle(server, Api::OllamaChat, body).await,
            Self::Generate => return inference::handle(server, Api::OllamaGenerate, body).await,
            Self::Embed => embed::parse_inputs,
            Self::Embeddings => embed::parse_prompt,
        };
        encoders::handle(server, Purpose::Embedding, parse, body).await
    }

    /// It ends its line, since a client that asked for a stream reads lines.
    fn empty_reply(self, model: &str, reason: &'static str) -> Response {
        let reply = match self {
            Self::Chat => reply::without_output(model, reply::Shape::Chat, reason),
            Self::Generate => reply::without_output(model, reply::Shape::Generate(None), reason),
            Self::Embed => json!({"model": model, "embeddings": []}).to_string(),
            Self::Embeddings => json!({"embedding": []}).to_string(),
        };
        json_response(&(reply + "\n"))
    }
}

impl Drop for SetIdleUnload {
    fn drop(&mut self) {
        self.0.set_idle_unload(&self.1, self.2);
    }
}
