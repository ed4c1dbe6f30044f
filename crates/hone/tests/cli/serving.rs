//! Requests through the server, its child process and the real kernels.

use std::fs;

use serde_json::json;

use crate::rig::*;

#[test]
fn the_next_turn_of_a_chat_is_cached_and_a_miss_is_explained() {
    let home = Home::with(&KINDS);
    let server = home.serve(&[]);
    for id in KINDS {
        let mut messages = vec![json!({"role": "system", "content": "Rule 1. ".repeat(40)})];
        let ask = |messages: &[_]| {
            let body = json!({"model": id, "messages": messages, "max_tokens": 8});
            server.post("/v1/chat/completions", &body).json()
        };
        let mut before = 0;
        for turn in ["one", "two", "three"] {
            messages.push(json!({"role": "user", "content": turn}));
            let reply = ask(&messages);
            assert!(cached(&reply) + 16 >= before, "{id}: {reply}");
            before = reply["usage"]["prompt_tokens"].as_u64().unwrap();
            messages.push(
                json!({"role": "assistant", "content": reply["choices"][0]["message"]["content"]}),
            );
        }
        messages[1]["content"] = "another".into();
        assert!(cached(&ask(&messages[..2])) > 100);
    }
    assert!(server.log().contains(", in message 2"), "{}", server.log());
}

#[test]
fn cold_requests_share_one_load_and_one_prefill() {
    let home = Home::with(&KINDS);
    let server = home.serve(&[]);
    for id in KINDS {
        let body = |seed| completion(id, &[tokens(0, 3001), tokens(seed, 9)].concat(), 2);
        let send = |seed| server.open("POST", "/v1/completions", &body(seed).to_string());
        let mut cached =
            [1, 2, 3, 4, 5, 6, 7, 8].map(send).map(|it| cached(&Reply::read(it).json()));
        cached.sort_unstable();
        assert!(cached[0] == 0 && cached[1] >= 3001 - 32, "{id}: {cached:?}");
        assert_eq!(server.metric(id, "model_loads_total"), 1.0);
        assert_eq!(server.metric(id, "prompt_tokens_total"), 8.0 * 3010.0);
        assert_eq!(server.metric(id, "time_to_first_token_seconds_count"), 8.0);
    }
}

#[test]
fn a_client_that_stops_reading_holds_nobody_up() {
    let home = Home::new();
    let server = home.serve(&[]);
    // With these, the reply is many times what the sockets hold.
    let mut body = completion(DENSE, &[1], 3000);
    (body["stream"], body["logprobs"], body["n"]) = (true.into(), 20.into(), 8.into());
    let unread = server.open("POST", "/v1/completions", &body.to_string());
    wait_until("its replies end", || server.metric(DENSE, "requests_finished_total") == 8.0);
    server.complete(DENSE, &[2], 5);
    let late = Reply::read(unread).body;
    assert!(late.len() > 10 << 20 && late.ends_with("[DONE]\n\n"), "{}", late.len());
}

#[test]
fn swapped_tools_are_named_as_the_cause_of_a_miss() {
    let home = Home::new();
    let server = home.serve(&[]);
    for names in [["read", "write"], ["write", "read"]] {
        let tools = names.map(|name| json!({"type": "function", "function": {"name": name}}));
        let messages = [json!({"role": "user", "content": "hi"})];
        let body = json!({"model": DENSE, "messages": messages, "tools": tools, "max_tokens": 1});
        assert_eq!(server.post("/v1/chat/completions", &body).status, 200);
    }
    assert!(server.log().contains(", in the tools"), "{}", server.log());
}

#[test]
fn a_short_request_passes_a_long_one_whose_retry_goes_on_where_it_was_dropped() {
    let home = Home::new();
    let server = home.serve(&[]);
    let long = completion(HYBRID, &tokens(1, 400_000), 1).to_string();
    let dropped = server.open("POST", "/v1/completions", &long);
    wait_until("the long prompt is read", || server.metric(HYBRID, "context_bytes") > 2e6);
    server.complete(HYBRID, &tokens(2, 50), 3);
    drop(dropped);
    wait_until("the work stops", || server.metric(HYBRID, "requests_running") == 0.0);
    let kept = server.metric(HYBRID, "cache_idle_pages") as usize * hone_graph::PAGE_TOKENS;
    assert_eq!(server.metric(HYBRID, "requests_cancelled_total"), 1.0);
    let retried = cached(&server.complete(HYBRID, &tokens(1, kept), 1)) as usize;
    assert!(kept > 500 && retried + 200 >= kept, "{retried} of {kept}");
}

#[test]
fn a_bias_changes_the_choice_but_not_the_log_probabilities() {
    let home = Home::new();
    let server = home.serve(&[]);
    let mut body = completion(DENSE, &tokens(1, 9), 3);
    (body["logit_bias"], body["logprobs"]) = (json!({"70": 100}), 0.into());
    let logprobs = server.post("/v1/completions", &body).json()["choices"][0]["logprobs"].take();
    assert_eq!(logprobs["tokens"], json!(vec![&logprobs["tokens"][0]; 3]));
    assert!(logprobs["token_logprobs"][0].as_f64().unwrap() < -1.0, "{logprobs}");
}

#[test]
fn a_full_queue_answers_503_and_a_dropped_connection_makes_room() {
    let home = Home::new();
    let server = home.serve(&["--max-requests", "2"]);
    let unread = [server.occupy(DENSE), server.occupy(DENSE)];
    let refused = server.post("/v1/completions", &completion(DENSE, &[1], 1));
    assert!(refused.status == 503 && refused.headers.contains("retry-after"), "{refused:?}");
    let [_still_unread, dropped] = unread;
    drop(dropped);
    wait_until("the work stops", || server.metric(DENSE, "requests_running") == 1.0);
    server.complete(DENSE, &[2], 5);
}

#[test]
fn run_ps_and_stop_use_the_running_server() {
    let home = Home::new();
    let run = || home.run(&["run", DENSE, "hi", "--max-tokens=5", "--temperature=0"]);
    let alone = run();
    assert_eq!(home.json(&["ps"]), json!([]));
    let _server = home.serve(&["--api-key", "secret"]);
    assert_eq!(run(), alone);
    assert_eq!([&home.json(&["ps"])[0]["id"], &home.json(&["ps"])[0]["kv"]], [DENSE, "f16"]);
    assert!(home.run(&["ps"]).contains("idle"));
    home.run(&["stop", DENSE]);
    assert_eq!(home.json(&["ps"]), json!([]));
    home.refuses(&["stop", "absent"], "absent");
}

#[test]
fn saved_context_belongs_to_the_models_content_and_can_be_cleared_or_turned_off() {
    let home = Home::new();
    let (path, prompt) = (home.path("mine.gguf"), tokens(1, 300));
    let file = edited(DENSE, &path, |_| ());
    let server = home.serve(&["--model", &file]);
    let cached_after_stop = || {
        home.run(&["stop"]);
        cached(&server.complete("mine", &prompt, 1))
    };
    assert_eq!([cached_after_stop(), cached_after_stop()], [0, 256]);
    edited(DENSE, &path, |_| ());
    assert_eq!(cached_after_stop(), 256);
    edited(DENSE, &path, |bytes| {
        let at = tensor_position(bytes, "blk.0.attn_k.weight");
        bytes[at + 40] ^= 1;
    });
    assert_eq!(cached(&server.complete("mine", &prompt, 1)), 0);
    home.run(&["stop"]);
    home.run(&["clear"]);
    home.configure("disk_cache = 0");
    assert_eq!([cached_after_stop(), cached_after_stop()], [0, 0]);
    assert!(fs::read_dir(home.path("context")).is_err());
}

#[test]
fn the_model_list_holds_codexs_catalogue() {
    let home = Home::with(&[DENSE]);
    let server = home.serve(&["--context=4096"]);
    let codex = server.get("/v1/models?client_version=1").json()["models"].take();
    assert_eq!([&codex[0]["slug"], &codex[0]["apply_patch_tool_type"]], [DENSE, "freeform"]);
    assert_eq!(codex[0]["context_window"], 4096 * 3 / 4);
}
