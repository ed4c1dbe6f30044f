//! Responses: the request. hone stores no responses, so each request holds its whole history.

use hone_chat::{Conversation, Input, Message, Request};

use super::request_fields::tool_choice;
use super::responses_input::{InputReader, configure};
use super::responses_reply::ResponseWriter;
use crate::conversation_builder::ConversationBuilder;
use crate::error::Result;
use crate::json::Field;
use crate::reply::ParsedRequest;
use crate::sampling_options::options;

pub(crate) fn parse(body: &Field, model: &str, sees_images: bool) -> Result<ParsedRequest> {
    for key in ["previous_response_id", "conversation", "prompt"] {
        body.refuse(&[key]).map_err(|_| {
            body.get(key).invalid("is not supported, since nothing is stored: send the whole input")
        })?;
    }
    body.refuse(&["background", "moderation"])?;
    let mut settings = Conversation {
        tool_choice: tool_choice(&body.get("tool_choice"))?,
        single_call: body.get("parallel_tool_calls").optional()? == Some(false),
        ..Conversation::default()
    };
    configure(body, &mut settings)?;
    let builder = ConversationBuilder::new(sees_images);
    let mut reader = InputReader { builder, settings, ..InputReader::default() };
    reader.declare(&body.get("tools"))?;
    reader.builder.messages.extend(body.get("instructions").optional()?.map(Message::System));
    match body.get("input") {
        input if input.is_array() => input.items()?.try_for_each(|item| reader.item(item))?,
        input => reader.builder.messages.push(Message::User(input.required::<String>()?.into())),
    }
    let InputReader { builder, settings, declared } = reader;
    let (conversation, notices) = builder.finish(settings)?;

    let mut options = options(body)?;
    let top_logprobs = body.get("top_logprobs").or_default()?;
    let asks = body.get("include").items()?.any(|it| it.is("message.output_text.logprobs"));
    options.logprobs = (asks || top_logprobs > 0).then_some(top_logprobs);
    if body.get("prompt_cache_options").get("prewarm").or_default()? {
        options.max_tokens = Some(0);
    }
    let request = Request { input: Input::Conversation(conversation), options };
    let writer = Box::new(ResponseWriter::new(body, model, declared));
    Ok(ParsedRequest { requests: vec![request], choices_per_prompt: 1, writer, notices })
}
