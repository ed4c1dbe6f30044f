//! Responses: the request.

use hone_chat::{Conversation, Input, Message, Request};

use super::request_fields::tool_choice;
use super::responses_input::{InputReader, configure};
use super::responses_reply::ResponseWriter;
use super::responses_store::{History, PendingTurn, ResponseStore};
use crate::conversation_builder::ConversationBuilder;
use crate::error::Result;
use crate::inference::TargetModel;
use crate::json::{Body, Field};
use crate::reply::ParsedRequest;
use crate::sampling_options::options;

pub(crate) fn parse(
    body: &Field,
    model: &TargetModel,
    store: &ResponseStore,
) -> Result<ParsedRequest> {
    for key in ["conversation", "prompt"] {
        let advice = "is not supported: send the whole input, or previous_response_id";
        body.refuse(&[key]).map_err(|_| body.get(key).invalid(advice))?;
    }
    body.refuse(&["background", "moderation"])?;
    let mut settings = Conversation {
        tool_choice: tool_choice(&body.get("tool_choice"))?,
        single_call: body.get("parallel_tool_calls").optional()? == Some(false),
        ..Conversation::default()
    };
    configure(body, &mut settings)?;
    let only_prefills = body.get("generate").optional()? == Some(false)
        || body.get("prompt_cache_options").get("prewarm").or_default()?;
    let builder = ConversationBuilder::new(model.sees_images);
    let mut reader = InputReader { builder, settings, ..InputReader::default() };
    reader.declare(&body.get("tools"))?;
    reader.builder.messages.extend(body.get("instructions").optional()?.map(Message::System));
    let earlier = read_history(body, store, &mut reader)?;
    let input = body.get("input");
    if input.is_array() {
        input.items()?.try_for_each(|item| reader.item(item))?;
    } else if input.is_given() || earlier.is_none() && !only_prefills {
        reader.builder.messages.push(Message::User(input.required::<String>()?.into()));
    }
    let InputReader { mut builder, settings, declared } = reader;
    if only_prefills && builder.messages.is_empty() {
        builder.messages.push(Message::User("".into()));
    }
    let (conversation, notices) = builder.finish(settings)?;

    let mut options = options(body)?;
    let top_logprobs = body.get("top_logprobs").or_default()?;
    let asks = body.get("include").items()?.any(|it| it.is("message.output_text.logprobs"));
    options.logprobs = (asks || top_logprobs > 0).then_some(top_logprobs);
    if only_prefills {
        options.max_tokens = Some(0);
    }
    let is_public = body.get("store").optional()?.unwrap_or(true);
    let turn = (is_public || store.is_for_socket()).then(|| {
        let (earlier, items) = (earlier.unwrap_or_default(), items_in(&input));
        PendingTurn { store: store.clone(), earlier, items: Vec::from_iter(items), is_public }
    });
    let request = Request { input: Input::Conversation(conversation), options };
    let writer = Box::new(ResponseWriter::new(body, model.name, declared, turn, only_prefills));
    Ok(ParsedRequest { requests: vec![request], choices_per_prompt: 1, writer, notices })
}

/// Reads the items of the earlier responses, as if the client had sent them again.
fn read_history(
    body: &Field,
    store: &ResponseStore,
    reader: &mut InputReader,
) -> Result<Option<History>> {
    let field = body.get("previous_response_id");
    let Some(id) = field.optional::<String>()?.filter(|id| !id.is_empty()) else { return Ok(None) };
    let history = store.history(&id).ok_or_else(|| {
        let problem = "was not found. hone keeps only recent responses, until it stops: send the \
                       whole input";
        field.invalid(problem).with_code("previous_response_not_found")
    })?;
    let json = format!(r#"{{"previous_items":[{}]}}"#, history.items());
    let earlier = Body::new(json.as_bytes())?;
    Field::root(&earlier).get("previous_items").items()?.try_for_each(|item| reader.item(item))?;
    Ok(Some(history))
}

/// A request's input as JSON items with commas between, if it has any.
fn items_in(input: &Field) -> Option<String> {
    let json = input.source();
    match json.strip_prefix('[').and_then(|list| list.strip_suffix(']')) {
        Some(items) => Some(items.trim().to_owned()).filter(|items| !items.is_empty()),
        None => input.is_given().then(|| format!(r#"{{"role":"user","content":{json}}}"#)),
    }
}
