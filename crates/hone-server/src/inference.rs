//! Handles an inference request in any protocol: translates it, renders its prompts, and replies.

use std::sync::Arc;

use axum::body::Bytes;
use axum::response::Response;
use hone_chat::{Failure, Input, Request};
use hone_embed::Purpose;
use hone_files::text::without_byte_order_mark;
use serde_json::json;

use crate::error::{ApiError, Result, json_response};
use crate::json::{Body, Field, model_in};
use crate::reply::{ParsedRequest, Reply};
use crate::state::{Server, blocking};
use crate::{anthropic, infill, model_list, openai};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Chat,
    Completions,
    Infill,
    Responses,
    Messages,
    CountTokens,
}

impl Api {
    /// `model` is the name to put in the reply.
    fn parse(self, body: &Field, model: &str, sees_images: bool) -> Result<ParsedRequest> {
        let parsed = match self {
            Self::Chat => openai::chat_request::parse(body, model, sees_images),
            Self::Completions => openai::completions_request::parse(body, model),
            Self::Infill => infill::parse(body, model),
            Self::Responses => openai::responses_request::parse(body, model, sees_images),
            Self::Messages | Self::CountTokens => anthropic::parse(body, model, sees_images),
        }?;
        if self == Self::Messages {
            body.get("max_tokens").required::<usize>()?;
        }
        Ok(parsed)
    }
}

/// What a body asks of a model that cannot see, or why it is refused.
pub fn requests_in(api: Api, body: &[u8]) -> std::result::Result<Vec<Request>, String> {
    let parsed = Body::new(body).and_then(|body| api.parse(&Field::root(&body), "", false));
    parsed.map(|parsed| parsed.requests).map_err(|error| error.message)
}

/// All that can be refused is refused before any header is sent, and before a model is loaded.
pub(crate) async fn handle(server: Arc<Server>, api: Api, body: Bytes) -> Result<Response> {
    let (models, sent) = (server.models.clone(), body.clone());
    let (model, jobs, writer, notices, streams) = blocking(move || {
        let body = Body::new(&body)?;
        let body = Field::root(&body);
        let name: Option<String> = body.get("model").optional()?;
        let model = model_list::find_for(&*models, name.as_deref(), Purpose::Chat)?;
        // The reply says which model answered, in the client's own form if that is the model's id.
        let name = name.as_deref().filter(|name| name.ends_with(&model.id)).unwrap_or(&model.id);
        let chat = models.chat(&model.id)?;
        let ParsedRequest { requests, choices_per_prompt, writer, notices } =
            api.parse(&body, name, chat.sees_images())?;
        let (choices, most) = (requests.len() * choices_per_prompt, models.max_requests(&model.id));
        if choices > most {
            return Err(ApiError::invalid(format!(
                "n times the number of prompts is {choices}, and this server takes {most} at \
                 once: ask for fewer, or raise --max-requests"
            )));
        }
        let window = if api == Api::CountTokens { usize::MAX } else { model.window };
        let mut jobs = Vec::new();
        for request in requests {
            // Preparing would copy the tokens before it counts them.
            if let Input::Tokens(tokens) = &request.input
                && tokens.len() > window
            {
                return Err(Failure::TooLong { tokens: tokens.len(), window }.into());
            }
            let copies = std::iter::repeat_n(chat.prepare(request, window)?, choices_per_prompt);
            // With a seed, each choice still samples differently.
            jobs.extend((0..).zip(copies).map(|(index, mut job)| {
                job.sampler.seed = job.sampler.seed.map(|seed| seed.wrapping_add(index));
                job
            }));
        }
        Ok((model.id, jobs, writer, notices, body.get("stream").or_default()?))
    })
    .await
    .inspect_err(|error| report_refusal(server.clone(), sent, error.message.clone()))?;
    if api == Api::CountTokens {
        return Ok(json_response(&json!({"input_tokens": jobs[0].prompt.len()})));
    }
    let reply = Reply::start(&server.models, &model, jobs, writer, notices);
    if streams { reply.streamed(server.config.keep_alive).await } else { reply.whole().await }
}

/// Lets the user see why an agent stopped.
pub(crate) fn report_refusal(server: Arc<Server>, body: Bytes, cause: String) {
    tokio::task::spawn_blocking(move || {
        let model = model_in(without_byte_order_mark(&body)).unwrap_or_default();
        server.models.note_refusal(&model, &cause);
    });
}
