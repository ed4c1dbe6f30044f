//! `previous_response_id`, and counting a response's input.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_chain_gives_the_prompt_of_its_whole_history_without_the_old_instructions() {
    let server = saying(&format!("Hm.</think>On it.\n{}", call("write", "text", "a")));
    let tools = json!([tool(RESPONSES)]);
    let mut items = vec![json!({"role": "user", "content": "go"})];
    let mut reply =
        server.whole(RESPONSES, &json!({"input": "go", "instructions": "Old.", "tools": tools}));
    for streams in [false, true] {
        let result = json!({"type": "function_call_output", "call_id": reply["output"][2]["call_id"], "output": "ok"});
        items.extend(reply["output"].as_array().unwrap().iter().cloned().chain([result.clone()]));
        let expected = server.prompt(RESPONSES, &json!({"input": items, "tools": tools}));
        let next = json!({"input": [result], "previous_response_id": reply["id"], "tools": tools});
        let counted = server.whole("/v1/responses/input_tokens", &next);
        reply = match streams {
            true => server.stream(RESPONSES, &next).pop().unwrap()["response"].take(),
            false => server.whole(RESPONSES, &next),
        };
        assert_eq!(server.model.jobs().pop().unwrap().1, expected);
        assert_eq!(reply["previous_response_id"], next["previous_response_id"]);
        let input_tokens = &reply["usage"]["input_tokens"];
        assert_eq!(
            counted,
            json!({"object": "response.input_tokens", "input_tokens": input_tokens})
        );
    }
}

#[test]
fn two_requests_go_on_from_one_response_each_by_itself() {
    let server = saying("</think>Yes.");
    let id = server.whole(RESPONSES, &json!({"input": "Root?"}))["id"].take();
    let after = |input: Value| {
        server.prompt(RESPONSES, &json!({"input": input, "previous_response_id": id}))
    };
    let [left, right, bare] = [json!("Left?"), json!("Right?"), Value::Null].map(after);
    assert!(left.contains("Root?") && left.contains("Yes.") && !bare.contains("Left?"));
    assert_eq!(left.replace("Left", "Right"), right);
}

#[test]
fn a_response_that_is_not_to_be_stored_is_not() {
    let server = saying("");
    let reply = server.whole(RESPONSES, &json!({"input": "a", "store": false}));
    assert_eq!(reply["store"], false);
    let answer =
        server.post(RESPONSES, &json!({"input": "b", "previous_response_id": reply["id"]}));
    assert_eq!(
        (answer.status, &answer.json()["error"]["code"]),
        (400, &json!("previous_response_not_found"))
    );
}
