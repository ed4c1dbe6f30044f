//! `/api/chat`: the request.

use hone_chat::{Call, Conversation, Input, Message};

use super::reply::Shape;
use super::request_fields::{content, parsed, settings};
use super::tools::tool;
use crate::conversation_builder::ConversationBuilder;
use crate::error::Result;
use crate::inference::TargetModel;
use crate::json::Field;
use crate::reply::ParsedRequest;

/// Bounds the search for the call that a result answers.
const MAX_CALLS_IN_A_TURN: usize = 1024;

pub(crate) fn parse(body: &Field, model: &TargetModel) -> Result<ParsedRequest> {
    let (mut builder, mut unanswered) = (ConversationBuilder::new(model.sees_images), Vec::new());
    for entry in body.get("messages").items()? {
        let message = message(&entry.object()?, &mut builder, &mut unanswered)?;
        builder.messages.push(message);
    }
    for entry in body.get("tools").items()? {
        builder.add_tool(tool(&entry)?, false)?;
    }
    let continues = matches!(builder.messages.last(), Some(Message::Assistant { calls, .. }) if calls.is_empty());
    let (conversation, notices) = builder.finish(Conversation { continues, ..settings(body)? })?;
    parsed(body, model, (Input::Conversation(conversation), notices), Shape::Chat)
}

/// The id and the name of a call in the latest turn.
type Unanswered = Vec<(String, String)>;

fn message(
    message: &Field,
    builder: &mut ConversationBuilder,
    unanswered: &mut Unanswered,
) -> Result<Message> {
    let content = content(message, message.get("content").string()?, builder)?;
    Ok(match message.get("role").string()?.to_ascii_lowercase().as_str() {
        "system" => Message::System(builder.without_images(content)),
        "user" => Message::User(content),
        "assistant" => {
            let calls = calls(&message.get("tool_calls"), builder.messages.len())?;
            *unanswered = calls.iter().map(|call| (call.id.clone(), call.name.clone())).collect();
            let reasoning = message.get("thinking").string()?;
            Message::Assistant { reasoning, text: builder.without_images(content), calls }
        }
        "tool" => Message::Tool { call_id: answered_call(message, unanswered)?, text: content },
        _ => return Err(message.get("role").unsupported_value()),
    })
}

/// Most clients send calls back without their ids, so those are named after their places.
fn calls(list: &Field, turn: usize) -> Result<Vec<Call>> {
    let call = |(place, call): (usize, Field)| {
        if place == MAX_CALLS_IN_A_TURN {
            return Err(list.invalid(&format!("may have {MAX_CALLS_IN_A_TURN} items")));
        }
        let id = call.get("id").optional()?.filter(|id: &String| !id.is_empty());
        let (id, function) =
            (id.unwrap_or_else(|| format!("call{turn}n{place}")), call.get("function"));
        Ok(Call::from_json(
            id,
            function.get("name").required()?,
            &function.get("arguments").arguments()?,
        ))
    };
    list.items()?.enumerate().map(call).collect()
}

/// The id of the call that a result names by id, or else by tool, or else of the next in order.
fn answered_call(result: &Field, unanswered: &mut Unanswered) -> Result<String> {
    let id = result.get("tool_call_id").string()?;
    let name = result.first(&["tool_name", "name"]).string()?;
    let place = (unanswered.iter().position(|call| call.0 == id))
        .or_else(|| unanswered.iter().position(|call| call.1 == name))
        .or((!unanswered.is_empty()).then_some(0));
    Ok(place.map_or(id, |place| unanswered.remove(place).0))
}
