//! `/props`, from which clients learn a model's window and default sampling.

use axum::extract::{RawQuery, State};
use axum::response::Response;
use hone_chat::{Conversation, Input, Job, Message, Options, Request};
use hone_embed::Purpose;
use serde_json::json;

use crate::error::{Result, json_response};
use crate::model_list;
use crate::state::{Shared, blocking};

pub(crate) async fn props(State(server): Shared, RawQuery(query): RawQuery) -> Result<Response> {
    blocking(move || {
        let (models, query) = (&*server.models, query.unwrap_or_default());
        let name = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "model");
        let model = model_list::find_for(models, name.as_ref().map(|it| &*it.1), Purpose::Chat)?;
        // The defaults are what a request without settings gets.
        let messages = vec![Message::User("?".into())];
        let input = Input::Conversation(Conversation { messages, ..Conversation::default() });
        let request = Request { input, options: Options::default() };
        let Job { sampler, options, .. } = models.chat(&model.id)?.prepare(request, usize::MAX)?;
        let params = json!({
            "temperature": sampler.temperature,
            "top_k": sampler.top_k,
            "top_p": sampler.top_p,
            "min_p": sampler.min_p,
            "repeat_penalty": sampler.repetition_penalty,
            "presence_penalty": sampler.presence_penalty,
            "frequency_penalty": sampler.frequency_penalty,
            "n_predict": options.max_tokens.map_or(-1, |limit| limit as i64),
        });
        Ok(json_response(&json!({
            "model_alias": model.id,
            "default_generation_settings": {"n_ctx": model.window, "params": params},
            "total_slots": models.max_requests(&model.id),
            "modalities": {"vision": model.sees_images, "audio": false},
            "is_sleeping": models.loaded_models().iter().all(|loaded| loaded.id != model.id),
            "build_info": concat!("hone ", env!("CARGO_PKG_VERSION")),
        })))
    })
    .await
}
