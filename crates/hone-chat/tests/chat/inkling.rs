//! Inkling's messages, each of which says its kind of content.

use std::sync::Arc;

use hone_chat::syntax::INKLING;
use hone_chat::{AnswerSchema, Conversation, Effort, Finish, Settings, Tool, ToolChoice, scripted};
use serde_json::json;

use crate::families::{INKLING_CONTROLS, of};
use crate::prompts::prompt;
use crate::support::{generate, hello, parse, tool};

const THOUGHT: &str = "<|message_model|><|content_thinking|>Hm.<|end_message|>";
const TEXT: &str = "<|message_model|><|content_text|>";

fn tools() -> [Tool; 2] {
    let schema = json!({"properties": {"a": {"const": 1}}, "required": ["a"]});
    [tool("edit_all", schema.clone()), tool("edit", schema)]
}

fn call(name: &str) -> String {
    let content = format!(r#"{{"name":"{name}","args":{{"a":1}}}}"#);
    format!("<|message_model|>{name}<|content_invoke_tool_json|>{content}<|end_message|>")
}

#[test]
fn reasoning_text_and_calls_come_back() {
    let script =
        format!("{THOUGHT}{TEXT}A <b>.<|end_message|>{}{}", call("edit"), call("edit_all"));
    let chat = of(&INKLING);
    for reply in [parse(chat, &tools(), &script), generate(chat, hello(&tools()), &script)] {
        assert_eq!((&*reply.reasoning, &*reply.text), ("Hm.", "A <b>."));
        assert_eq!(reply.calls, ["edit", "edit_all"].map(|it| (it.into(), r#"{"a":1}"#.into())));
    }
}

#[test]
fn a_header_is_never_text() {
    for (script, text) in [("<|message_model|>ed", ""), ("<|message_model|>No kind", "No kind")] {
        assert_eq!(parse(of(&INKLING), &tools(), script).text, text);
    }
}

#[test]
fn a_forced_call_or_answer_may_follow_reasoning() {
    let forced = Conversation { tool_choice: ToolChoice::Required, ..hello(&tools()) };
    let script = format!("{THOUGHT}{}{}", call("edit"), call("edit_all"));
    let reply = generate(of(&INKLING), forced, &script);
    assert_eq!(
        (&*reply.reasoning, reply.whole_calls, reply.finish),
        ("Hm.", 2, Some(Finish::Called))
    );

    let answer = Some(AnswerSchema { schema: json!({"enum": [[1], [2]]}), strict: true });
    let conversation = Conversation { answer, ..hello(&tools()) };
    let reply = generate(of(&INKLING), conversation, &format!("{THOUGHT}{TEXT}[2"));
    assert_eq!((&*reply.reasoning, &*reply.text), ("Hm.", "[2]"));
}

/// Its prompts end as reasoning does.
#[test]
fn effort_and_budget_apply_after_the_users_message() {
    let template = "{# <|content_invoke_tool_json|> #}{{ reasoning_effort }};
        {%- for it in messages %}{{ it.content }}<|end_message|>{% endfor %}";
    let chat = Arc::new(scripted::chat(template, &INKLING_CONTROLS, &[], &Settings::default()));
    let off = Conversation { effort: Some(Effort::None), ..hello(&[]) };
    assert_eq!(prompt(&chat, off), "none;hello<|end_message|>");

    let conversation = Conversation { reasoning_budget: Some(2), ..hello(&[]) };
    let script = format!("<|message_model|><|content_thinking|>Hmm<|end_message|>{TEXT}Yes");
    assert_eq!(generate(&chat, conversation, &script).reasoning, "Hm");
}
