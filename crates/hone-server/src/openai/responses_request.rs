//! Responses: the request. hone stores no responses, so each request holds its whole history.

use hone_chat::{Conversation, Input, Message, Request};

use super::responses_input::Reading;
use super::responses_reply::ResponseWriter;
use super::{answer_schema, options, tool_choice};
use crate::error::Result;
use crate::exchange::Translation;
use crate::field::Field;

pub(crate) fn translate(body: &Field, model: &str) -> Result<Translation> {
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
    let mut reading = Reading { settings, ..Reading::default() };
    reading.declare(&body.get("tools"))?;
    reading.history.messages.extend(body.get("instructions").optional()?.map(Message::System));
    match body.get("input") {
        input if input.is_array() => input.items()?.try_for_each(|item| reading.item(item))?,
        input => reading.history.messages.push(Message::User(input.required()?)),
    }
    let Reading { history, settings, declared } = reading;
    let (conversation, notices) = history.finish(settings)?;

    let mut options = options(body)?;
    let top_logprobs = body.get("top_logprobs").or_default()?;
    let asks = body.get("include").items()?.any(|it| it.is("message.output_text.logprobs"));
    options.logprobs = (asks || top_logprobs > 0).then_some(top_logprobs);
    if body.get("prompt_cache_options").get("prewarm").or_default()? {
        options.max_tokens = Some(0);
    }
    let request = Request { input: Input::Conversation(conversation), options };
    let writer = notices.around(Box::new(ResponseWriter::new(body, model, declared)), 1);
    Ok(Translation { requests: vec![request], draws: 1, writer })
}

/// Reads the settings that a request has, and that an item of its input can change.
pub(super) fn configure(source: &Field, settings: &mut Conversation) -> Result<()> {
    let reasoning = source.get("reasoning").object()?;
    reasoning.refuse(&["experimental"])?;
    let mode = reasoning.get("mode");
    if mode.is_given() && !mode.is("standard") {
        return Err(mode.unsupported());
    }
    settings.effort = reasoning.get("effort").optional()?.or(settings.effort);
    let format = source.get("text").object()?.get("format");
    if format.is_given() {
        settings.answer = answer_schema(format)?;
    }
    Ok(())
}

/// Models know no namespaces.
pub(super) fn flat_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or(name.into(), |it| format!("{}__{name}", it.trim_end_matches('_')))
}

/// The name by which the model knows the tool that a call or a choice names.
pub(super) fn named_tool(item: &Field) -> Result<String> {
    let namespace: Option<String> = item.get("namespace").optional()?;
    Ok(flat_name(namespace.as_deref(), &super::inner(item).get("name").required::<String>()?))
}
