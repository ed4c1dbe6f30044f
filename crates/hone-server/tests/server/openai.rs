//! Chat Completions, text completions and the list of models.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::scripted::Script;
use crate::support::*;

#[test]
fn streamed_and_unstreamed_chats_agree() {
    let server = saying(&format!("Hm.</think>\n\nOn it 🦀\n{}", call("write", "text", "a\n\"b\"")));
    let more = json!({"tools": [tool(CHAT)], "stream_options": {"include_usage": true}});
    let body = request(CHAT, "hi", more);
    let whole = server.whole(CHAT, &body);
    let message = &whole["choices"][0]["message"];
    assert_eq!(
        (&message["reasoning_content"], &message["content"]),
        (&json!("Hm."), &json!("On it 🦀"))
    );
    let function = json!({"name": "write", "arguments": r#"{"text":"a\n\"b\""}"#});
    assert_eq!(message["tool_calls"][0]["function"], function);
    assert_eq!(whole["choices"][0]["finish_reason"], "tool_calls");

    let events = server.stream(&format!("/inference{CHAT}"), &body);
    for field in ["reasoning_content", "content", "tool_calls/0/function/arguments"] {
        let streamed = joined(&events, &format!("/choices/0/delta/{field}"));
        assert_eq!(*message.pointer(&format!("/{field}")).unwrap(), streamed);
    }
    let [.., finish, usage, done] = &events[..] else { panic!() };
    assert_eq!(finish["choices"][0]["finish_reason"], "tool_calls");
    assert_eq!(
        (&usage["usage"], &usage["choices"], done),
        (&whole["usage"], &json!([]), &json!("[DONE]"))
    );
}

#[test]
fn every_sampling_setting_reaches_the_engine() {
    let server = saying("</think>one two");
    let settings = json!({
        "temperature": 0.5, "top_k": 7, "top_p": 0.25, "min_p": 0.125, "seed": 9, "stop": " two",
        "repeat_penalty": 1.5, "presence_penalty": 1.0, "frequency_penalty": -1.0,
        "ignore_eos": true, "max_tokens": 40, "never_heard_of": [1], "logit_bias": {"7": -2.5},
    });
    for route in [CHAT, COMPLETIONS] {
        let reply = server.whole(route, &request(route, "hi", settings.clone()));
        assert_eq!(reply["choices"][0]["finish_reason"], "stop");
        assert!(!reply["choices"].to_string().contains("two"));
        let job = server.model.jobs().pop().unwrap().0;
        let expected = json!({
            "temperature": 0.5, "top_k": 7, "top_p": 0.25, "min_p": 0.125, "seed": 9,
            "repetition_penalty": 1.5, "presence_penalty": 1.0, "frequency_penalty": -1.0,
        });
        assert_eq!(json!(job.sampler), expected);
        assert_eq!(job.options.logit_bias, [(7, -2.5)]);
        assert_eq!((job.options.ignore_eos, job.options.max_tokens), (true, Some(40)));
    }
}

#[test]
fn calls_have_their_own_indices_and_ids() {
    let server =
        saying(&format!("</think>{}\n{}", call("write", "text", "a"), call("write", "text", "b")));
    let mut ids = HashSet::new();
    for (parallel, expected) in [(true, vec![0, 1]), (false, vec![0])] {
        let more = json!({"tools": [tool(CHAT)], "parallel_tool_calls": parallel});
        let events = server.stream(CHAT, &request(CHAT, "hi", more));
        let calls = events.iter().map(|event| &event["choices"][0]["delta"]["tool_calls"][0]);
        let starts: Vec<&Value> = calls.filter(|call| call["id"].is_string()).collect();
        assert_eq!(starts.iter().map(|call| call["index"].clone()).collect::<Vec<_>>(), expected);
        ids.extend(starts.iter().map(|call| call["id"].as_str().unwrap().to_owned()));
    }
    assert_eq!(ids.len(), 3);
    assert!(ids.iter().all(|id| id.chars().all(|c| c.is_ascii_alphanumeric())));
}

#[test]
fn empty_and_null_tools_are_no_tools() {
    let server = saying("");
    for route in CONVERSATIONS {
        let prompt = |more| server.prompt(route, &request(route, "hi", more));
        assert_eq!(prompt(json!({"tools": []})), prompt(json!({})));
        assert_eq!(prompt(json!({"tools": null})), prompt(json!({})));
    }
}

#[test]
fn cached_tokens_are_counted_once() {
    let server =
        Server::new(Script { cached_tokens: 900, ..Script::saying("</think>ok") }, config());
    let text = "x".repeat(1000 - TEMPLATE_TOKENS);
    let chat = server.whole(CHAT, &request(CHAT, &text, json!({})));
    assert_eq!(chat["usage"]["prompt_tokens"], 1000);
    assert_eq!(chat["usage"]["prompt_tokens_details"]["cached_tokens"], 900);
    let timings = &chat["timings"];
    assert_eq!([&timings["cache_n"], &timings["prompt_n"], &timings["predicted_n"]], [900, 100, 4]);

    let body = request(RESPONSES, &text, json!({}));
    for reply in [
        server.whole(RESPONSES, &body),
        server.stream(RESPONSES, &body).pop().unwrap()["response"].take(),
    ] {
        assert_eq!(reply["usage"]["input_tokens"], 1000);
        assert_eq!(reply["usage"]["input_tokens_details"]["cached_tokens"], 900);
    }
    let body = request(MESSAGES, &text, json!({}));
    for reply in [
        server.whole(MESSAGES, &body),
        server.stream(MESSAGES, &body).iter().nth_back(1).unwrap().clone(),
    ] {
        let usage = &reply["usage"];
        assert_eq!([&usage["input_tokens"], &usage["cache_read_input_tokens"]], [100, 900]);
    }
}

#[test]
fn completions_take_text_and_token_ids_one_or_many() {
    let server = saying("é!");
    let texts = |prompt: Value, n: usize| {
        let reply = server.whole(COMPLETIONS, &json!({"prompt": prompt, "echo": true, "n": n}));
        let choices = reply["choices"].as_array().unwrap().iter();
        (
            choices.map(|it| it["text"].clone()).collect::<Value>(),
            reply["usage"]["prompt_tokens"].clone(),
        )
    };
    assert_eq!(texts(json!("ab"), 2), (json!(["abé!", "abé!"]), json!(2)));
    assert_eq!(texts(json!([33, 34]), 1), (json!(["ABé!"]), json!(2)));
    assert_eq!(texts(json!([[33], [34, 35]]), 1), (json!(["Aé!", "BCé!"]), json!(3)));
    assert_eq!(texts(json!(["a", "b"]), 1), (json!(["aé!", "bé!"]), json!(2)));
}

#[test]
fn logprobs_follow_their_tokens() {
    let server = saying("é!");
    let body = json!({"prompt": "a", "logprobs": 1, "echo": true});
    let logprobs = server.whole(COMPLETIONS, &body)["choices"][0]["logprobs"].take();
    assert_eq!(logprobs["tokens"], json!(["a", "bytes:\\xc3", "bytes:\\xa9", "!"]));
    assert_eq!(logprobs["token_logprobs"], json!([null, -0.5, -0.5, -0.5]));
    assert_eq!(logprobs["text_offset"], json!([0, 1, 2, 2]));
    assert_eq!(
        (&logprobs["top_logprobs"][0], &logprobs["top_logprobs"][3]),
        (&json!(null), &json!({"!": -0.5}))
    );
    let events = server.stream(COMPLETIONS, &body);
    assert_eq!(joined(&events, "/choices/0/text"), "aé!");
    let tokens = events.iter().filter_map(|it| it["choices"][0]["logprobs"]["tokens"].as_array());
    assert_eq!(tokens.flatten().cloned().collect::<Value>(), logprobs["tokens"]);

    let more = json!({"logprobs": true, "top_logprobs": 1, "reasoning_effort": "none"});
    let chat = server.whole(CHAT, &request(CHAT, "hi", more));
    let last = json!({"token": "!", "logprob": -0.5, "bytes": [33]});
    assert_eq!(chat["choices"][0]["logprobs"]["content"][2]["top_logprobs"], json!([last]));
}

#[test]
fn the_list_gives_the_served_window() {
    let server = saying("");
    for base in ["", "/inference", "/inference/anthropic"] {
        let model =
            server.send("GET", &format!("{base}/v1/models?limit=1000"), &[], "").json()["data"][0]
                .take();
        assert_eq!((&model["id"], &model["context_length"]), (&json!("scripted"), &json!(WINDOW)));
        assert_eq!(
            server.send("GET", &format!("{base}/v1/models/scripted"), &[], "").json(),
            model
        );
    }
    assert!(server.model.jobs().is_empty());
}

#[test]
fn an_alias_finds_its_model_and_another_name_does_not() {
    let server = saying("");
    assert_eq!(
        server.whole(CHAT, &request(CHAT, "hi", json!({"model": "gpt-9"})))["model"],
        "scripted"
    );
    let answer = server.post(CHAT, &request(CHAT, "hi", json!({"model": "llama"})));
    assert_eq!(
        (answer.status, &*answer.message()),
        (404, "there is no model \"llama\": use one of scripted")
    );
}
