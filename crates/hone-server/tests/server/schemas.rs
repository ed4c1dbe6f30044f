//! Whatever schema comes, the server lives, and each reply that it finishes is valid.

#[path = "../../../hone-chat/tests/chat/random_schemas.rs"]
mod random_schemas;
#[path = "../../../hone-chat/tests/chat/validator.rs"]
mod validator;

use hone_chat::scripted::AT_RANDOM;
use serde_json::{Value, json};

use crate::scripted::{Script, Scripted};
use crate::support::{
    Answer, CHAT, CONVERSATIONS, MESSAGES, Server, call, config, request, saying, tool,
};
use random_schemas::{reference, with_types};

fn writing_at_random() -> Server {
    let model = Scripted::new(1 << 20, |_| Script::saying(AT_RANDOM));
    Server { url: model.serve(config()), model }
}

fn as_answer(server: &Server, schema: &Value) -> Answer {
    let format = json!({"type": "json_schema", "json_schema": {"schema": schema, "strict": true}});
    let more = json!({"response_format": format, "reasoning_effort": "none"});
    server.post(CHAT, &request(CHAT, "go", more))
}

fn as_tool(server: &Server, schema: &Value) -> Answer {
    let tool = |function| json!({"type": "function", "function": function});
    let more = json!({
        "tools": [tool(json!({"name": "f", "parameters": schema}))],
        "tool_choice": tool(json!({"name": "f"})),
        "reasoning_effort": "none",
    });
    server.post(CHAT, &request(CHAT, "go", more))
}

/// Whether the reply was finished, and so was checked.
fn check(reply: &Answer, schema: &Value) -> bool {
    assert_eq!(reply.status, 200, "{} for {schema}", reply.body);
    let choice = &reply.json()["choices"][0];
    let text = match choice["finish_reason"].as_str().unwrap() {
        "length" => return false,
        "stop" => &choice["message"]["content"],
        _ => &choice["message"]["tool_calls"][0]["function"]["arguments"],
    };
    match serde_json::from_str(text.as_str().unwrap()) {
        Ok(value) => assert!(validator::is_valid(schema, &value), "{value} under {schema}"),
        // JSON has larger numbers than serde_json reads.
        Err(error) => {
            assert!(error.to_string().contains("out of range"), "{text}");
            return false;
        }
    }
    true
}

#[test]
fn recursive_wide_and_deep_schemas_give_valid_answers_and_calls() {
    const ROUNDS: usize = 30;
    let (server, mut random) = (writing_at_random(), fastrand::Rng::with_seed(1));
    let (mut answers, mut calls) = (0, 0);
    for round in 0..ROUNDS {
        let schema = random_schemas::schema(&mut random, round);
        let (answer, call) = (as_answer(&server, &schema), as_tool(&server, &schema));
        if answer.status == 400 {
            assert!(
                answer.message().contains("cannot be enforced"),
                "{} for {schema}",
                answer.body
            );
            assert_eq!(call.status, 200);
        } else {
            answers += usize::from(check(&answer, &schema));
            calls += usize::from(check(&call, &schema));
        }
    }
    assert!(answers > ROUNDS / 2 && calls > ROUNDS / 2, "{answers} answers, {calls} calls");
}

#[test]
fn long_chains_of_references_are_answered_or_refused() {
    let server = writing_at_random();
    let link = |index: usize, count| {
        let next = if index + 1 < count { reference(index + 1) } else { json!({"type": "null"}) };
        json!({"type": "object", "properties": {"n": next}, "additionalProperties": false})
    };
    let chain = with_types(250, |index| link(index, 250));
    assert!(check(&as_answer(&server, &chain), &chain) && check(&as_tool(&server, &chain), &chain));

    let longer = with_types(4_000, |index| link(index, 4_000));
    let refusal = as_answer(&server, &longer);
    assert!(refusal.status == 400 && refusal.message().contains("size"), "{}", refusal.body);
    assert!(check(&as_answer(&server, &chain), &chain));
}

#[test]
fn a_long_integer_reaches_the_client_and_comes_back_exactly() {
    for number in ["1234567890123456789", "123456789012345678901234567890"] {
        let server = saying(&format!("</think>{}", call("write", "text", number)));
        for route in CONVERSATIONS {
            let tool: Value =
                serde_json::from_str(&tool(route).to_string().replace("string", "integer"))
                    .unwrap();
            let body = server.post(route, &request(route, "go", json!({"tools": [tool]}))).body;
            assert!(body.replace('\\', "").contains(&format!(r#"{{"text":{number}}}"#)), "{body}");
        }
        let used = json!({"type": "tool_use", "id": "a", "name": "write", "input": {"text": 777}});
        let result = json!({"type": "tool_result", "tool_use_id": "a", "content": "ok"});
        let messages = json!([
            {"role": "user", "content": "go"},
            {"role": "assistant", "content": [used]},
            {"role": "user", "content": [result]},
        ]);
        let body = request(MESSAGES, "", json!({"messages": messages})).to_string();
        assert_eq!(server.send("POST", MESSAGES, &[], &body.replace("777", number)).status, 200);
        let (_, prompt) = server.model.jobs().pop().unwrap();
        assert!(prompt.contains(&format!("<parameter=text>\n{number}\n")), "{prompt}");
    }
}
