//! Every field and item of a protocol is honoured, refused by name, or known to be harmless.

use std::time::Duration;

use hone_chat::{Effort, Settings, scripted};
use hone_server::Config;
use serde_json::{Value, json};

use crate::scripted::{Script, Scripted};
use crate::support::*;

/// A model whose prompt opens with all that its template is given.
fn showing_all(settings: &Settings, text: &'static str) -> Server {
    let template = "{{ messages | tojson }}{{ reasoning_effort }}".to_owned() + scripted::TEMPLATE;
    let chat = scripted::chat(&template, &scripted::CONTROLS, &[], settings);
    let model = Scripted::with_chat(chat, WINDOW, move |_| Script::saying(text));
    // A keep-alive would make two replies differ.
    let config = Config { keep_alive: Duration::from_secs(3600), ..config() };
    Server { url: model.serve(config), model }
}

#[test]
fn every_field_of_the_official_clients_is_honoured_refused_by_name_or_listed() {
    let server = showing_all(&Settings::default(), "a</think>b");
    hone_testkit::run_with_clients("check_fields", &[&server.url]);
}

#[test]
fn a_request_that_turns_thinking_on_wins_over_the_models_setting() {
    let settings = Settings { reasoning_effort: Some(Effort::None), ..Settings::default() };
    let server = showing_all(&settings, "");
    let thinks =
        |route, more| server.prompt(route, &request(route, "hi", more)).ends_with("<think>\n");
    for (route, more) in [
        (MESSAGES, json!({"thinking": {"type": "adaptive"}})),
        (MESSAGES, json!({"thinking": {"type": "enabled", "budget_tokens": 9}})),
        (RESPONSES, json!({"reasoning": {"effort": "low"}})),
        (CHAT, json!({"reasoning_effort": "low"})),
        (CHAT, json!({"reasoning_budget": 9})),
        (CHAT, json!({"chat_template_kwargs": {"enable_thinking": true}})),
        (CHAT, json!({"chat_template_kwargs": {"reasoning_effort": "high"}})),
        (CHAT, json!({"enable_thinking": true})),
        (CHAT, json!({"reasoning": {"enabled": true}})),
        (CHAT, json!({"thinking": {"type": "enabled"}})),
    ] {
        assert!(thinks(route, more.clone()), "{more}");
    }
    for route in CONVERSATIONS {
        assert!(!thinks(route, json!({"thinking": null})), "{route}");
    }
}

#[test]
fn responses_give_the_log_probabilities_of_the_answers_text() {
    let server = saying(&format!("Hm.</think>\n\nA é{}", call("write", "text", "a")));
    let include = ["message.output_text.logprobs"];
    let more = json!({"include": include, "top_logprobs": 1, "tools": [tool(RESPONSES)]});
    let body = request(RESPONSES, "hi", more);
    let logprobs = server.whole(RESPONSES, &body)["output"][1]["content"][0]["logprobs"].take();
    let tokens: Vec<_> = logprobs.as_array().unwrap().iter().map(|it| &it["token"]).collect();
    assert_eq!(tokens, ["A", " ", "bytes:\\xc3", "bytes:\\xa9"]);
    let first = json!({"token": "A", "logprob": -0.5, "bytes": [65]});
    assert_eq!(
        (&logprobs[0]["logprob"], &logprobs[0]["top_logprobs"]),
        (&json!(-0.5), &json!([first]))
    );

    let events = server.stream(RESPONSES, &body);
    for kind in ["response.output_text.delta", "response.output_text.done"] {
        let lists = events.iter().filter(|event| event["type"] == kind);
        let streamed = lists.flat_map(|event| event["logprobs"].as_array().unwrap().clone());
        assert_eq!(streamed.collect::<Value>(), logprobs, "{kind}");
    }
}

#[test]
fn a_message_between_codexs_agents_is_read_as_text() {
    let content = json!([
        {"type": "input_text", "text": "Payload:"},
        {"type": "encrypted_content", "encrypted_content": "Count the files."},
    ]);
    let item = json!({"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": content});
    let prompt = saying("").prompt(RESPONSES, &json!({"input": [item]}));
    assert!(prompt.contains("user\nMessage from the agent /root:\nPayload:\nCount the files.<|"));
}

#[test]
fn every_item_that_codex_keeps_in_a_history_is_taken() {
    let server = saying(&format!("</think>{}", call("late", "text", "a")));
    let late = json!({"type": "function", "name": "late", "description": "Found."});
    let input = json!([
        {"type": "additional_tools", "role": "developer", "tools": [tool(RESPONSES)]},
        {"type": "configuration_update", "reasoning": {"effort": "high"}},
        {"role": "user", "content": "go"},
        {"type": "context_compaction"},
        {"type": "compaction_summary", "encrypted_content": "gAAAAB"},
        {"type": "web_search_call", "status": "completed"},
        {"type": "local_shell_call", "call_id": "1", "action": {"command": ["ls"]}},
        {"type": "function_call_output", "call_id": "1", "output": "a.txt"},
        {"type": "tool_search_call", "call_id": "2", "arguments": {"query": "late"}},
        {"type": "tool_search_output", "call_id": "2", "tools": [late]},
        {"type": "function_call_output", "name": "timer", "output": "rang"},
    ]);
    let reply = server.whole(RESPONSES, &json!({"input": input}));
    assert_eq!(reply["output"].as_array().unwrap().last().unwrap()["name"], "late");
    let prompt = server.model.jobs().pop().unwrap().1;
    for shown in [r#""name":"write""#, r#"["ls"]"#, "a.txt", "Found.", "timer: rang"] {
        assert_eq!(prompt.matches(shown).count(), 1, "{shown} in {prompt}");
    }
}

#[test]
fn results_of_parallel_calls_keep_their_ids_in_every_protocol() {
    let chat_call = |id, name| json!({"id": id, "function": {"name": name, "arguments": "{}"}});
    let chat = json!({"messages": [
        {"role": "assistant", "tool_calls": [chat_call("1", "first"), chat_call("2", "second")]},
        {"role": "tool", "tool_call_id": "2", "content": "two"},
        {"role": "tool", "tool_call_id": "1", "content": "one"},
    ]});
    let responses = json!({"input": [
        {"type": "function_call", "id": "fc_1", "call_id": "1", "name": "first"},
        {"type": "custom_tool_call", "id": "ctc_2", "call_id": "2", "name": "second"},
        {"type": "custom_tool_call_output", "call_id": "2", "output": "two"},
        {"type": "function_call_output", "call_id": "1", "output": "one"},
    ]});
    let used = |id, name| json!({"type": "tool_use", "id": id, "name": name, "input": {}});
    let result = |id, text| json!({"type": "tool_result", "tool_use_id": id, "content": text});
    let messages = json!({"messages": [
        {"role": "assistant", "content": [used("1", "first"), used("2", "second")]},
        {"role": "user", "content": [result("2", "two"), result("1", "one")]},
    ]});
    let server = showing_all(&Settings::default(), "");
    for (route, history) in CONVERSATIONS.into_iter().zip([chat, responses, messages]) {
        let prompt = server.prompt(route, &request(route, "", history));
        let given = serde_json::Deserializer::from_str(&prompt).into_iter::<Vec<Value>>().next();
        let given = given.unwrap().unwrap();
        for (name, text) in [("first", "one"), ("second", "two")] {
            let result = given.iter().find(|message| message["content"] == text);
            assert_eq!(result.unwrap()["name"], name, "{route}");
        }
    }
}
