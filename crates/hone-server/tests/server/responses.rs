//! Responses, as Codex uses them.

use serde_json::json;

use crate::support::*;

#[test]
fn items_open_and_close_in_order() {
    let server = saying(&format!("Hm.</think>On it.\n{}", call("write", "text", "a")));
    let more = json!({"tools": [tool(RESPONSES)], "reasoning": {"summary": "auto"}});
    let events = server.stream(RESPONSES, &request(RESPONSES, "hi", more));
    assert_eq!(
        kinds(&events),
        "created in_progress output_item.added reasoning_summary_part.added \
         reasoning_summary_text.delta reasoning_summary_text.done reasoning_summary_part.done \
         output_item.done output_item.added content_part.added output_text.delta output_text.done \
         content_part.done output_item.done output_item.added function_call_arguments.delta \
         function_call_arguments.done output_item.done completed"
    );
    assert!(events.iter().enumerate().all(|(index, event)| event["sequence_number"] == index));
    assert_eq!(joined(&events, "/delta"), r#"Hm.On it.{"text":"a"}"#);
    let output = &events.last().unwrap()["response"]["output"];
    assert_eq!(output[0]["summary"][0]["text"], "Hm.");
    assert_eq!(output[2]["arguments"], r#"{"text":"a"}"#);
}

#[test]
fn instructions_and_developer_messages_become_system_text() {
    let said =
        |role, text| json!({"role": role, "content": [{"type": "input_text", "text": text}]});
    let input = [said("developer", "B"), said("user", "C"), said("developer", "D")];
    let prompt = saying("").prompt(RESPONSES, &json!({"instructions": "A", "input": input}));
    assert!(
        prompt.starts_with(
            "<|im_start|>system\nA\n\nB<|im_end|>\n<|im_start|>user\nC\n\nD<|im_end|>"
        )
    );
}

#[test]
fn namespaces_are_flat_for_the_model_only() {
    let server = saying(&format!("</think>{}", call("mcp__db__query", "sql", "x")));
    let query = json!({"type": "function", "name": "query", "parameters": {}});
    let tools =
        json!([{"type": "namespace", "name": "mcp__db", "tools": [query]}, {"type": "web_search"}]);
    let item =
        server.whole(RESPONSES, &request(RESPONSES, "hi", json!({"tools": tools})))["output"][0]
            .take();
    assert_eq!(
        [&item["type"], &item["namespace"], &item["name"]],
        ["function_call", "mcp__db", "query"]
    );
    let prompt = server.prompt(RESPONSES, &json!({"input": [item], "tools": tools}));
    assert!(prompt.contains("<function=mcp__db__query>") && !prompt.contains("web_search"));
}

#[test]
fn a_custom_tool_keeps_its_raw_input() {
    let patch = "*** Begin Patch\n+ \"é\\\"\t}\n*** End Patch\n";
    let server = saying(&format!("</think>{}", call("apply_patch", "input", patch)));
    let format = json!({"type": "grammar", "syntax": "lark", "definition": "start: /(.|\\n)+/ LF\n%import common.LF"});
    let tools = json!([{"type": "custom", "name": "apply_patch", "format": format}]);
    let events = server.stream(RESPONSES, &request(RESPONSES, "hi", json!({"tools": tools})));
    let item = &events.last().unwrap()["response"]["output"][0];
    assert_eq!([&item["type"], &item["input"]], ["custom_tool_call", patch]);
    assert_eq!(joined(&events, "/delta"), patch);

    let output =
        json!({"type": "custom_tool_call_output", "call_id": item["call_id"], "output": "Done"});
    let prompt = server.prompt(RESPONSES, &json!({"input": [item, output], "tools": tools}));
    assert!(prompt.contains(&call("apply_patch", "input", patch)) && prompt.contains("tool\nDone"));
    assert!(prompt.contains("%import common.LF"));

    let tools = json!([{"type": "function", "name": "apply_patch", "parameters": {}}]);
    let reply = server.whole(RESPONSES, &request(RESPONSES, "hi", json!({"tools": tools})));
    assert_eq!(reply["output"][0]["type"], "function_call");
}

#[test]
fn a_custom_tools_grammar_is_enforced() {
    let server = saying(&format!("</think>{}", call("pick", "input", "12x")));
    for (syntax, definition) in [("regex", r"\d{2}/?"), ("lark", "start: INT\n%import common.INT")]
    {
        let format = json!({"type": "grammar", "syntax": syntax, "definition": definition});
        let tools = json!([{"type": "custom", "name": "pick", "format": format}]);
        let reply = server.whole(RESPONSES, &request(RESPONSES, "hi", json!({"tools": tools})));
        let input = reply["output"][0]["input"].as_str().unwrap();
        assert!(input.starts_with("12") && !input.contains('x'), "{input}");
    }
}

#[test]
fn replayed_items_form_one_turn() {
    let input = json!([
        {"role": "user", "content": "go"},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"type": "message", "role": "assistant", "content": []},
        {"type": "function_call", "call_id": "1", "name": "write", "arguments": "{\"text\":\"a\"}"},
        {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_text", "text": "ok"}]},
    ]);
    let prompt = saying("").prompt(RESPONSES, &json!({"input": input}));
    let turn =
        format!("assistant\n<think>\nHm.\n</think>\n{}<|im_end|>", call("write", "text", "a"));
    assert!(prompt.contains(&turn), "{prompt}");
    assert_eq!(prompt.matches("assistant").count(), 2);
}
