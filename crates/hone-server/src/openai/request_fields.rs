//! The request fields that Chat Completions and Responses share.

use hone_chat::{AnswerSchema, Call, Content, ToolChoice};
use serde_json::{Map, Value, json};

use crate::conversation_builder::ConversationBuilder;
use crate::error::Result;
use crate::json::Field;
use crate::omission::Omission;
use crate::tool_definitions::paragraphs;

/// The one parameter that a custom tool is shown to the model with.
pub(super) const INPUT: &str = "input";
/// How OpenAI's ciphertexts begin.
const CIPHERTEXT: &str = "gAAAA";

/// A string, or a list of parts.
pub(super) fn content(field: &Field, builder: &mut ConversationBuilder) -> Result<Content> {
    if field.is_string() {
        return Ok(field.string()?.into());
    }
    if field.is_given() && !field.is_array() {
        return Err(field.invalid("must be a string or a list of parts"));
    }
    let parts = field.items()?.map(|it| part(&it, builder));
    Ok(Content::join(parts.collect::<Result<Vec<_>>>()?, "\n"))
}

/// The same, where only text can stand.
pub(super) fn text(field: &Field, builder: &mut ConversationBuilder) -> Result<String> {
    let content = content(field, builder)?;
    Ok(builder.without_images(content))
}

fn part(part: &Field, builder: &mut ConversationBuilder) -> Result<Content> {
    let text: String = match part.kind()?.as_str() {
        "text" | "input_text" | "output_text" | "summary_text" | "reasoning_text" => {
            part.get("text").required()?
        }
        "refusal" => part.get("refusal").required()?,
        "image_url" | "input_image" => {
            let url = part.get("image_url");
            return builder.image(&if url.is_object() { url.get("url") } else { url }, true);
        }
        "input_audio" | "input_video_reference" | "file" | "input_file" => builder.omit_file(),
        // Codex passes on under this name what a model wrote, whether it was encrypted or not.
        "encrypted_content" => match part.get("encrypted_content").string()? {
            text if text.starts_with(CIPHERTEXT) => builder.omit(Omission::ENCRYPTED),
            text => text,
        },
        _ => return Err(part.get("type").unsupported_value()),
    };
    Ok(text.into())
}

/// `content` after these words.
pub(super) fn introduced(words: String, content: Content) -> Content {
    Content::join([words.into(), content], "")
}

/// Chat Completions nests what Responses has flat, under the name of its type.
pub(super) fn inner<'a>(field: &Field<'a>) -> Field<'a> {
    let kind = field.get("type").required::<String>();
    let nested = field.get(kind.as_deref().unwrap_or("function"));
    if nested.is_object() { nested } else { field.clone() }
}

pub(super) fn tool_choice(choice: &Field) -> Result<ToolChoice> {
    let kind = if choice.is_object() { choice.get("type") } else { choice.clone() };
    Ok(match kind.string()?.as_str() {
        "" if choice.is_given() => ToolChoice::Named(named_tool(choice)?),
        "" | "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "required" => ToolChoice::Required,
        "function" | "custom" => ToolChoice::Named(named_tool(choice)?),
        "allowed_tools" => {
            let allowed = inner(choice);
            let names = allowed.get("tools").items()?.map(|tool| named_tool(&tool));
            let required = allowed.get("mode").is("required");
            ToolChoice::Among { names: names.collect::<Result<_>>()?, required }
        }
        _ => return Err(kind.unsupported_value()),
    })
}

pub(super) fn answer_schema(format: Field) -> Result<Option<AnswerSchema>> {
    let format = format.object()?;
    match format.kind()?.as_str() {
        "" | "text" => return Ok(None),
        "json_object" | "json_schema" => {}
        _ => return Err(format.get("type").unsupported_value()),
    }
    let needs_schema = format.get("type").is("json_schema");
    let format = inner(&format);
    let mut schema = match format.get("schema").object()?.json()? {
        Value::Null if needs_schema => return Err(format.get("schema").invalid("is required")),
        Value::Null => json!({"type": "object"}),
        schema => schema,
    };
    // The model is shown the schema, and so this with it.
    if let Some(purpose) = format.get("description").optional()? {
        let own = schema["description"].as_str().unwrap_or_default().to_owned();
        schema["description"] = paragraphs([purpose, own]).into();
    }
    Ok(Some(AnswerSchema { schema, strict: format.get("strict").or_default()? }))
}

pub(super) fn custom_tool_call(id: String, name: String, input: &Field) -> Result<Call> {
    Ok(Call { id, name, arguments: Map::from_iter([(INPUT.into(), input.string()?.into())]) })
}

/// Models know no namespaces.
pub(super) fn flat_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or(name.into(), |it| format!("{}__{name}", it.trim_end_matches('_')))
}

/// The name by which the model knows the tool that a call or a choice names.
pub(super) fn named_tool(item: &Field) -> Result<String> {
    let namespace: Option<String> = item.get("namespace").optional()?;
    Ok(flat_name(namespace.as_deref(), &inner(item).get("name").required::<String>()?))
}
