//! Renders a conversation, adapted to what its template can render, so that nothing is dropped
//! unseen and an earlier part of a prompt never depends on a later one.

use std::mem::take;

use hone_image::{Image, ImageLayout};
use serde_json::{Value, json};

use super::capabilities::Capabilities;
use super::image_marks::ImageMarks;
use super::messages::{MessageList, alternating, append, assistant_message, text_message};
use super::tool_result_order::order_results;
use super::{Template, TokenEscaper, json_text};
use crate::syntax::Syntax;
use crate::{Call, Conversation, Effort, Message};

pub(crate) struct PromptRenderer {
    template: Template,
    syntax: Syntax,
    supports: Capabilities,
    images: Option<ImageLayout>,
    /// The efforts that the template tells apart.
    efforts: Vec<Effort>,
}

impl PromptRenderer {
    pub fn new(
        template: Template,
        syntax: Syntax,
        images: Option<ImageLayout>,
    ) -> Result<Self, String> {
        let template = template.with_parts_if_needed();
        let hello = json!({"messages": [text_message("user", "hello")]});
        template.render(&hello)?;
        let supports =
            Capabilities::probe(&template, syntax, images.as_ref().map(ImageLayout::placeholder));
        let mut this = Self { template, syntax, supports, images, efforts: Vec::new() };
        let mut prompts = Vec::new();
        // gpt-oss's template passes on any word, though the model knows three.
        let highest = (!syntax.is_harmony()).then_some(Effort::XHigh);
        // Inkling's has no other switch for reasoning.
        let lowest = [Effort::None, Effort::Minimal].into_iter().filter(|_| syntax.is_inkling());
        for effort in lowest.chain([Effort::Low, Effort::Medium, Effort::High]).chain(highest) {
            let mut variables = hello.clone();
            set_effort(&mut variables, effort);
            if let Ok(prompt) = this.template.render(&variables) {
                this.efforts.push(effort);
                prompts.push(prompt);
            }
        }
        if prompts.iter().all(|prompt| *prompt == prompts[0]) {
            this.efforts.clear();
        }
        Ok(this)
    }

    pub fn supports_effort(&self) -> bool {
        !self.efforts.is_empty()
    }

    pub fn drops_old_reasoning(&self) -> bool {
        !self.supports.old_reasoning
    }

    /// The prompt up to the start of the reply, with the escaper's breaks in it, and an image for
    /// each of its placeholders.
    pub fn render(
        &self,
        conversation: &Conversation,
        escaper: &TokenEscaper,
    ) -> Result<(String, Vec<Image>), String> {
        let listed = conversation.tools.iter().filter(|tool| !tool.defined_later);
        let listed: Vec<Value> =
            listed.map(|tool| escaper.escape_json(&tool.definition())).collect();
        let mut variables = Value::Object(escaper.escape_object(&conversation.variables));
        if self.supports.tools && !listed.is_empty() {
            let wrap = |tool: &Value| json!({"type": "function", "function": tool});
            variables["tools"] = listed.iter().map(wrap).collect();
        }
        if let Some(effort) = conversation.effort {
            variables["enable_thinking"] = (effort != Effort::None).into();
            let distance = |known: &&Effort| (**known as usize).abs_diff(effort as usize);
            if let Some(&nearest) = self.efforts.iter().rev().min_by_key(distance) {
                set_effort(&mut variables, nearest);
            }
        }

        let leads = |message: &&Message| matches!(message, Message::System(_));
        let (leading, rest) =
            conversation.messages.split_at(conversation.messages.iter().take_while(leads).count());
        // Tools come first, since they change less often than the system text does.
        let mut system = String::new();
        if !self.supports.tools && !conversation.tools.is_empty() {
            system = self.explain_tools(&listed);
        }
        for message in leading {
            if let Message::System(text) = message {
                append(&mut system, &escaper.escape_system(text));
            }
        }
        if let Some(answer) = &conversation.answer {
            let schema = json_text(&escaper.escape_json(&answer.schema));
            append(
                &mut system,
                &format!("Give your answer as JSON that fits this schema: {schema}"),
            );
        }
        let mut marks = ImageMarks::default();
        let rest = rest.iter().map(|message| self.escape(message, escaper, &mut marks)).collect();
        let rest = order_results(rest, self.supports.calls && !self.supports.parallel_calls);
        let mut messages = self.adapt_messages(&system, &rest);
        let images = match &self.images {
            Some(layout) => marks.resolve(&mut messages, layout, &self.supports),
            None if marks.is_empty() => Vec::new(),
            None => return Err("it holds an image, and the model reads only text".into()),
        };
        variables["messages"] = messages.into();
        Ok((self.template.render(&variables)?, images))
    }

    fn escape(
        &self,
        message: &Message,
        escaper: &TokenEscaper,
        marks: &mut ImageMarks,
    ) -> Message<String> {
        match message {
            Message::System(text) => Message::System(escaper.escape(text)),
            Message::User(content) => Message::User(marks.mark(content, escaper)),
            Message::Assistant { reasoning, text, calls } => {
                let (reasoning, text) = self.syntax.split_reasoning(reasoning, text);
                let text = text
                    .strip_prefix(' ')
                    .filter(|_| self.supports.space_before_reply)
                    .unwrap_or(text);
                let call = |call: &Call| Call {
                    id: escaper.escape(&call.id),
                    name: escaper.escape(&call.name),
                    arguments: escaper.escape_object(&call.arguments),
                };
                let (reasoning, text) = (escaper.escape(reasoning), escaper.escape(text));
                Message::Assistant { reasoning, text, calls: calls.iter().map(call).collect() }
            }
            Message::Tool { call_id, text } => {
                Message::Tool { call_id: escaper.escape(call_id), text: marks.mark(text, escaper) }
            }
        }
    }

    fn explain_tools(&self, tools: &[Value]) -> String {
        let example = Call::from_json(String::new(), "TOOL".into(), r#"{"ARGUMENT": "VALUE"}"#);
        let definitions: String = tools.iter().map(|tool| json_text(tool) + "\n").collect();
        format!(
            "You have these tools:\n<tools>\n{definitions}</tools>\n\nTo use one, write this, \
             then end your turn and wait for the result:\n{}",
            self.syntax.calls.write(&[example])
        )
    }

    fn adapt_messages(&self, system: &str, messages: &[Message<String>]) -> Vec<Value> {
        let supports = &self.supports;
        let mut out = MessageList { messages: Vec::new(), merges_same_role: !supports.repeats };
        if !system.is_empty() {
            out.push(text_message(if supports.system { "system" } else { "user" }, system));
        }
        // Many templates insist on a user's message.
        if !messages.iter().any(|message| matches!(message, Message::User(_))) {
            out.push(text_message("user", ""));
        }
        let mut latest_calls: &[Call] = &[];
        for message in messages {
            match message {
                Message::System(text) if supports.later_system => {
                    out.push(text_message("system", text))
                }
                // A user's message of its own would make templates drop the reasoning before it.
                Message::System(text) => out.extend_user_side(text),
                Message::User(text) => out.push(text_message("user", text)),
                Message::Assistant { reasoning, text, calls } => {
                    latest_calls = calls;
                    let (mut reasoning, mut text) = (reasoning.clone(), text.clone());
                    if calls.is_empty() || !supports.calls {
                        if !calls.is_empty() {
                            append(&mut text, &self.syntax.calls.write(calls));
                        }
                        out.push(assistant_message(&reasoning, &text, &[]));
                        continue;
                    }
                    // Gemma 4 would put the text behind the results, and end the turn there.
                    // gpt-oss has one place for both.
                    if !supports.preamble {
                        append(&mut reasoning, &take(&mut text));
                    }
                    out.push(assistant_message(&reasoning, &text, calls));
                }
                Message::Tool { call_id, text } if supports.results => {
                    let mut result = text_message("tool", text);
                    result["tool_call_id"] = call_id.as_str().into();
                    if let Some(call) = latest_calls.iter().find(|call| call.id == *call_id) {
                        result["name"] = call.name.as_str().into();
                    }
                    out.push(result);
                }
                Message::Tool { text, .. } => {
                    out.extend_user_side(&format!("<tool_response>\n{text}\n</tool_response>"));
                }
            }
        }
        let is_strict = supports.results && !supports.user_after_result;
        if is_strict { alternating(out.messages) } else { out.messages }
    }
}

fn set_effort(variables: &mut Value, effort: Effort) {
    variables["reasoning_effort"] = effort.name().into();
    variables["reasoning_strength"] = effort.name().into();
}
