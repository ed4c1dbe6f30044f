//! Responses: the items and tools of a request.

use std::collections::HashMap;

use hone_chat::{Call, Content, Conversation, Message, Tool, lark_of_regex};
use serde_json::json;

use super::request_fields::{
    INPUT, answer_schema, content, custom_tool_call, flat_name, introduced, named_tool, text,
};
use crate::conversation_builder::ConversationBuilder;
use crate::error::Result;
use crate::json::Field;
use crate::omission::Omission;
use crate::tool_definitions::{is_direct, paragraphs, read_name, read_tool};

/// How the client knows a tool.
#[derive(Clone, Default)]
pub(super) struct ClientTool {
    pub namespace: Option<String>,
    pub name: String,
    pub is_custom: bool,
}

#[derive(Default)]
pub(super) struct InputReader {
    pub builder: ConversationBuilder,
    pub settings: Conversation,
    pub declared: HashMap<String, ClientTool>,
}

impl InputReader {
    pub fn item(&mut self, item: Field) -> Result<()> {
        let item = item.object()?;
        let id = || item.get("call_id").string();
        let message = match item.kind()?.as_str() {
            "" | "message" => return self.message(&item),
            "agent_message" => Message::User(self.agent_message(&item)?),
            "reasoning" => {
                let mut thought = text(&item.get("content"), &mut self.builder)?;
                if thought.is_empty() {
                    thought = text(&item.get("summary"), &mut self.builder)?;
                }
                self.builder.extend_turn(thought, String::new(), Vec::new(), "\n\n");
                return Ok(());
            }
            "function_call" => return self.call(id()?, named_tool(&item)?, &item.get("arguments")),
            "local_shell_call" => {
                return self.call(id()?, "local_shell".into(), &item.get("action"));
            }
            "tool_search_call" => {
                return self.call(id()?, "tool_search".into(), &item.get("arguments"));
            }
            "custom_tool_call" => {
                let call = custom_tool_call(id()?, named_tool(&item)?, &item.get("input"))?;
                self.builder.extend_turn(String::new(), String::new(), vec![call], "");
                return Ok(());
            }
            "function_call_output" | "custom_tool_call_output" => {
                let mut text = content(&item.get("output"), &mut self.builder)?;
                // Only its name tells what a result without a call is of.
                if !item.get("call_id").is_given() && item.get("name").is_given() {
                    text = introduced(format!("{}: ", named_tool(&item)?), text);
                }
                Message::Tool { call_id: id()?, text }
            }
            "tool_search_output" => {
                Message::Tool { call_id: id()?, text: self.define(&item.get("tools"))?.into() }
            }
            "additional_tools" => Message::System(self.define(&item.get("tools"))?),
            "configuration_update" => {
                item.refuse(&["tools"])?;
                return configure(&item, &mut self.settings);
            }
            "compaction" | "compaction_summary" | "context_compaction" => {
                Message::System(self.builder.omit(Omission::ENCRYPTED))
            }
            // Left from turns that OpenAI's own models took.
            "web_search_call" | "file_search_call" | "image_generation_call" => return Ok(()),
            _ => return Err(item.get("type").unsupported_value()),
        };
        self.builder.messages.push(message);
        Ok(())
    }

    fn message(&mut self, item: &Field) -> Result<()> {
        let (role, said) = (item.get("role").string()?, item.get("content"));
        if role == "user" {
            let content = content(&said, &mut self.builder)?;
            self.builder.messages.push(Message::User(content));
            return Ok(());
        }
        let text = text(&said, &mut self.builder)?;
        match role.as_str() {
            "system" | "developer" => self.builder.messages.push(Message::System(text)),
            "assistant" => self.builder.extend_turn(String::new(), text, Vec::new(), "\n\n"),
            _ => return Err(item.get("role").unsupported_value()),
        }
        Ok(())
    }

    /// What one of Codex's agents tells another.
    fn agent_message(&mut self, item: &Field) -> Result<Content> {
        let content = content(&item.get("content"), &mut self.builder)?;
        Ok(match item.get("author").optional::<String>()? {
            Some(author) => introduced(format!("Message from the agent {author}:\n"), content),
            None => content,
        })
    }

    fn call(&mut self, id: String, name: String, arguments: &Field) -> Result<()> {
        let call = Call::from_json(id, name, &arguments.arguments()?);
        self.builder.extend_turn(String::new(), String::new(), vec![call], "");
        Ok(())
    }

    /// Reads the request's own list of tools.
    pub fn declare(&mut self, list: &Field) -> Result<()> {
        self.tools(list, None)?.into_iter().try_for_each(|tool| self.builder.add_tool(tool, false))
    }

    /// Reads the tools that an item brings, and gives the text that shows them.
    fn define(&mut self, list: &Field) -> Result<String> {
        let texts = self.tools(list, None)?.into_iter().map(|tool| self.builder.define_new(tool));
        Ok(paragraphs(texts.collect::<Result<Vec<_>>>()?))
    }

    fn tools(&mut self, list: &Field, namespace: Option<&str>) -> Result<Vec<Tool>> {
        let mut tools = Vec::new();
        for entry in list.items()? {
            let is_custom = match entry.kind()?.as_str() {
                "function" => false,
                "custom" => true,
                "namespace" => {
                    tools.extend(self.namespace(&entry)?);
                    continue;
                }
                // Tools that OpenAI defines. Codex lists one in every request.
                _ => {
                    self.builder.skip_tool(read_name(&entry.get("type"))?);
                    continue;
                }
            };
            let mut tool =
                if is_custom { custom_tool(&entry) } else { read_tool(&entry, "parameters") }?;
            let flat = flat_name(namespace, &tool.name);
            if !is_direct(&entry)? {
                self.builder.skip_tool(flat);
                continue;
            }
            let name = std::mem::replace(&mut tool.name, flat.clone());
            let namespace = namespace.map(Into::into);
            self.declared.insert(flat, ClientTool { namespace, name, is_custom });
            tools.push(tool);
        }
        Ok(tools)
    }

    /// Its first tool carries its description.
    fn namespace(&mut self, entry: &Field) -> Result<Vec<Tool>> {
        let (name, about) = (read_name(&entry.get("name"))?, entry.get("description").string()?);
        let mut tools = self.tools(&entry.get("tools"), Some(&name))?;
        if let Some(first) = tools.first_mut().filter(|_| !about.is_empty()) {
            let about = format!("About all tools named {}: {about}", flat_name(Some(&name), "*"));
            first.description = paragraphs([std::mem::take(&mut first.description), about]);
        }
        Ok(tools)
    }
}

/// A tool that takes plain text is shown to the model as a function of one string.
fn custom_tool(entry: &Field) -> Result<Tool> {
    let mut tool = read_tool(entry, "parameters")?;
    let mut about = "The tool's whole input, as plain text.".to_owned();
    let format = entry.get("format");
    if let Some(grammar) = format.get("definition").optional::<String>()? {
        about += &format!(" It must follow this grammar:\n{grammar}");
        let is_regex = format.get("syntax").is("regex");
        tool.input_grammar = Some(if is_regex { lark_of_regex(&grammar) } else { grammar });
    }
    let input = json!({"type": "string", "description": about});
    tool.parameters = json!({"type": "object", "properties": {INPUT: input}, "required": [INPUT]});
    Ok(tool)
}

/// Reads the settings that a request has, and that an item of its input can change.
pub(super) fn configure(source: &Field, settings: &mut Conversation) -> Result<()> {
    let reasoning = source.get("reasoning").object()?;
    reasoning.refuse(&["experimental"])?;
    let mode = reasoning.get("mode");
    if mode.is_given() && !mode.is("standard") {
        return Err(mode.unsupported_value());
    }
    settings.effort = reasoning.get("effort").optional()?.or(settings.effort);
    let format = source.get("text").object()?.get("format");
    if format.is_given() {
        settings.answer = answer_schema(format)?;
    }
    Ok(())
}
