//! Messages, as Claude Code uses them.

use serde_json::{Value, json};

use crate::support::*;

fn with_messages(messages: Value) -> Value {
    request(MESSAGES, "", json!({"messages": messages}))
}

#[test]
fn blocks_open_and_close_in_order() {
    let server = saying(&format!("Hm.</think>On it.\n{}", call("write", "text", "a")));
    let body = request(MESSAGES, "hi", json!({"tools": [tool(MESSAGES)]}));
    let events = server.stream("/inference/anthropic/v1/messages?beta=true", &body);
    let block = "content_block_start content_block_delta content_block_stop ";
    assert_eq!(
        kinds(&events),
        format!("message_start {}message_delta message_stop", block.repeat(3))
    );
    assert_eq!(joined(&events, "/delta/partial_json"), r#"{"text":"a"}"#);
    assert_eq!(joined(&events, "/delta/stop_reason"), "tool_use");
    let content = server.whole(MESSAGES, &body)["content"].take();
    assert_eq!(content[0]["thinking"], joined(&events, "/delta/thinking"));
    assert_eq!(
        (&content[1]["text"], &content[2]["input"]),
        (&json!("On it."), &json!({"text": "a"}))
    );
}

#[test]
fn counting_needs_no_limit_and_matches_generation() {
    let server = saying("");
    let mut body =
        request(MESSAGES, "hi", json!({"tools": [tool(MESSAGES)], "model": "claude-haiku-5-5"}));
    let reply = server.whole(MESSAGES, &body);
    assert_eq!(reply["model"], "scripted");
    body.as_object_mut().unwrap().remove("max_tokens");
    let count = |body: &Value| {
        server.whole("/v1/messages/count_tokens?beta=true", body)["input_tokens"].take()
    };
    assert_eq!(count(&body), reply["usage"]["input_tokens"]);
    assert_eq!(count(&request(MESSAGES, &"x".repeat(9000), json!({}))), 9000 + TEMPLATE_TOKENS);
    assert_eq!(server.model.jobs().len(), 1);
}

#[test]
fn thinking_comes_back_with_any_signature() {
    let server = saying("Hm.</think>");
    let mut body = with_messages(json!([
        {"role": "user", "content": "go"},
        {"role": "assistant", "content": [
            {"type": "thinking", "thinking": "unsigned"},
            {"type": "tool_use", "id": "1", "name": "write", "input": {}},
        ]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "1", "content": "denied", "is_error": true},
            {"type": "text", "text": "<system-reminder>Be brief.</system-reminder>"},
        ]},
    ]));
    body["thinking"]["display"] = "omitted".into();
    let prompt = server.prompt(MESSAGES, &body);
    assert!(
        prompt.contains("<think>\nunsigned\n")
            && prompt.contains("tool\nError: denied\n\n<system-")
    );
    let block = server.whole(MESSAGES, &body)["content"][0].take();
    assert!(
        block["thinking"] == "Hm." && block["signature"].as_str().is_some_and(|it| !it.is_empty())
    );
}

#[test]
fn an_image_in_a_history_becomes_a_note() {
    let server = saying("");
    let image = json!({"type": "image", "source": {"type": "base64", "data": "AAAA"}});
    let result = json!({"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "shot"}, image]});
    let prompt =
        server.prompt(MESSAGES, &with_messages(json!([{"role": "user", "content": [result]}])));
    assert!(prompt.contains("shot\n\n[An image") && !prompt.contains("AAAA"));
    let question =
        server.post(MESSAGES, &with_messages(json!([{"role": "user", "content": [image]}])));
    assert!(question.status == 400 && question.message().contains("images"));
}

#[test]
fn a_final_assistant_message_is_continued() {
    let messages = json!([{"role": "user", "content": "6 * 7?"}, {"role": "assistant", "content": "The answer is"}]);
    let reply = saying(" 42.").whole(MESSAGES, &with_messages(messages));
    assert_eq!(reply["content"], json!([{"type": "text", "text": " 42."}]));
}

#[test]
fn what_varies_between_requests_stays_out_of_the_prompt() {
    let server = saying("");
    let prompt = |system, content| {
        let messages = json!([{"role": "user", "content": content}]);
        server.prompt(
            MESSAGES,
            &request(MESSAGES, "", json!({"system": system, "messages": messages})),
        )
    };
    let text =
        |text: &str| json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}});
    let billing = "x-anthropic-billing-header: cc_version=9.9; cch=aaaa1;";
    let plain = prompt(json!("Be brief."), json!("hi"));
    assert_eq!(prompt(json!([text(billing), text("Be brief.")]), json!([text("hi")])), plain);
    assert_eq!(prompt(json!(format!("{billing}\nBe brief.")), json!("hi")), plain);
}

#[test]
fn a_deferred_tool_is_shown_where_it_was_found() {
    let server = saying(&format!("</think>{}", call("late", "a", "b")));
    let deferred = |name| json!({"name": name, "description": "Deferred.", "input_schema": {}, "defer_loading": true});
    let mut body =
        request(MESSAGES, "go", json!({"tools": [deferred("placeholder"), tool(MESSAGES)]}));
    let before = server.prompt(MESSAGES, &body);
    assert!(!before.contains("Deferred."));

    body["tools"].as_array_mut().unwrap().insert(1, deferred("late"));
    let found = json!([{"type": "tool_reference", "tool_name": "late"}]);
    body["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "write", "input": {}}]}),
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": found}]}),
    ]);
    let after = server.prompt(MESSAGES, &body);
    assert!(after.starts_with(&before) && after.matches("Deferred.").count() == 1);
    assert_eq!(server.whole(MESSAGES, &body)["content"][0]["name"], "late");
}

#[test]
fn thinking_is_off_unless_asked_for_and_keeps_its_budget() {
    let server = saying("abcdef");
    let content = |thinking| {
        server.whole(MESSAGES, &request(MESSAGES, "hi", json!({"thinking": thinking})))["content"]
            .take()
    };
    assert_eq!(content(json!(null))[0]["text"], "abcdef");
    assert_eq!(content(json!({"type": "enabled", "budget_tokens": 3}))[0]["thinking"], "abc");
}
