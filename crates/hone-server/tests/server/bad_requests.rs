//! Bad requests get a JSON error that names the cause, and the server goes on.

use std::io::Write;

use hone_server::Api;
use serde_json::json;

use crate::support::*;

#[test]
fn malformed_requests_and_unsupported_features_get_a_400_that_names_the_cause() {
    let server = saying("");
    let named = |name: &str| json!({"type": "function", "function": {"name": name}});
    let many: Vec<_> = (0..2049).map(|index| named(&format!("t{index}"))).collect();
    let strict = json!({"schema": {"not": {"const": 1}}, "strict": true});
    let deep = (0..121).fold(json!(1), |inner, _| json!({"a": inner}));
    let document =
        |inner| json!([{"type": "document", "source": {"type": "content", "content": inner}}]);
    let documents = (0..20).fold(json!("a"), |inner, _| document(inner));
    let cases = [
        (
            RESPONSES,
            json!({"tools": [{"type": "function", "name": "a", "parameters": deep}]}),
            "120 levels",
        ),
        (MESSAGES, json!({"system": documents}), "deeper than 16 lists"),
        (CHAT, json!({"messages": null}), "messages is required"),
        (CHAT, json!({"messages": []}), "no messages"),
        (CHAT, json!({"messages": "hi"}), "messages must be an array"),
        (CHAT, json!({"messages": [7]}), "messages[0] must be an object"),
        (CHAT, json!({"messages": [{"role": "robot"}]}), "messages[0].role"),
        (CHAT, json!({"messages": [{"role": "user", "content": 7}]}), "messages[0].content"),
        (CHAT, json!({"temperature": "hot"}), "temperature is invalid"),
        (CHAT, json!({"temperature": -1}), "temperature must be"),
        (CHAT, json!({"max_tokens": -5}), "max_tokens"),
        (CHAT, json!({"n": 0}), "from 1 to 128"),
        (CHAT, json!({"stream": "yes"}), "stream is invalid"),
        (CHAT, json!({"logit_bias": {"a": 5}}), "logit_bias must have token ids"),
        (CHAT, json!({"logit_bias": {"99999": 5}}), "token 99999 is out of range"),
        (CHAT, json!({"guided_regex": "a"}), "guided_regex is not supported"),
        (CHAT, json!({"tools": [named("a b")]}), "tools[0].function.name"),
        (CHAT, json!({"tools": [named("a"), named("a")]}), "two tools"),
        (CHAT, json!({"tools": many}), "the limit is 2048"),
        (CHAT, json!({"tool_choice": named("absent")}), "\"absent\""),
        (
            CHAT,
            json!({"response_format": {"type": "json_schema", "json_schema": strict}}),
            "cannot be enforced",
        ),
        (COMPLETIONS, json!({"prompt": [1, 99_999]}), "token 99999 is out of range"),
        (COMPLETIONS, json!({"prompt": [1, -1]}), "prompt is invalid"),
        (COMPLETIONS, json!({"prompt": []}), "empty"),
        (COMPLETIONS, json!({"logprobs": 21}), "at most 20"),
        (RESPONSES, json!({"previous_response_id": "resp_1"}), "send the whole input"),
        (RESPONSES, json!({"input": [{"type": "item_reference"}]}), "input[0].type"),
        (MESSAGES, json!({"max_tokens": null}), "max_tokens is required"),
        (
            MESSAGES,
            json!({"tools": [{"type": "web_search_20250305", "name": "w"}]}),
            "web_search_20250305",
        ),
    ];
    for (route, more, cause) in cases {
        let answer = server.post(route, &request(route, "hi", more));
        assert!(answer.status == 400 && answer.message().contains(cause), "{cause}: {answer:?}");
        assert_eq!(answer.json()["error"]["type"], "invalid_request_error");
        assert_eq!(answer.json()["type"] == "error", route == MESSAGES);
    }
    let deep = format!("{{\"a\":{}", "[".repeat(100_000));
    for body in ["", "{", "[]", "null", &deep] {
        let answer = server.send("POST", CHAT, &[], body);
        assert!(answer.status == 400 && answer.message().contains("JSON"), "{answer:?}");
    }
    assert!(server.model.jobs().is_empty());
    server.whole(CHAT, &request(CHAT, "hi", json!({})));
}

#[test]
fn unknown_routes_and_methods_get_json() {
    let server = saying("");
    for (path, status) in [("/v2/models", 404), (CHAT, 405), ("/inference/v1/embeddings", 405)] {
        let answer = server.send("GET", path, &[], "");
        assert!(answer.status == status && answer.message().contains("no route GET"), "{answer:?}");
    }
}

#[test]
fn an_oversized_body_is_refused_before_it_is_sent() {
    let server = saying("");
    let mut socket = server.open("/health", "");
    write!(socket.get_mut(), "POST {CHAT} HTTP/1.1\r\ncontent-length: 70000000\r\n\r\n").unwrap();
    read_until(&mut socket, "413 Payload Too Large");
}

#[test]
fn fields_are_found_among_many_and_under_any_spelling() {
    let server = saying("");
    for others in [0, 300] {
        let others: String = (0..others).map(|index| format!("\"k{index}\" : [ ],\r\n")).collect();
        let body = format!("\u{feff} {{ \"prompt\": \"a\", {others} \"pr\\u006fmpt\": \"b\" }}\n");
        assert_eq!(server.send("POST", COMPLETIONS, &[], &body).status, 200);
        assert_eq!(server.model.jobs().pop().unwrap().1, "b");
    }
}

#[test]
fn a_call_that_nests_without_end_does_not_block_a_conversation() {
    let arguments = format!("{{\"a\":{}", "[".repeat(500));
    let input = json!([{"type": "function_call", "name": "write", "arguments": arguments}]);
    assert!(saying("").prompt(RESPONSES, &json!({"input": input})).contains(&arguments));
}

#[test]
fn a_lone_surrogate_does_not_block_a_conversation() {
    let server = saying("");
    let body = r#"{"prompt": "\ud83e\udd80 \\ud83e \ud83e"}"#;
    assert_eq!(server.send("POST", COMPLETIONS, &[], body).status, 200);
    assert_eq!(server.model.jobs()[0].1, "🦀 \\ud83e \u{fffd}");
}

#[test]
fn overflow_is_refused_in_the_words_that_make_agents_compact() {
    let server = saying("");
    for route in CONVERSATIONS {
        let answer = server.post(
            route,
            &request(route, &"x".repeat(9000 - TEMPLATE_TOKENS), json!({"stream": true})),
        );
        let words = "prompt is too long: 9000 tokens > 8192 maximum (context_length_exceeded: \
                     the maximum context length is 8192 tokens)";
        assert_eq!((answer.status, &*answer.message()), (400, words));
        assert_eq!(answer.json()["error"]["code"] == "context_length_exceeded", route != MESSAGES);
    }
    assert!(server.model.jobs().is_empty());
}

#[test]
fn a_generous_output_limit_is_no_overflow() {
    let server = saying("</think>ok");
    for route in CONVERSATIONS {
        server.whole(route, &request(route, "hi", json!({"max_tokens": 32000})));
    }
}

#[test]
fn no_mutation_of_a_request_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let junk = [
        json!(null),
        json!(-1),
        json!(""),
        json!([]),
        json!({}),
        json!([[{}]]),
        json!(1e300),
        json!("tool"),
    ];
    let with_tools = |route| {
        request(route, "hi", json!({"tools": [tool(route)], "tool_choice": {"type": "auto"}}))
    };
    let seed = |json: &str| serde_json::from_str::<serde_json::Value>(json).unwrap();
    let bodies = [
        (Api::Chat, with_tools(CHAT)),
        (Api::Responses, with_tools(RESPONSES)),
        (Api::Messages, with_tools(MESSAGES)),
        (Api::OllamaChat, seed(include_str!("../../../../fuzz/seeds/requests/ollama-chat.json"))),
        (
            Api::OllamaGenerate,
            seed(include_str!("../../../../fuzz/seeds/requests/ollama-generate.json")),
        ),
    ];
    for (api, body) in &bodies {
        hone_server::requests_in(*api, body.to_string().as_bytes()).unwrap();
    }
    let mut accepted = 0;
    for (api, mut body) in bodies.into_iter().cycle().take(5000) {
        let mut place = &mut body;
        while random.usize(..5) > 0 {
            let pick = random.usize(..);
            let length = place.as_array().map(Vec::len).or(place.as_object().map(|it| it.len()));
            let Some(length @ 1..) = length else { break };
            place = match place {
                serde_json::Value::Object(entries) => {
                    entries.values_mut().nth(pick % length).unwrap()
                }
                items => &mut items[pick % length],
            };
        }
        *place = random.choice(&junk).unwrap().clone();
        accepted += usize::from(hone_server::requests_in(api, body.to_string().as_bytes()).is_ok());
    }
    assert!((100..4800).contains(&accepted));
}
