//! Anthropic's Messages: the request.

use hone_chat::{AnswerSchema, Conversation, Effort, Input, Message, Request, ToolChoice};
use serde_json::Value;

use super::content_blocks::MessageReader;
use super::reply::MessageWriter;
use crate::error::Result;
use crate::json::Field;
use crate::reply::ParsedRequest;
use crate::sampling_options::options;

pub(crate) fn parse(body: &Field, model: &str, sees_images: bool) -> Result<ParsedRequest> {
    body.refuse(&["mcp_servers", "container", "compaction"])?;
    body.get("resumption").refuse(&["token"])?;
    let thread = body.get("thread").get("type");
    if thread.is("continue") {
        return Err(thread.unsupported_value());
    }
    let MessageReader { builder, removed_tools, effort } = MessageReader::of(body, sees_images)?;

    let choice = body.get("tool_choice").object()?;
    let tool_choice = match choice.kind()?.as_str() {
        "" | "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "any" => ToolChoice::Required,
        "tool" => ToolChoice::Named(choice.get("name").required()?),
        _ => return Err(choice.get("type").unsupported_value()),
    };
    let (thinking, output) = (body.get("thinking").object()?, body.get("output_config").object()?);
    let thinks = !matches!(thinking.kind()?.as_str(), "" | "disabled");
    let effort = effort.or(output.get("effort").optional()?);
    let format = Some(output.get("format")).filter(Field::is_given);
    let answer = answer_schema(&format.unwrap_or(body.get("output_format")))?;
    let last = builder.messages.last();
    let continues = matches!(last, Some(Message::Assistant { calls, .. }) if calls.is_empty());
    let (mut conversation, notices) = builder.finish(Conversation {
        tool_choice,
        single_call: choice.get("disable_parallel_tool_use").or_default()?,
        answer,
        effort: if thinks { effort } else { Some(Effort::None) },
        reasoning_budget: thinking.get("budget_tokens").optional()?.filter(|_| thinks),
        continues,
        variables: [("enable_thinking".into(), thinks.into())].into_iter().collect(),
        ..Conversation::default()
    })?;
    // A removed tool stays in the prompt, which keeps its cache.
    let required = conversation.tool_choice == ToolChoice::Required;
    if !removed_tools.is_empty() && (required || conversation.tool_choice == ToolChoice::Auto) {
        let names = conversation.tools.iter().map(|tool| tool.name.clone());
        let names = names.filter(|name| !removed_tools.contains(name)).collect();
        conversation.tool_choice = ToolChoice::Among { names, required };
    }
    let request = Request { input: Input::Conversation(conversation), options: options(body)? };
    let writer = Box::new(MessageWriter::new(model, thinks));
    Ok(ParsedRequest { requests: vec![request], choices_per_prompt: 1, writer, notices })
}

fn answer_schema(format: &Field) -> Result<Option<AnswerSchema>> {
    match format.get("schema").object()?.json()? {
        Value::Null if format.is_given() => Err(format.get("schema").invalid("is required")),
        Value::Null => Ok(None),
        schema => Ok(Some(AnswerSchema { schema, strict: true })),
    }
}
