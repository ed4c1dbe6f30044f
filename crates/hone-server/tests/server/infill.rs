//! Completion in the middle, by `suffix` and by `/infill`.

use std::time::Duration;

use hone_chat::{Settings, scripted};
use serde_json::{Value, json};

use crate::scripted::{Fault, Script, Scripted};
use crate::support::*;

const INFILL: &str = "/infill";
pub const TOKENS: [&str; 5] =
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"];

pub fn coder(script: Script, tokens: &[&str]) -> Server {
    let controls = [&scripted::CONTROLS, tokens].concat();
    let chat = scripted::chat(scripted::TEMPLATE, &controls, &[], &Settings::default());
    let model = Scripted::with_chat(chat, WINDOW, move |_| script.clone());
    Server { url: model.serve(config()), model }
}

fn at_cursor(more: Value) -> Value {
    let mut body = json!({"input_prefix": "a\n", "prompt": "b", "input_suffix": "c"});
    body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    body
}

#[test]
fn a_suffix_is_asked_for_with_the_models_own_tokens_and_text_stays_text() {
    let server = coder(Script::saying("x + y<|file_sep|>more"), &TOKENS);
    let body = request(COMPLETIONS, "a<|fim_middle|>", json!({"suffix": "<|im_end|>c"}));
    let choice = &server.whole(COMPLETIONS, &body)["choices"][0];
    assert_eq!((&choice["text"], &choice["finish_reason"]), (&json!("x + y"), &json!("stop")));
    let (job, prompt) = server.model.jobs().pop().unwrap();
    assert_eq!(prompt, "<|fim_prefix|>a<|fim_middle|><|fim_suffix|><|im_end|>c<|fim_middle|>");
    assert_eq!(job.prompt.len(), 3 + "a<|fim_middle|><|im_end|>c".len());
}

#[test]
fn other_files_come_first_as_llama_cpp_lays_them_out() {
    let body =
        at_cursor(json!({"input_extra": [{"filename": "f.rs", "text": "F"}, {"text": "G"}]}));
    let own = "<|fim_prefix|>a\nb<|fim_suffix|>c<|fim_middle|>";
    let named =
        "<|repo_name|>myproject\n<|file_sep|>f.rs\nF<|file_sep|>tmp\nG<|file_sep|>filename\n";
    let unnamed = "\n\n--- snippet ---\n\nF\n\n--- snippet ---\n\nG";
    for (tokens, others) in [(&TOKENS[..], named), (&TOKENS[..3], unnamed)] {
        assert_eq!(
            coder(Script::default(), tokens).prompt(INFILL, &body),
            format!("{others}{own}")
        );
    }
}

#[test]
fn the_reply_has_the_fields_that_editors_read() {
    let server = coder(Script { cached_tokens: 4, ..Script::saying("one;two") }, &TOKENS[..3]);
    let ending = |more| {
        let reply = server.whole(INFILL, &at_cursor(more));
        json!([
            reply["content"],
            reply["stop_type"],
            reply["stopping_word"],
            reply["tokens_evaluated"]
        ])
    };
    assert_eq!(ending(json!({"n_predict": -1})), json!(["one;two", "eos", "", 7]));
    assert_eq!(ending(json!({"n_predict": 2})), json!(["on", "limit", "", 7]));
    assert_eq!(ending(json!({"n_predict": 0})), json!(["", "limit", "", 7]));
    assert_eq!(ending(json!({"stop": [";"]})), json!(["one", "word", ";", 7]));
    let fields = json!({"response_fields": ["content", "timings/prompt_n", "truncated", "none"]});
    let chosen = json!({"content": "one;two", "timings/prompt_n": 3, "truncated": false});
    assert_eq!(server.whole(INFILL, &at_cursor(fields)), chosen);
    assert_eq!(server.whole(INFILL, &at_cursor(json!({"n_cmpl": 2})))[1]["content"], "one;two");
    let events = server.stream(INFILL, &at_cursor(json!({})));
    assert_eq!(joined(&events, "/content"), "one;two");
    assert_eq!(events.iter().position(|it| it["stop"] == true), Some(events.len() - 1));
}

#[test]
fn a_completion_ends_where_its_block_does_or_with_a_line_once_its_time_is_up() {
    let text = "a\n\t b\n   c\n d\ne";
    let fault = Some((2, Fault::Stalls(Duration::from_millis(20))));
    let server = coder(Script { fault, ..Script::saying(text) }, &TOKENS);
    let content = |more| server.whole(INFILL, &at_cursor(more))["content"].take();
    assert_eq!(content(json!({"n_indent": 2})), "a\n\t b\n   c\n ");
    assert_eq!(content(json!({"t_max_predict_ms": 10})), "a\n\t b\n");
    assert_eq!(content(json!({"n_indent": 0, "t_max_predict_ms": -1})), text);
}

#[test]
fn what_cannot_be_completed_is_refused_by_name() {
    let (able, unable) =
        (coder(Script::default(), &TOKENS), coder(Script::default(), &TOKENS[1..]));
    let lacking = "no fill-in-the-middle tokens";
    for (server, route, body, cause) in [
        (&unable, INFILL, at_cursor(json!({})), lacking),
        (&unable, COMPLETIONS, json!({"prompt": "a", "suffix": "c"}), lacking),
        (&able, COMPLETIONS, json!({"prompt": [1], "suffix": "c"}), "prompt must be text"),
        (&able, COMPLETIONS, json!({"prompt": "a", "suffix": "c", "echo": true}), "echo is not"),
        (&able, INFILL, json!({"input_prefix": "a"}), "input_suffix is required"),
        (&able, INFILL, at_cursor(json!({"input_extra": [{}]})), "input_extra[0].text is required"),
        (&able, INFILL, at_cursor(json!({"n_probs": 3})), "n_probs is not supported"),
        (&able, INFILL, at_cursor(json!({"prompt": "b".repeat(WINDOW)})), "prompt is too long"),
    ] {
        let answer = server.post(route, &body);
        assert!(answer.status == 400 && answer.message().contains(cause), "{answer:?}");
    }
}
