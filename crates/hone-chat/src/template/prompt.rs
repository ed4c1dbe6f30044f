//! Fits a conversation to what one template can show. That is found by trying the template, so
//! that nothing is dropped unseen and an earlier part of a prompt never depends on a later one.

use std::mem::take;

use serde_json::{Value, json};

use super::pairing::pair;
use super::{Guard, Template, convert, json_text};
use crate::syntax::Syntax;
use crate::{Call, Conversation, Effort, Message};

pub(crate) struct Arranger {
    template: Template,
    /// Variables that every rendering gets.
    fixed: Vec<(&'static str, minijinja::Value)>,
    syntax: Syntax,
    shows: Shows,
    /// The efforts that the template tells apart.
    efforts: Vec<Effort>,
}

#[derive(Debug, Default)]
struct Shows {
    system: bool,
    later_system: bool,
    /// Two messages in a row of one role.
    repeats: bool,
    tools: bool,
    calls: bool,
    parallel_calls: bool,
    results: bool,
    /// The text of a turn that calls, and before the results.
    preamble: bool,
    /// Reasoning from before the user's last message.
    old_reasoning: bool,
}

impl Arranger {
    pub fn new(template: Template, syntax: Syntax) -> Result<Self, String> {
        let fixed = vec![
            ("add_generation_prompt", true.into()),
            // Dropping old reasoning would change the cached prefix at every user message.
            ("preserve_thinking", true.into()),
            ("keep_past_thinking", true.into()),
            ("truncate_history_thinking", false.into()),
        ];
        let mut this = Self { template, fixed, syntax, shows: Shows::default(), efforts: vec![] };
        let hello = json!({"messages": [said("user", "hello")]});
        this.render_variables(&hello)?;
        this.shows = this.probe();
        let mut prompts = Vec::new();
        for effort in [Effort::Low, Effort::Medium, Effort::High, Effort::XHigh] {
            let mut variables = hello.clone();
            set_effort(&mut variables, effort);
            if let Ok(prompt) = this.render_variables(&variables) {
                this.efforts.push(effort);
                prompts.push(prompt);
            }
        }
        if prompts.iter().all(|prompt| *prompt == prompts[0]) {
            this.efforts.clear();
        }
        Ok(this)
    }

    fn probe(&self) -> Shows {
        let parameters = json!({"type": "object", "properties": {"a": {"type": "string"}}});
        let function = json!({"name": "probe_tool", "description": "d", "parameters": parameters});
        let tools = json!([{"type": "function", "function": function}]);
        // Whether the prompt holds these words, in this order.
        let shows = |messages: &[Value], words: &[&str]| {
            let mut variables = json!({"messages": messages});
            if !self.syntax.generic {
                variables["tools"] = tools.clone();
            }
            self.render_variables(&variables).is_ok_and(|prompt| {
                let mut places = words.iter().map(|word| prompt.find(word));
                places.clone().is_sorted() && places.all(|place| place.is_some())
            })
        };
        let calling = |names: &[&str]| {
            let call = |name: &&str| Call::from_json("probe0001".into(), (*name).into(), "");
            assistant("", "probe_text", &names.iter().map(call).collect::<Vec<_>>())
        };
        let user = || said("user", "probe_user");
        let system = || said("system", "probe_system");
        let result =
            json!({"role": "tool", "content": "probe_result", "tool_call_id": "probe0001"});
        let native = !self.syntax.generic;
        Shows {
            system: shows(&[system(), user()], &["probe_system"]),
            later_system: shows(&[user(), system()], &["probe_user", "probe_system"]),
            repeats: shows(&[user(), said("user", "probe_again")], &["probe_user", "probe_again"]),
            tools: native && shows(&[user()], &["probe_tool"]),
            calls: native && shows(&[user(), calling(&["probe_a"]), result.clone()], &["probe_a"]),
            parallel_calls: shows(
                &[user(), calling(&["probe_a", "probe_b"]), result.clone()],
                &["probe_a", "probe_b"],
            ),
            preamble: shows(
                &[user(), calling(&["probe_a"]), result.clone()],
                &["probe_text", "probe_result"],
            ),
            old_reasoning: shows(
                &[user(), assistant("probe_thought", "probe_text", &[]), user()],
                &["probe_thought"],
            ),
            results: native && shows(&[user(), calling(&["probe_a"]), result], &["probe_result"]),
        }
    }

    pub fn knows_effort(&self) -> bool {
        !self.efforts.is_empty()
    }

    pub fn forgets_reasoning(&self) -> bool {
        !self.shows.old_reasoning
    }

    /// The prompt up to the start of the reply, with the guard's breaks in it.
    pub fn render(&self, conversation: &Conversation, guard: &Guard) -> Result<String, String> {
        let listed = conversation.tools.iter().filter(|tool| !tool.defined_later);
        let listed: Vec<Value> =
            listed.map(|tool| guard.protect_json(&tool.definition())).collect();
        let mut variables = Value::Object(guard.protect_object(&conversation.variables));
        if self.shows.tools && !listed.is_empty() {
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
        if !self.shows.tools && !conversation.tools.is_empty() {
            system = self.explain_tools(&listed);
        }
        for message in leading {
            if let Message::System(text) = message {
                append(&mut system, &guard.protect_system(text));
            }
        }
        if let Some(answer) = &conversation.answer {
            let schema = json_text(&guard.protect_json(&answer.schema));
            append(
                &mut system,
                &format!("Give your answer as JSON that fits this schema: {schema}"),
            );
        }
        let rest: Vec<Message> = rest.iter().map(|message| self.protect(message, guard)).collect();
        let rest = pair(rest, self.shows.calls && !self.shows.parallel_calls);
        variables["messages"] = self.arrange(&system, &rest).into();
        self.render_variables(&variables)
    }

    fn protect(&self, message: &Message, guard: &Guard) -> Message {
        match message {
            Message::System(text) => Message::System(guard.protect(text)),
            Message::User(text) => Message::User(guard.protect(text)),
            Message::Assistant { reasoning, text, calls } => {
                let (reasoning, text) = self.syntax.split_reasoning(reasoning, text);
                let call = |call: &Call| Call {
                    id: guard.protect(&call.id),
                    name: guard.protect(&call.name),
                    arguments: guard.protect_object(&call.arguments),
                };
                let (reasoning, text) = (guard.protect(reasoning), guard.protect(text));
                Message::Assistant { reasoning, text, calls: calls.iter().map(call).collect() }
            }
            Message::Tool { call_id, text } => {
                Message::Tool { call_id: guard.protect(call_id), text: guard.protect(text) }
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

    fn arrange(&self, system: &str, messages: &[Message]) -> Vec<Value> {
        let shows = &self.shows;
        let mut out = Arranged { messages: Vec::new(), joins: !shows.repeats };
        if !system.is_empty() {
            out.push(said(if shows.system { "system" } else { "user" }, system));
        }
        // Many templates insist on a user's message.
        if !messages.iter().any(|message| matches!(message, Message::User(_))) {
            out.push(said("user", ""));
        }
        let mut latest_calls: &[Call] = &[];
        for message in messages {
            match message {
                Message::System(text) if shows.later_system => out.push(said("system", text)),
                // A user's message of its own would make templates drop the reasoning before it.
                Message::System(text) => out.extend_user_side(text),
                Message::User(text) => out.push(said("user", text)),
                Message::Assistant { reasoning, text, calls } => {
                    latest_calls = calls;
                    let (mut reasoning, mut text) = (reasoning.clone(), text.clone());
                    if calls.is_empty() || !shows.calls {
                        if !calls.is_empty() {
                            append(&mut text, &self.syntax.calls.write(calls));
                        }
                        out.push(assistant(&reasoning, &text, &[]));
                        continue;
                    }
                    // Gemma 4 would put the text behind the results, and end the turn there.
                    if !shows.preamble {
                        append(&mut reasoning, &take(&mut text));
                    }
                    out.push(assistant(&reasoning, &text, calls));
                }
                Message::Tool { call_id, text } if shows.results => {
                    let mut result = said("tool", text);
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
        out.messages
    }

    fn render_variables(&self, variables: &Value) -> Result<String, String> {
        let given = variables.as_object().into_iter().flatten();
        let given = given.map(|(name, value)| (name.as_str(), convert(value)));
        let all = self.fixed.iter().cloned().chain(given);
        self.template.render_value(minijinja::Value::from_pairs(all))
    }
}

struct Arranged {
    messages: Vec<Value>,
    /// The template insists that roles alternate.
    joins: bool,
}

impl Arranged {
    fn push(&mut self, message: Value) {
        let joinable = |last: &&mut Value| {
            let is_plain = |message: &Value| message.get("tool_calls").is_none();
            last["role"] == message["role"]
                && last["role"] != "tool"
                && is_plain(last)
                && is_plain(&message)
        };
        match self.messages.last_mut().filter(|_| self.joins).filter(joinable) {
            Some(last) => extend(last, message["content"].as_str().unwrap_or_default()),
            None => self.messages.push(message),
        }
    }

    fn extend_user_side(&mut self, text: &str) {
        match self.messages.last_mut() {
            Some(last) if last["role"] == "user" || last["role"] == "tool" => extend(last, text),
            _ => self.messages.push(said("user", text)),
        }
    }
}

fn extend(message: &mut Value, text: &str) {
    if let Value::String(content) = &mut message["content"] {
        append(content, text);
    }
}

fn append(text: &mut String, paragraph: &str) {
    if !text.is_empty() && !paragraph.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(paragraph);
}

fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

fn assistant(reasoning: &str, text: &str, calls: &[Call]) -> Value {
    let mut message = said("assistant", text);
    if !reasoning.is_empty() {
        // Families differ in what they call it.
        message["reasoning_content"] = reasoning.into();
        message["thinking"] = reasoning.into();
    }
    if !calls.is_empty() {
        let call = |call: &Call| {
            let function = json!({"name": call.name, "arguments": call.arguments});
            json!({"id": call.id, "type": "function", "function": function})
        };
        message["tool_calls"] = calls.iter().map(call).collect();
    }
    message
}

fn set_effort(variables: &mut Value, effort: Effort) {
    variables["reasoning_effort"] = effort.name().into();
    variables["reasoning_strength"] = effort.name().into();
}
