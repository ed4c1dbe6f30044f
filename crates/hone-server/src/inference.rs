//! Handles an inference request in any protocol: translates it, renders its prompts, and replies.

use std::sync::Arc;

use axum::body::Bytes;
use axum::response::Response;
use hone_chat::{Failure, Input, Request};
use hone_embed::Purpose;
use serde_json::json;

use crate::error::{ApiError, Result, json_response};
use crate::handler::read_model_request;
use crate::json::{Body, Field};
use crate::openai::responses_store::ResponseStore;
use crate::reply::{ParsedRequest, PreparedRequest, Reply};
use crate::reply_writer::Framing;
use crate::state::Server;
use crate::{Models, anthropic, llama_cpp, model_list, ollama, openai};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Chat,
    Completions,
    Infill,
    Responses,
    InputTokens,
    Messages,
    CountTokens,
    OllamaChat,
    OllamaGenerate,
}

/// What a parser may know of the model that will answer.
#[derive(Default)]
pub(crate) struct TargetModel<'a> {
    /// To put in the reply.
    pub name: &'a str,
    pub window: usize,
    pub sees_images: bool,
    pub reasons: bool,
}

impl Api {
    fn parse(
        self,
        body: &Field,
        model: &TargetModel,
        responses: &ResponseStore,
    ) -> Result<ParsedRequest> {
        let TargetModel { name, sees_images, .. } = *model;
        let parsed = match self {
            Self::Chat => openai::chat_request::parse(body, name, sees_images),
            Self::Completions => openai::completions_request::parse(body, name),
            Self::Infill => llama_cpp::infill::parse(body, name),
            Self::Responses | Self::InputTokens => {
                openai::responses_request::parse(body, model, responses)
            }
            Self::Messages | Self::CountTokens => anthropic::parse(body, name, sees_images),
            Self::OllamaChat => ollama::chat_request::parse(body, model),
            Self::OllamaGenerate => ollama::generate_request::parse(body, model),
        }?;
        if self == Self::Messages {
            body.get("max_tokens").required::<usize>()?;
        }
        Ok(parsed)
    }
}

/// What a body asks of a model that cannot see, or why it is refused.
pub fn requests_in(api: Api, body: &[u8]) -> std::result::Result<Vec<Request>, String> {
    let (model, responses) = Default::default();
    let parsed = Body::new(body).and_then(|it| api.parse(&Field::root(&it), &model, &responses));
    parsed.map(|parsed| parsed.requests).map_err(|error| error.message)
}

/// All that can be refused is refused before any header is sent, and before a model is loaded.
pub(crate) async fn handle(server: Arc<Server>, api: Api, body: Bytes) -> Result<Response> {
    let request = read_model_request(&server, body, move |server, body| {
        prepare(&*server.models, &server.responses, api, body)
    });
    let request = request.await?;
    let input_tokens = request.jobs[0].prompt.len();
    let (framing, streams_by_default) = match api {
        Api::CountTokens => return Ok(json_response(&json!({"input_tokens": input_tokens}))),
        Api::InputTokens => {
            let count = json!({"object": "response.input_tokens", "input_tokens": input_tokens});
            return Ok(json_response(&count));
        }
        Api::OllamaChat | Api::OllamaGenerate => (Framing::JsonLines, true),
        _ => (Framing::ServerSentEvents, false),
    };
    let streams = request.streams.unwrap_or(streams_by_default);
    let reply = Reply::start(&server.models, request);
    if streams {
        reply.streamed(framing, server.config.keep_alive).await
    } else {
        reply.whole().await
    }
}

/// It may block, and loads no weights.
pub(crate) fn prepare(
    models: &dyn Models,
    responses: &ResponseStore,
    api: Api,
    body: &Field,
) -> Result<PreparedRequest> {
    let name: Option<String> = body.get("model").optional()?;
    let model = model_list::find_for(models, name.as_deref(), Purpose::Chat)?;
    let chat = models.chat(&model.id)?;
    let target = TargetModel {
        name: model_list::name_in_reply(name.as_deref(), &model.id),
        window: model.window,
        sees_images: chat.sees_images(),
        reasons: chat.syntax().reasoning.is_some(),
    };
    let ParsedRequest { requests, choices_per_prompt, writer, notices } =
        api.parse(body, &target, responses)?;
    let (choices, most) = (requests.len() * choices_per_prompt, models.max_requests(&model.id));
    if choices > most {
        return Err(ApiError::invalid(format!(
            "n times the number of prompts is {choices}, and this server takes {most} at once: \
             ask for fewer, or raise --max-requests"
        )));
    }
    let only_counts = matches!(api, Api::CountTokens | Api::InputTokens);
    let window = if only_counts { usize::MAX } else { model.window };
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
    let streams = body.get("stream").optional()?;
    Ok(PreparedRequest { model: model.id, jobs, writer, notices, streams })
}
