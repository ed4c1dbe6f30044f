//! Anthropic's Messages: the messages, blocks and tools of a request.

use std::collections::HashSet;

use hone_chat::{Call, Content, Effort, Message, Tool};

use crate::conversation_builder::ConversationBuilder;
use crate::error::Result;
use crate::json::Field;
use crate::tool_definitions::{is_direct, read_tool};

/// Claude Code opens its system text with this line, which differs from request to request.
const BILLING_LINE: &str = "x-anthropic-billing-header:";
/// Claude Code adds notes to tool results as text that begins so.
const REMINDER: &str = "<system-reminder>";

#[derive(Default)]
pub(super) struct MessageReader {
    pub builder: ConversationBuilder,
    /// The tools that a message has taken away.
    pub removed_tools: HashSet<String>,
    /// The last that a message has set.
    pub effort: Option<Effort>,
}

impl MessageReader {
    pub fn of(body: &Field, sees_images: bool) -> Result<Self> {
        let mut this = Self { builder: ConversationBuilder::new(sees_images), ..Self::default() };
        for entry in body.get("tools").items()? {
            if let Some(tool) = this.tool(&entry)? {
                this.builder.add_tool(tool, entry.get("defer_loading").or_default()?)?;
            }
        }
        this.system(&body.get("system"))?;
        let messages = body.get("messages").items()?.map(Field::object);
        let messages = messages.collect::<Result<Vec<_>>>()?;
        if messages.is_empty() {
            return Err(body.get("messages").invalid("must hold at least one message"));
        }
        let last_of_user = messages.iter().rposition(|message| message.get("role").is("user"));
        for (at, message) in messages.into_iter().enumerate() {
            this.message(&message, Some(at) < last_of_user)?;
        }
        Ok(this)
    }

    fn tool(&mut self, entry: &Field) -> Result<Option<Tool>> {
        if !matches!(entry.kind()?.as_str(), "" | "custom") {
            let mut refusal = entry.get("type").unsupported_value();
            refusal.message += ": a local model cannot use Anthropic's own tools";
            return Err(refusal);
        }
        let tool = read_tool(entry, "input_schema")?;
        if !is_direct(entry)? {
            self.builder.skip_tool(tool.name);
            return Ok(None);
        }
        Ok(Some(tool))
    }

    fn message(&mut self, message: &Field, user_follows: bool) -> Result<()> {
        let content = message.get("content");
        match message.get("role").string()?.as_str() {
            "system" => {
                self.effort =
                    message.get("output_config").get("effort").optional()?.or(self.effort);
                let is_cleared = user_follows && message.get("clear_at").is("next_user_message");
                if is_cleared { Ok(()) } else { self.system(&content) }
            }
            _ if !content.is_given() => Err(content.invalid("is required")),
            "user" => self.user(&content),
            "assistant" => self.assistant(&content),
            _ => Err(message.get("role").unsupported_value()),
        }
    }

    fn system(&mut self, content: &Field) -> Result<()> {
        let content = self.content(content)?;
        let text = self.builder.without_images(content);
        self.builder.messages.extend((!text.is_empty()).then_some(Message::System(text)));
        Ok(())
    }

    fn user(&mut self, content: &Field) -> Result<()> {
        let (mut said, mut has_results) = (Vec::new(), false);
        for block in blocks(content)? {
            if block.get("type").is("tool_result") {
                self.result(&block)?;
                has_results = true;
            } else {
                said.push(self.block(&block)?);
            }
        }
        if !has_results || !said.iter().all(|it| it.opening().trim_start().starts_with(REMINDER)) {
            self.builder.messages.push(Message::User(Content::join(said, "\n\n")));
            return Ok(());
        }
        for reminder in said {
            let text = self.builder.without_images(reminder);
            self.builder.messages.push(Message::System(text));
        }
        Ok(())
    }

    fn result(&mut self, block: &Field) -> Result<()> {
        let status = block.get("status");
        if status.is("running") {
            return Err(status.unsupported_value());
        }
        let mut text = self.content(&block.get("content"))?;
        if block.get("is_error").or_default()? || status.is("failed") {
            text = Content::join(["Error: ".into(), text], "");
        }
        let call_id = block.get("tool_use_id").required()?;
        self.builder.messages.push(Message::Tool { call_id, text });
        Ok(())
    }

    fn assistant(&mut self, content: &Field) -> Result<()> {
        let (mut reasoning, mut text, mut calls) = (String::new(), String::new(), Vec::new());
        for block in blocks(content)? {
            match block.kind()?.as_str() {
                "thinking" => reasoning += &block.get("thinking").string()?,
                "tool_use" => {
                    let (id, name) = (block.get("id").required()?, block.get("name").required()?);
                    calls.push(Call::from_json(id, name, &block.get("input").arguments()?));
                }
                // Left from turns that Anthropic's own models took.
                "redacted_thinking" | "server_tool_use" | "mcp_tool_use" | "mcp_tool_listing"
                | "fallback" => {}
                kind if kind.ends_with("_tool_result") => {}
                _ => {
                    let content = self.block(&block)?;
                    text += &self.builder.without_images(content);
                }
            }
        }
        self.builder.extend_turn(reasoning, text, calls, "");
        Ok(())
    }

    fn content(&mut self, field: &Field) -> Result<Content> {
        let mut all = Vec::new();
        for block in blocks(field)? {
            let content = self.block(&block)?;
            match content.opening().strip_prefix(BILLING_LINE).map(|line| line.split_once('\n')) {
                Some(rest) => all.extend(rest.map(|(_, rest)| rest.trim_start().into())),
                None => all.push(content),
            }
        }
        Ok(paragraphs(all))
    }

    fn block(&mut self, block: &Field) -> Result<Content> {
        if block.is_string() {
            return Ok(block.string()?.into());
        }
        let text: String = match block.kind()?.as_str() {
            "text" => block.get("text").required()?,
            "document" | "search_result" => return self.document(block),
            "image" => {
                let source = block.get("source");
                let is_url = !source.get("type").is("base64");
                return self
                    .builder
                    .image(&source.get(if is_url { "url" } else { "data" }), is_url);
            }
            "container_upload" => self.builder.omit_file(),
            "compaction" => {
                let summary = block.get("content").string()?.into();
                return Ok(paragraphs([summary, self.content(&block.get("tool_changes"))?]));
            }
            "tool_reference" => self.builder.define(&block.get("tool_name").required::<String>()?),
            "tool_addition" => self.add_tool(&block.get("tool"))?,
            "tool_removal" => {
                let name = referred(&block.get("tool"))?;
                let text = format!("The tool {name} is no longer available.");
                self.removed_tools.insert(name);
                text
            }
            _ => return Err(block.get("type").unsupported_value()),
        };
        Ok(text.into())
    }

    fn document(&mut self, block: &Field) -> Result<Content> {
        block.get("citations").refuse(&["enabled"])?;
        let source = block.get("source");
        let mut all =
            vec![block.get("title").string()?.into(), block.get("context").string()?.into()];
        match source.kind()?.as_str() {
            _ if source.is_string() => {
                all.extend([source.string()?.into(), self.content(&block.get("content"))?]);
            }
            "" => all.push(self.content(&block.get("content"))?),
            "text" => all.push(source.get("data").required::<String>()?.into()),
            "content" => all.push(self.content(&source.get("content"))?),
            _ => all.push(self.builder.omit_file().into()),
        }
        Ok(paragraphs(all))
    }

    fn add_tool(&mut self, added: &Field) -> Result<String> {
        if !added.get("type").is("tool_definition") {
            let name = referred(added)?;
            self.removed_tools.remove(&name);
            return Ok(self.builder.define(&name));
        }
        let Some(tool) = self.tool(&added.get("definition"))? else { return Ok(String::new()) };
        self.removed_tools.remove(&tool.name);
        self.builder.define_new(tool)
    }
}

fn referred(reference: &Field) -> Result<String> {
    match reference.get("type").is("tool_reference") {
        true => reference.get("name").required(),
        false => Err(reference.get("type").unsupported_value()),
    }
}

fn paragraphs(contents: impl IntoIterator<Item = Content>) -> Content {
    Content::join(contents.into_iter().filter(|it| !it.is_empty()), "\n\n")
}

/// A string counts as one block.
fn blocks<'a>(content: &Field<'a>) -> Result<Vec<Field<'a>>> {
    match content.is_string() {
        true => Ok(vec![content.clone()]),
        false if content.is_array() || !content.is_given() => Ok(content.items()?.collect()),
        false => Err(content.invalid("must be a string or a list of blocks")),
    }
}
