//! Any body is refused or becomes a prompt, on every route, and its tools' schemas compile.

#![no_main]

use std::sync::LazyLock;

use hone_chat::syntax::Parser;
use hone_chat::{Chat, Input, Settings, scripted};
use hone_server::{Api, requests_in};

const APIS: [Api; 7] = [
    Api::Chat,
    Api::Completions,
    Api::Infill,
    Api::Responses,
    Api::Messages,
    Api::OllamaChat,
    Api::OllamaGenerate,
];

static CHAT: LazyLock<Chat> = LazyLock::new(|| {
    scripted::chat(scripted::TEMPLATE, &scripted::CONTROLS, &[], &Settings::default())
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for api in APIS {
        for request in requests_in(api, body).unwrap_or_default() {
            if let Input::Conversation(conversation) = &request.input {
                let mut parser = Parser::new(CHAT.syntax(), conversation.tools.as_slice().into());
                for tool in &conversation.tools {
                    let call =
                        format!("<function={}><parameter=a>1</parameter></function>", tool.name);
                    parser.push(&call, &mut Vec::new());
                }
            }
            if let Ok(job) = CHAT.prepare(request, 4096) {
                assert!((1..=4096).contains(&job.prompt.len()));
            }
        }
    }
});
