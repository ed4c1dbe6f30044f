//! One request from its body to its reply, whatever the protocol.

use std::sync::Arc;

use axum::body::Bytes;
use axum::response::Response;
use hone_chat::{Failure, Input, Request};
use serde_json::json;

use crate::body::Body;
use crate::error::{ApiError, Dialect, Result, json_response};
use crate::field::Field;
use crate::routes::{Server, blocking};
use crate::stream::{Reply, Writer};
use crate::{anthropic, listing, openai};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Chat,
    Completions,
    Responses,
    Messages,
    CountTokens,
}

/// What a protocol makes of a request's body.
pub(crate) struct Translation {
    pub requests: Vec<Request>,
    /// How many choices each request gets.
    pub draws: usize,
    pub writer: Box<dyn Writer>,
}

impl Api {
    pub(crate) fn dialect(self) -> Dialect {
        match self {
            Self::Messages | Self::CountTokens => Dialect::Anthropic,
            _ => Dialect::OpenAi,
        }
    }

    /// `model` is the name to put in the reply.
    fn translate(self, body: &Field, model: &str) -> Result<Translation> {
        let translation = match self {
            Self::Chat => openai::chat::translate(body, model),
            Self::Completions => openai::completions::translate(body, model),
            Self::Responses => openai::responses::translate(body, model),
            Self::Messages | Self::CountTokens => anthropic::translate(body, model),
        }?;
        if self == Self::Messages {
            body.get("max_tokens").required::<usize>()?;
        }
        Ok(translation)
    }
}

/// What a body asks of a model, or why it is refused.
pub fn requests_in(api: Api, body: &[u8]) -> std::result::Result<Vec<Request>, String> {
    let translation = Body::new(body).and_then(|body| api.translate(&Field::root(&body), ""));
    translation.map(|translation| translation.requests).map_err(|error| error.message)
}

/// All that can be refused is refused before any header is sent, and before a model is loaded.
pub(crate) async fn answer(server: Arc<Server>, api: Api, body: Bytes) -> Result<Response> {
    let (models, sent) = (server.models.clone(), body.clone());
    let (model, jobs, writer, streams) = blocking(move || {
        let body = Body::new(&body)?;
        let body = Field::root(&body);
        let name: Option<String> = body.get("model").optional()?;
        let model = listing::find(models.list(), name.as_deref())?;
        // The reply says which model answered, in the client's own form if that is the model's id.
        let name = name.as_deref().filter(|name| name.ends_with(&model.id)).unwrap_or(&model.id);
        let Translation { requests, draws, writer } = api.translate(&body, name)?;
        let (choices, most) = (requests.len() * draws, models.max_requests(&model.id));
        if choices > most {
            return Err(ApiError::invalid(format!(
                "n times the number of prompts is {choices}, and this server takes {most} at \
                 once: ask for fewer, or raise --max-requests"
            )));
        }
        let chat = models.chat(&model.id)?;
        let window = if api == Api::CountTokens { usize::MAX } else { model.window };
        let mut jobs = Vec::new();
        for request in requests {
            // Preparing would copy the tokens before it counts them.
            if let Input::Tokens(tokens) = &request.input
                && tokens.len() > window
            {
                return Err(Failure::TooLong { tokens: tokens.len(), window }.into());
            }
            let copies = std::iter::repeat_n(chat.prepare(request, window)?, draws);
            // With a seed, each choice still draws differently.
            jobs.extend((0..).zip(copies).map(|(draw, mut job)| {
                job.sampler.seed = job.sampler.seed.map(|seed| seed.wrapping_add(draw));
                job
            }));
        }
        Ok((model.id, jobs, writer, body.get("stream").or_default()?))
    })
    .await
    .inspect_err(|error| crate::refusal::note(&server.models, sent, error))?;
    if api == Api::CountTokens {
        return Ok(json_response(&json!({"input_tokens": jobs[0].prompt.len()})));
    }
    let reply = Reply::start(&server.models, &model, jobs, writer);
    if streams { reply.streamed(server.config.keep_alive).await } else { reply.whole().await }
}
