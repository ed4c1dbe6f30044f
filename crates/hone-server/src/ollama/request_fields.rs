//! The request fields that `chat` and `generate` share.

use hone_chat::{AnswerSchema, Content, Conversation, Effort, Input, Options, Request};
use serde_json::{Map, json};

use super::reply::{OllamaWriter, Shape};
use crate::conversation_builder::ConversationBuilder;
use crate::error::Result;
use crate::inference::TargetModel;
use crate::json::Field;
use crate::notices::Notices;
use crate::reply::ParsedRequest;
use crate::sampling_options;

/// Samplers that hone lacks, each with the value that turns it off.
const LACKING_SAMPLERS: [(&str, f64); 3] = [("mirostat", 0.0), ("tfs_z", 1.0), ("typical_p", 1.0)];

/// Completes a request with the fields that do not depend on its input.
pub(super) fn parsed(
    body: &Field,
    model: &TargetModel,
    (input, mut notices): (Input, Notices),
    shape: Shape,
) -> Result<ParsedRequest> {
    body.refuse(&["_debug_render_only"])?;
    let mut options = options(&body.get("options").object()?, model, &mut notices)?;
    let top_logprobs = body.get("top_logprobs").or_default()?;
    let asks = body.get("logprobs").or_default::<bool>()? || top_logprobs > 0;
    options.logprobs = asks.then_some(top_logprobs);
    if body.get("think").is_set() && !(model.reasons && matches!(input, Input::Conversation(_))) {
        notices.listed.push("think has no effect on this model or this kind of prompt.".into());
    }
    let writer = Box::new(OllamaWriter::new(model.name, shape));
    let requests = vec![Request { input, options }];
    Ok(ParsedRequest { requests, choices_per_prompt: 1, writer, notices })
}

fn options(field: &Field, model: &TargetModel, notices: &mut Notices) -> Result<Options> {
    let number = |key| field.get(key).optional::<f64>();
    for (key, off) in LACKING_SAMPLERS {
        if number(key)?.is_some_and(|value| value != off) {
            return Err(field.get(key).unsupported_field());
        }
    }
    let mut options = sampling_options::options(field)?;
    let limit = number("num_predict")?.filter(|&limit| limit >= 1.0);
    options.max_tokens = limit.map(|limit| limit as usize).or(options.max_tokens);
    if number("num_ctx")?.is_some_and(|wanted| wanted > model.window as f64) {
        notices.listed.push(format!(
            "num_ctx is more than this model's window of {} tokens, which `context` in config.toml sets.",
            model.window
        ));
    }
    match number("repeat_last_n")? {
        Some(0.0) => options.sampling = options.sampling.without_penalties(),
        Some(1.0..) => notices
            .listed
            .push("Penalties count the whole reply, whatever repeat_last_n says.".into()),
        _ => {}
    }
    Ok(options)
}

/// A conversation's settings, from `think` and `format`.
pub(super) fn settings(body: &Field) -> Result<Conversation> {
    let (think, format) = (body.get("think"), body.get("format"));
    let (thinks, effort) = match think.is_string() {
        true => think.required::<Effort>().map(|it| (Some(it != Effort::None), Some(it)))?,
        false => think
            .optional()?
            .map_or((None, None), |on: bool| (Some(on), (!on).then_some(Effort::None))),
    };
    let schema = match &format {
        format if format.is_object() => Some(format.json()?),
        format if format.is("json") => Some(json!({"type": "object"})),
        format if format.is_set() => return Err(format.invalid(r#"must be "json" or a schema"#)),
        _ => None,
    };
    Ok(Conversation {
        effort,
        variables: Map::from_iter(thinks.map(|on| ("enable_thinking".to_owned(), on.into()))),
        answer: schema.map(|schema| AnswerSchema { schema, strict: false }),
        ..Conversation::default()
    })
}

/// The `images` of a message or a request, and then its text.
pub(super) fn content(
    source: &Field,
    text: String,
    builder: &mut ConversationBuilder,
) -> Result<Content> {
    let images = source.get("images").items()?.map(|image| builder.image(&image, false));
    let images = images.collect::<Result<Vec<_>>>()?;
    Ok(Content::join(images.into_iter().chain([text.into()]), "\n"))
}
