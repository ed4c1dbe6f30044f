//! Chat Completions: the request.

use hone_chat::{Call, Conversation, Effort, Input, Message, Request, Tool};
use serde_json::{Map, Value};

use super::chat_reply::ChatMessage;
use super::choices::{ChoicesWriter, choices_per_prompt};
use super::request_fields::{
    answer_schema, content, custom_tool_call, inner, introduced, tool_choice,
};
use crate::conversation_builder::ConversationBuilder;
use crate::error::Result;
use crate::json::Field;
use crate::reply::ParsedRequest;
use crate::sampling_options::options;
use crate::tool_definitions::{paragraphs, read_tool};

pub(crate) fn parse(body: &Field, model: &str, sees_images: bool) -> Result<ParsedRequest> {
    refuse_unsupported(body)?;
    if !body.get("messages").is_given() {
        return Err(body.get("messages").invalid("is required"));
    }
    let mut builder = ConversationBuilder::new(sees_images);
    for entry in body.get("messages").items()? {
        let message = message(entry, &mut builder)?;
        builder.messages.push(message);
    }
    for entry in body.get("tools").items()? {
        builder.add_tool(tool(entry)?, false)?;
    }
    let (conversation, notices) = builder.finish(Conversation {
        tool_choice: tool_choice(&body.get("tool_choice"))?,
        single_call: body.get("parallel_tool_calls").optional()? == Some(false),
        answer: answer_schema(body.get("response_format"))?,
        continues: body.get("continue_final_message").or_default()?,
        ..reasoning(body)?
    })?;
    let mut options = options(body)?;
    let top_logprobs = body.get("top_logprobs").or_default()?;
    let asks = body.get("logprobs").optional()?.unwrap_or(top_logprobs > 0);
    options.logprobs = asks.then_some(top_logprobs);
    let n = choices_per_prompt(body, 1)?;
    let writer = Box::new(ChoicesWriter::<ChatMessage>::new(body, model, 1, n, asks)?);
    let requests = vec![Request { input: Input::Conversation(conversation), options }];
    Ok(ParsedRequest { requests, choices_per_prompt: n, writer, notices })
}

fn refuse_unsupported(body: &Field) -> Result<()> {
    body.refuse(&["functions", "audio", "moderation"])?;
    // Even an empty object asks for a search.
    if body.get("web_search_options").is_object() {
        return Err(body.get("web_search_options").unsupported_field());
    }
    let choice = body.get("function_call");
    if choice.is_given() && !choice.is("auto") {
        return Err(choice.invalid("is not supported: use tools and tool_choice"));
    }
    let other = body.get("modalities").items()?.find(|modality| !modality.is("text"));
    other.map_or(Ok(()), |modality| Err(modality.unsupported_value()))
}

/// The effort, the budget and the template's variables. Each server has its own fields for these.
fn reasoning(body: &Field) -> Result<Conversation> {
    let (reasoning, kwargs) = (body.get("reasoning"), body.get("chat_template_kwargs"));
    let mut variables: Map<String, Value> = kwargs.json()?;
    let budget: Option<i64> =
        body.first(&["reasoning_budget", "thinking_budget_tokens"]).optional()?;
    let switches =
        [kwargs.get("enable_thinking"), body.get("enable_thinking"), reasoning.get("enabled")];
    let thinks = (switches.iter().find_map(|switch| switch.required::<bool>().ok()))
        .or(body.get("thinking").kind().ok().filter(|it| !it.is_empty()).map(|it| it != "disabled"))
        .or(budget.is_some_and(|budget| budget > 0).then_some(true));
    variables.extend(thinks.map(|thinks| ("enable_thinking".to_owned(), thinks.into())));
    let effort = (body.get("reasoning_effort").optional()?)
        .or(reasoning.get("effort").optional()?)
        // A template may know efforts of its own.
        .or(kwargs.get("reasoning_effort").required().ok());
    Ok(Conversation {
        effort: (thinks == Some(false)).then_some(Effort::None).or(effort),
        reasoning_budget: budget.and_then(|budget| budget.try_into().ok()),
        variables,
        ..Conversation::default()
    })
}

fn message(message: Field, builder: &mut ConversationBuilder) -> Result<Message> {
    let message = message.object()?;
    let content = content(&message.get("content"), builder)?;
    // Templates have no place for a speaker's name.
    let named = |content| {
        let name = message.get("name").string()?;
        Result::Ok(if name.is_empty() { content } else { introduced(format!("{name}: "), content) })
    };
    Ok(match message.get("role").string()?.as_str() {
        "system" | "developer" => Message::System(builder.without_images(named(content)?)),
        "user" if !message.get("content").is_given() => {
            return Err(message.get("content").invalid("is required"));
        }
        "user" => Message::User(named(content)?),
        "assistant" => {
            message.refuse(&["function_call"])?;
            let audio = message.get("audio").is_given().then(|| builder.omit_file());
            Message::Assistant {
                reasoning: message.first(&["reasoning_content", "reasoning"]).string()?,
                text: paragraphs([
                    builder.without_images(content),
                    message.get("refusal").string()?,
                    audio.unwrap_or_default(),
                ]),
                calls: message.get("tool_calls").items()?.map(call).collect::<Result<_>>()?,
            }
        }
        "tool" => Message::Tool { call_id: message.get("tool_call_id").string()?, text: content },
        _ => return Err(message.get("role").unsupported_value()),
    })
}

fn call(call: Field) -> Result<Call> {
    let function = inner(&call);
    let (id, name) = (call.get("id").string()?, function.get("name").required()?);
    match call.get("type").is("custom") {
        true => custom_tool_call(id, name, &function.get("input")),
        false => Ok(Call::from_json(id, name, &function.get("arguments").arguments()?)),
    }
}

fn tool(tool: Field) -> Result<Tool> {
    match tool.kind()?.as_str() {
        "" | "function" => read_tool(&inner(&tool), "parameters"),
        _ => Err(tool.get("type").unsupported_value()),
    }
}
