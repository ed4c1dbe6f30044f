//! `/api/generate`: the request.

use hone_chat::{Infill, Input, Message};

use super::context::Context;
use super::reply::Shape;
use super::request_fields::{content, parsed, settings};
use crate::conversation_builder::ConversationBuilder;
use crate::error::Result;
use crate::inference::TargetModel;
use crate::json::Field;
use crate::notices::Notices;
use crate::reply::ParsedRequest;

/// With it, some editors ask for what `raw` does.
const BARE_TEMPLATE: &str = "{{.Prompt}}";

pub(crate) fn parse(body: &Field, model: &TargetModel) -> Result<ParsedRequest> {
    body.refuse(&["width", "height", "steps"])?;
    let (prompt, suffix) = (body.get("prompt").string()?, body.get("suffix").string()?);
    let is_raw = match body.get("template").string()?.replace(' ', "").as_str() {
        "" => body.get("raw").or_default()?,
        BARE_TEMPLATE => true,
        _ => {
            return Err(body
                .get("template")
                .invalid("is not supported: set raw, and send the whole prompt"));
        }
    };
    if !is_raw && suffix.is_empty() {
        return conversation(body, model, prompt);
    }
    let unusable = ["system", "images", "context", "format"].map(|key| body.get(key));
    if let Some(field) = unusable.iter().find(|field| field.is_set()) {
        return Err(field.invalid("is not supported with raw or a suffix: leave it out"));
    }
    let input = match suffix.is_empty() {
        true => Input::Text(prompt),
        false => Input::Infill(Infill { prefix: prompt, suffix, ..Infill::default() }),
    };
    parsed(body, model, (input, Notices::default()), Shape::Generate(None))
}

fn conversation(body: &Field, model: &TargetModel, prompt: String) -> Result<ParsedRequest> {
    let mut context = Context::read(&body.get("context"))?;
    if body.get("system").is_set() {
        context.system = body.get("system").optional()?;
    }
    let mut builder = ConversationBuilder::new(model.sees_images);
    context.add_to(&mut builder);
    context.ask(prompt.clone(), body.get("images").is_set());
    let question = content(body, prompt, &mut builder)?;
    builder.messages.push(Message::User(question));
    let (conversation, notices) = builder.finish(settings(body)?)?;
    parsed(
        body,
        model,
        (Input::Conversation(conversation), notices),
        Shape::Generate(Some(context)),
    )
}
