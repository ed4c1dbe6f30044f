//! Anthropic's Messages: the request.

mod blocks;
mod reply;

use hone_chat::{AnswerSchema, Conversation, Effort, Input, Message, Request, ToolChoice};
use serde_json::Value;

pub(crate) use reply::SIGNATURE;

use self::blocks::Reading;
use crate::error::Result;
use crate::exchange::Translation;
use crate::field::Field;
use crate::openai;

pub(crate) fn translate(body: &Field, model: &str) -> Result<Translation> {
    body.refuse(&["mcp_servers", "container", "compaction"])?;
    body.get("resumption").refuse(&["token"])?;
    let thread = body.get("thread").get("type");
    if thread.is("continue") {
        return Err(thread.unsupported());
    }
    let Reading { history, withdrawn, effort } = Reading::of(body)?;

    let choice = body.get("tool_choice").object()?;
    let tool_choice = match choice.kind()?.as_str() {
        "" | "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "any" => ToolChoice::Required,
        "tool" => ToolChoice::Named(choice.get("name").required()?),
        _ => return Err(choice.get("type").unsupported()),
    };
    let (thinking, output) = (body.get("thinking").object()?, body.get("output_config").object()?);
    let thinks = !matches!(thinking.kind()?.as_str(), "" | "disabled");
    let effort = effort.or(output.get("effort").optional()?);
    let format = Some(output.get("format")).filter(Field::is_given);
    let answer = answer_schema(&format.unwrap_or(body.get("output_format")))?;
    let last = history.messages.last();
    let continues = matches!(last, Some(Message::Assistant { calls, .. }) if calls.is_empty());
    let (mut conversation, notices) = history.finish(Conversation {
        tool_choice,
        single_call: choice.get("disable_parallel_tool_use").or_default()?,
        answer,
        effort: if thinks { effort } else { Some(Effort::None) },
        reasoning_budget: thinking.get("budget_tokens").optional()?.filter(|_| thinks),
        continues,
        variables: [("enable_thinking".into(), thinks.into())].into_iter().collect(),
        ..Conversation::default()
    })?;
    // A withdrawn tool stays in the prompt, which keeps its cache.
    let required = conversation.tool_choice == ToolChoice::Required;
    if !withdrawn.is_empty() && (required || conversation.tool_choice == ToolChoice::Auto) {
        let names = conversation.tools.iter().map(|tool| tool.name.clone());
        let names = names.filter(|name| !withdrawn.contains(name)).collect();
        conversation.tool_choice = ToolChoice::Among { names, required };
    }
    let request =
        Request { input: Input::Conversation(conversation), options: openai::options(body)? };
    let writer = notices.around(Box::new(reply::MessageWriter::new(model, thinks)), 1);
    Ok(Translation { requests: vec![request], draws: 1, writer })
}

fn answer_schema(format: &Field) -> Result<Option<AnswerSchema>> {
    match format.get("schema").object()?.json()? {
        Value::Null if format.is_given() => Err(format.get("schema").invalid("is required")),
        Value::Null => Ok(None),
        schema => Ok(Some(AnswerSchema { schema, strict: true })),
    }
}
