//! Any schema is refused or gives a reply, as an answer and as a tool. If it passes as strict, a
//! finished answer is valid under it.

#![no_main]

#[path = "../../crates/hone-chat/tests/chat/validator.rs"]
mod validator;

use std::sync::{Arc, LazyLock};

use hone_chat::{
    AnswerSchema, Chat, Conversation, Effort, Event, Finish, Input, Message, Options, Request,
    Settings, Tool, ToolChoice, scripted,
};
use serde_json::Value;

static CHAT: LazyLock<Arc<Chat>> = LazyLock::new(|| {
    scripted::chat(scripted::TEMPLATE, &scripted::CONTROLS, &[], &Settings::default()).into()
});

/// The answer of a model that writes at random, if it finishes one.
fn answer(conversation: Conversation) -> Option<String> {
    let messages = vec![Message::User("?".into())];
    let conversation = Conversation { messages, effort: Some(Effort::None), ..conversation };
    let options = Options { max_tokens: Some(100), ..Options::default() };
    let job = CHAT.prepare(Request { input: Input::Conversation(conversation), options }, 1 << 20);
    let (mut text, mut finish) = (String::new(), None);
    scripted::run(&CHAT, job.ok()?, scripted::AT_RANDOM, 0, &mut |event| {
        match event {
            Event::Text(more) => text += &more,
            Event::Done(summary) => finish = Some(summary.finish),
            Event::Failed(failure) => panic!("{failure} after {text}"),
            _ => {}
        }
        true
    });
    (finish == Some(Finish::Answered)).then_some(text)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(schema) = serde_json::from_slice::<Value>(data) else { return };
    let tools = vec![Tool { name: "f".into(), parameters: schema.clone(), ..Tool::default() }];
    let tool_choice = ToolChoice::Named("f".into());
    assert_eq!(answer(Conversation { tools, tool_choice, ..Conversation::default() }), None);
    for strict in [false, true] {
        let format = Some(AnswerSchema { schema: schema.clone(), strict });
        let Some(text) = answer(Conversation { answer: format, ..Conversation::default() }) else {
            continue;
        };
        match serde_json::from_str(&text) {
            Ok(value) => assert!(!strict || validator::is_valid(&schema, &value), "{text}"),
            // JSON has larger numbers than serde_json reads.
            Err(error) => assert!(error.to_string().contains("out of range"), "{text}"),
        }
    }
});
