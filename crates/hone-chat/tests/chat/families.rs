//! A tiny model for each call syntax. Its template only names the syntax, as LFM2's does.

use std::sync::{Arc, LazyLock};

use hone_chat::syntax::{self, CallSyntax};
use hone_chat::{Chat, Settings, scripted};

const CHATML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>{% endfor %}<|im_start|>assistant";
/// Tokens that reach across the borders of a syntax, as real vocabularies have them.
pub const WORDS: [&str; 16] = [
    "\",", "\":", "{\"", " {\"", "\"}", "}}", "()", ")]", "),", ">\n", "</", "\n\n", "=\"", "\"><",
    "{}", "ed",
];

pub const HARMONY_CONTROLS: [&str; 7] = [
    "<|start|>",
    "<|channel|>",
    "<|constrain|>",
    "<|message|>",
    "<|end|>",
    "<|call|>",
    "<|return|>",
];

pub const INKLING_CONTROLS: [&str; 6] = [
    "<|message_model|>",
    "<|content_thinking|>",
    "<|content_text|>",
    "<|content_invoke_tool_json|>",
    "<|end_message|>",
    "<|content_model_end_sampling|>",
];

pub struct Family {
    pub calls: &'static CallSyntax,
    pub chat: Arc<Chat>,
    /// What the model writes before a call of `edit`.
    pub lead: &'static str,
}

fn family(calls: &'static CallSyntax, signs: &str, markers: &[&str]) -> Family {
    let controls = [&["<|im_start|>", "<|im_end|>"], markers].concat();
    let template = format!("{{# {signs} #}}{CHATML}");
    let chat = Arc::new(scripted::chat(&template, &controls, &WORDS, &Settings::default()));
    assert_eq!(chat.syntax().calls, calls);
    let lead = match () {
        () if *calls == syntax::ATEM => " to=edit<|message|>",
        () if *calls == syntax::HARMONY => "<|channel|>commentary ",
        () if *calls == syntax::INKLING => "<|message_model|>edit",
        () => "",
    };
    Family { calls, chat, lead }
}

pub static FAMILIES: LazyLock<[Family; 12]> = LazyLock::new(|| {
    let tags = ["<think>", "</think>", "<tool_call>", "</tool_call>"];
    let gemma = ["<|tool_call>", "<tool_call|>", "<|\"|>", "<|channel>", "<channel|>"];
    [
        family(&syntax::JSON, "", &[]),
        family(&syntax::JSON, r#"<tool_call> "arguments""#, &tags),
        family(&syntax::XML, "<tool_call> <function= <parameter=", &tags),
        family(&syntax::GEMMA, "<|tool_call> <|channel>thought", &gemma),
        family(
            &syntax::PYTHON,
            "List of tools: </think>",
            &["<|tool_call_start|>", "<|tool_call_end|>"],
        ),
        family(&syntax::JSON_LIST, "<TOOLCALL> <think>", &[]),
        family(&syntax::BARE_JSON, r#"<|start_header_id|> "parameters": "#, &["<|python_tag|>"]),
        family(
            &syntax::MINICPM,
            "<function name= <param name=",
            &["<function", "</function>", "<param", "</param>"],
        ),
        family(
            &syntax::ATEM,
            "<atem:invoke to=self<|message|>",
            &["<|start|>", "<|message|>", "<|eom|>"],
        ),
        family(
            &syntax::MISTRAL,
            "[TOOL_CALLS] [ARGS] [THINK]",
            &["[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"],
        ),
        family(&syntax::HARMONY, "<|channel|>analysis<|message|> functions.", &HARMONY_CONTROLS),
        family(&syntax::INKLING, "<|content_invoke_tool_json|>", &INKLING_CONTROLS),
    ]
});

pub fn of(calls: &CallSyntax) -> &'static Arc<Chat> {
    &FAMILIES.iter().rfind(|family| family.calls == calls).unwrap().chat
}

/// Has a whole template, whose prompt opens the reasoning.
pub static THINKER: LazyLock<Arc<Chat>> = LazyLock::new(|| {
    scripted::chat(scripted::TEMPLATE, &scripted::CONTROLS, &WORDS, &Settings::default()).into()
});
