//! Ollama's `chat` and `generate`. The command line's tests have the routes that need real models.

use hone_chat::Failure;
use serde_json::{Value, json};

use crate::scripted::{Fault, Script};
use crate::support::*;
use crate::{images, infill};

fn lines(server: &Server, route: &str, body: &Value) -> Vec<Value> {
    let answer = server.post(route, body);
    assert_eq!(answer.headers["content-type"], "application/x-ndjson", "{}", answer.body);
    assert!(answer.body.ends_with('\n'));
    answer.body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn unstreamed(route: &str, text: &str, more: Value) -> Value {
    let mut body = request(route, text, more);
    body["stream"] = false.into();
    body
}

#[test]
fn a_stream_is_the_default_and_holds_what_a_whole_reply_does() {
    let calls = call("write", "text", "a") + "\n" + &call("write", "text", "b");
    let server = saying(&format!("Hm.</think>On it.\n{calls}"));
    let more = json!({"tools": [tool(OLLAMA_CHAT)], "model": "scripted:latest", "logprobs": true});
    let whole = server.whole(OLLAMA_CHAT, &unstreamed(OLLAMA_CHAT, "hi", more.clone()));
    let (message, calls) = (&whole["message"], &whole["message"]["tool_calls"]);
    assert_eq!(
        [&message["thinking"], &message["content"], &whole["done_reason"]],
        ["Hm.", "On it.", "stop"]
    );
    assert_eq!(
        calls[1]["function"],
        json!({"index": 1, "name": "write", "arguments": {"text": "b"}})
    );
    assert_ne!(calls[0]["id"], calls[1]["id"]);
    assert_eq!(whole["model"], "scripted:latest");
    assert_eq!(whole["prompt_eval_count"], server.model.jobs()[0].0.prompt.len());

    let chunks = lines(&server, OLLAMA_CHAT, &request(OLLAMA_CHAT, "hi", more));
    let texts = ["thinking", "content", "tool_calls/0/function/arguments/text"];
    assert_eq!(
        texts.map(|key| joined(&chunks, &format!("/message/{key}"))),
        ["Hm.", "On it.", "ab"]
    );
    let (last, others) = chunks.split_last().unwrap();
    assert!(last["done"] == true && others.iter().all(|chunk| chunk["done"] == false));
    assert_eq!(last["eval_count"], whole["eval_count"]);
    let logprobs = chunks.iter().filter_map(|chunk| chunk["logprobs"].as_array()).flatten();
    assert_eq!(logprobs.cloned().collect::<Value>(), whole["logprobs"]);
}

#[test]
fn a_history_gives_the_prompt_that_chat_completions_does() {
    let server = saying("");
    let made = |name, id: Value| json!({"id": id, "function": {"name": name, "arguments": {"text": name}}});
    let history = |ids: [Value; 2], results: [Value; 2]| {
        let [first, second] = ids;
        let calls = [made("first", first), made("second", second)];
        let turn = json!({"role": "assistant", "thinking": "Hm.", "reasoning": "Hm.", "tool_calls": calls});
        json!({"stream": false, "messages": [{"role": "user", "content": "go"}, turn, results[0], results[1]]})
    };
    let result = |key: &str, value, text| json!({"role": "tool", key: value, "content": text});
    let (ids, none) = ([json!("1"), json!("2")], [Value::Null, Value::Null]);
    let by_id =
        history(ids, [result("tool_call_id", "2", "two"), result("tool_call_id", "1", "one")]);
    let by_name = [result("tool_name", "second", "two"), result("tool_name", "first", "one")];
    let in_order = [result("tool_name", "", "one"), result("tool_name", "", "two")];
    let expected = server.prompt(CHAT, &by_id);
    for body in [by_id, history(none.clone(), by_name), history(none, in_order)] {
        assert_eq!(server.prompt(OLLAMA_CHAT, &body), expected, "{body}");
    }
}

#[test]
fn the_schemas_and_numbers_that_clients_write_loosely_are_read_as_meant() {
    let server = saying("");
    let job = |parameters, top_k| {
        let tools = json!([{"function": {"name": "f", "parameters": parameters}}]);
        let more = json!({"tools": tools, "options": {"top_k": top_k}});
        server.whole(OLLAMA_CHAT, &unstreamed(OLLAMA_CHAT, "hi", more));
        server.model.jobs().pop().unwrap()
    };
    let loose =
        json!({"type": "", "properties": {"a": {"type": "string, integer"}}, "required": null});
    let valid = json!({"type": "object", "properties": {"a": {"type": ["string", "integer"]}}});
    assert_eq!(job(loose, json!(40.0)), job(valid, json!(40)));
}

#[test]
fn a_last_message_of_the_assistants_is_continued() {
    let messages =
        json!([{"role": "User", "content": "Count."}, {"role": "assistant", "content": "1, 2,"}]);
    let body = unstreamed(OLLAMA_CHAT, "", json!({"messages": messages}));
    assert!(saying(" 3").prompt(OLLAMA_CHAT, &body).ends_with("1, 2,"));
}

#[test]
fn a_call_that_is_cut_off_is_left_out_with_a_notice() {
    let server = saying(&format!("</think>{}", call("write", "text", &"a".repeat(99))));
    let more =
        json!({"tools": [tool(OLLAMA_CHAT)], "options": {"num_predict": 60, "num_ctx": 9000}});
    let reply = server.whole(OLLAMA_CHAT, &unstreamed(OLLAMA_CHAT, "hi", more));
    assert_eq!(
        (&reply["done_reason"], &reply["message"]["tool_calls"]),
        (&json!("length"), &Value::Null)
    );
    let notices = reply["notices"].to_string();
    assert!(notices.contains("window of 8192") && notices.contains("call of write"), "{notices}");
}

#[test]
fn a_context_brings_the_earlier_turns_back_through_the_template() {
    let server = images::seeing(Script::saying("Hm.</think>Yes é."));
    let first = server.whole(GENERATE, &unstreamed(GENERATE, "A?", json!({"system": "S."})));
    assert_eq!([&first["thinking"], &first["response"]], ["Hm.", "Yes é."]);
    let second = unstreamed(GENERATE, "B?", json!({"context": first["context"]}));
    let turns = [("system", "S."), ("user", "A?"), ("assistant", "Yes é."), ("user", "B?")];
    let messages = turns.map(|(role, text)| json!({"role": role, "content": text}));
    assert_eq!(
        server.prompt(GENERATE, &second),
        server.prompt(CHAT, &json!({"messages": messages}))
    );

    let image =
        images::part(MESSAGES, &images::file(8, 8, image::ImageFormat::Png))["source"]["data"]
            .take();
    let seen = server.whole(GENERATE, &unstreamed(GENERATE, "A?", json!({"images": [image]})));
    assert!(server.model.jobs().pop().unwrap().1.contains("<|vision_end|>A?"));
    let later =
        server.whole(GENERATE, &unstreamed(GENERATE, "B?", json!({"context": seen["context"]})));
    assert!(later["response"].as_str().unwrap().contains("no longer sees an earlier image"));
}

#[test]
fn raw_prompts_and_suffixes_skip_the_template() {
    let server = infill::coder(Script::saying("x"), &infill::TOKENS);
    for (more, prompt) in [
        (json!({"raw": true}), "a"),
        (json!({"template": "{{ .Prompt }}"}), "a"),
        (json!({"suffix": "b"}), "<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>"),
    ] {
        assert_eq!(server.prompt(GENERATE, &unstreamed(GENERATE, "a", more)), prompt);
    }
    let capabilities = |server: &Server| {
        server.whole("/api/show", &json!({"name": "scripted"}))["capabilities"].take()
    };
    assert_eq!(capabilities(&server), json!(["completion", "tools", "insert", "thinking"]));
    assert_eq!(
        capabilities(&images::seeing(Script::default())),
        json!(["completion", "tools", "vision", "thinking"])
    );
}

#[test]
fn errors_are_one_text_that_names_the_cause() {
    let server = saying("");
    let long = "x".repeat(9000);
    for (route, more, status, cause) in [
        (OLLAMA_CHAT, json!({"model": "absent:latest"}), 404, "no model \"absent:latest\""),
        (GENERATE, json!({"model": "absent", "prompt": ""}), 404, "no model"),
        (OLLAMA_CHAT, json!({"messages": [{"role": "robot"}]}), 400, "messages[0].role"),
        (OLLAMA_CHAT, json!({"format": "yaml"}), 400, "format must be"),
        (OLLAMA_CHAT, json!({"think": "hard"}), 400, "think is invalid"),
        (OLLAMA_CHAT, json!({"keep_alive": "soon"}), 400, "keep_alive must be"),
        (OLLAMA_CHAT, json!({"keep_alive": "NaN"}), 400, "keep_alive must be"),
        (OLLAMA_CHAT, json!({"options": {"mirostat": 2}}), 400, "options.mirostat is not"),
        (OLLAMA_CHAT, json!({"options": 7}), 400, "options must be an object"),
        (GENERATE, json!({"context": [1, 2, 3]}), 400, "context is not supported"),
        (GENERATE, json!({"raw": true, "format": "json"}), 400, "format is not supported"),
        (GENERATE, json!({"images": ["AA=="]}), 400, "not supported by this model"),
        (GENERATE, json!({"prompt": long}), 400, "prompt is too long"),
        ("/api/embed", json!({"input": "a"}), 400, "scripted is a chat model"),
        ("/api/pull", json!({}), 400, "`hone pull MODEL`"),
        ("/api/delete", json!({}), 400, "`hone rm MODEL`"),
        ("/api/blobs/sha256:0", json!({}), 400, "/api/blobs is not supported"),
        ("/api/me", json!({}), 404, "no route"),
    ] {
        let answer = server.post(route, &request(route, "hi", more));
        let says_why = answer.json()["error"].as_str().is_some_and(|it| it.contains(cause));
        assert!(answer.status == status && says_why, "{cause}: {answer:?}");
    }
    let foreign = server.send("POST", OLLAMA_CHAT, &[("origin", "https://site.example")], "{}");
    assert!(foreign.status == 403 && foreign.json()["error"].is_string());
    assert!(server.model.jobs().is_empty());

    let fault = Some((2, Fault::Fails(Failure::Internal("broken".into()))));
    let server = Server::new(Script { fault, ..Script::saying("Hm.") }, config());
    let chunks = lines(&server, GENERATE, &request(GENERATE, "hi", json!({})));
    assert_eq!(chunks.last().unwrap(), &json!({"error": "broken"}));
}
