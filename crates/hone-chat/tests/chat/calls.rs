//! Reading reasoning and calls.

use hone_chat::syntax::{ATEM, BARE_JSON, GEMMA, JSON, MINICPM, PYTHON, XML};
use hone_chat::{Conversation, Effort, Event, Finish, Input, Options, Request, Tool};
use serde_json::{Value, json};

use crate::families::{FAMILIES, THINKER, of};
use crate::support::{Reply, events, generate, hello, job, parse, tool};

fn tools() -> Vec<Tool> {
    let string = json!({"type": "string"});
    let properties = json!({
        "path": string, "old": string, "new": string, "on": {"type": "boolean"},
        "tags": {"anyOf": [{"type": "array", "items": string}, {"type": "null"}]},
        "limit": {"type": "integer"}, "note": {"type": ["string", "null"]},
    });
    let mut tools = vec![tool("edit", json!({"type": "object", "properties": properties}))];
    tools.extend(["ls", "put", "rm", "grep", "fs.read"].map(|name| tool(name, json!({}))));
    tools
}

fn edit(parameters: &str) -> String {
    format!("<tool_call>\n<function=edit>\n{parameters}</function>\n</tool_call>")
}

/// The arguments are the same from the parser alone, and from a model under its grammar.
fn check_edit(parameters: &str, expected: Value) {
    let expected = [expected];
    assert_eq!(parse(of(&XML), &tools(), &edit(parameters)).arguments(), expected);
    assert_eq!(generate(of(&XML), hello(&tools()), &edit(parameters)).arguments(), expected);
}

#[test]
fn a_call_ends_reasoning() {
    for end in ["", "\n</think>\n"] {
        let text =
            format!("<think>check it\n<tool_call>\n<function=ls>\n</function>\n</tool_call>{end}");
        for reply in [parse(of(&XML), &tools(), &text), generate(of(&XML), hello(&tools()), &text)]
        {
            assert_eq!((&*reply.reasoning, &*reply.text), ("check it", ""));
            assert_eq!(reply.calls, [("ls".into(), "{}".into())]);
        }
    }
}

#[test]
fn a_mention_of_a_marker_is_no_call() {
    let text = "<think>the <tool_call> tag wraps calls</think>Done: `<tool_call>` it is. <tool";
    for reply in [parse(of(&XML), &tools(), text), generate(of(&XML), hello(&tools()), text)] {
        assert_eq!(reply.reasoning, "the <tool_call> tag wraps calls");
        assert_eq!(reply.text, "Done: `<tool_call>` it is. <tool");
        assert_eq!(reply.calls, []);
    }
}

#[test]
fn values_keep_their_whitespace() {
    check_edit("<parameter=old>\n\tx += 1\n\n</parameter>\n", json!({"old": "\tx += 1\n"}));
    check_edit("<parameter=old>\n\n</parameter>\n", json!({"old": ""}));
}

#[test]
fn a_closing_tag_may_stand_in_a_value() {
    let text = "use </parameter> to close\n  </parameter>\n  <other>";
    check_edit(&format!("<parameter=old>\n{text}\n</parameter>\n"), json!({"old": text}));
}

#[test]
fn the_schema_types_the_values() {
    let tags = |pairs: &[(&str, &str)]| -> String {
        pairs
            .iter()
            .map(|(key, value)| format!("<parameter={key}>\n{value}\n</parameter>\n"))
            .collect()
    };
    let typed = tags(&[("path", "42"), ("on", "True"), ("tags", r#"["a"]"#), ("note", "None")]);
    check_edit(&typed, json!({"path": "42", "on": true, "tags": ["a"], "note": null}));
    check_edit(&tags(&[("note", "42"), ("tags", "null")]), json!({"note": "42", "tags": null}));
    let empty = edit(&tags(&[("limit", ""), ("path", "a")]));
    assert_eq!(parse(of(&XML), &tools(), &empty).arguments(), [json!({"path": "a"})]);
}

#[test]
fn arguments_come_in_any_order() {
    let mut tools = tools();
    tools[0].parameters["required"] = json!(["path", "new"]);
    let arguments = r#"{"new": "c", "old": "b", "path": "a"}"#;
    for family in FAMILIES.iter() {
        let call = hone_chat::Call::from_json(String::new(), "edit".into(), arguments);
        let reply = generate(&family.chat, hello(&tools), &family.calls.write(&[call]));
        assert_eq!(reply.calls, [("edit".into(), arguments.replace(' ', ""))]);
    }
}

#[test]
fn gemma_nests_and_keeps_braces_in_strings() {
    let text = r#"<|tool_call>call:put{o:{s:<|"|>a},b<|"|>},n:2}<tool_call|>"#;
    for reply in [parse(of(&GEMMA), &tools(), text), generate(of(&GEMMA), hello(&tools()), text)] {
        assert_eq!(reply.arguments(), [json!({"o": {"s": "a},b"}, "n": 2})]);
    }
}

#[test]
fn gemma_values_parse_with_wrong_quoting() {
    let check = |call: &str, expected| {
        let text = format!("<|tool_call>call:{call}<tool_call|>");
        assert_eq!(parse(of(&GEMMA), &tools(), &text).arguments(), [expected]);
    };
    check(r#"rm{paths:["a.rs",'b.rs']}"#, json!({"paths": ["a.rs", "b.rs"]}));
    check(r#"grep{q:x, y<|"|>}"#, json!({"q": "x, y"}));
    check(r#"grep{q:x,<|"|>r<|"|>:<|"|>y<|"|>}"#, json!({"q": "x", "r": "y"}));
}

#[test]
fn markers_leak_at_no_split() {
    let text = " to=self<|message|>Hm.<|eom|><|start|>assistant to=user<|message|>a < b <|e";
    let reply = parse(of(&ATEM), &tools(), text);
    assert_eq!((&*reply.reasoning, &*reply.text), ("Hm.", "a < b <|e"));
    let reply = parse(of(&GEMMA), &[], "<|channel>thought\nHm.\n<channel|>\n\n  Yes \n");
    assert_eq!((&*reply.reasoning, &*reply.text), ("Hm.", "  Yes \n"));
}

#[test]
fn python_style_calls_parse() {
    let text = "<|tool_call_start|>[fs.read(from='a)b', n=None), ls(all=True)]<|tool_call_end|>";
    for reply in [parse(of(&PYTHON), &tools(), text), generate(of(&PYTHON), hello(&tools()), text)]
    {
        assert_eq!(reply.calls[0].0, "fs.read");
        assert_eq!(reply.arguments(), [json!({"from": "a)b", "n": null}), json!({"all": true})]);
    }
    let broken = "<|tool_call_start|>[ls(1 +)]<|tool_call_end|>";
    assert_eq!(
        parse(of(&PYTHON), &tools(), broken),
        Reply { text: broken.into(), ..Reply::default() }
    );
    let escapes = r#"<|tool_call_start|>[ls(a='\'\d\x41\ud83e\udd80', b=(1,))]<|tool_call_end|>"#;
    assert_eq!(
        parse(of(&PYTHON), &tools(), escapes).arguments(),
        [json!({"a": "'\\dA🦀", "b": [1]})]
    );
}

#[test]
fn the_prompt_decides_whether_a_reply_starts_in_reasoning() {
    let reply = generate(&THINKER, hello(&[]), "hmm</think>Yes");
    assert_eq!((&*reply.reasoning, &*reply.text), ("hmm", "Yes"));
    let reply =
        generate(&THINKER, Conversation { effort: Some(Effort::None), ..hello(&[]) }, "Yes");
    assert_eq!((&*reply.reasoning, &*reply.text), ("", "Yes"));
}

#[test]
fn a_call_that_is_cut_off_stays_open() {
    let script = edit("<parameter=new>\nfn main() {}\nfn other() {}\n</parameter>\n");
    let cut = |limit| {
        let options = Options { max_tokens: Some(limit), ..Options::default() };
        Reply::of(events(of(&XML), job(of(&XML), hello(&tools()), options), &script))
    };
    let reply = cut(36);
    assert!(reply.calls[0].1.starts_with(r#"{"new":"fn"#) && !reply.calls[0].1.ends_with('"'));
    assert_eq!((reply.whole_calls, reply.finish), (0, Some(Finish::Length)));
    assert_eq!(cut(5), Reply { finish: Some(Finish::Length), ..Reply::default() });
}

#[test]
fn a_budget_closes_the_reasoning() {
    let conversation = Conversation { reasoning_budget: Some(6), ..hello(&[]) };
    let reply = generate(&THINKER, conversation.clone(), "again, and again");
    assert_eq!((&*reply.reasoning, reply.finish), ("again,", Some(Finish::Answered)));
    let reply = generate(&THINKER, conversation, "again,\n</think><think>\n</think>Yes");
    assert_eq!((&*reply.reasoning, &*reply.text), ("again,", "Yes"));
}

#[test]
fn arguments_stream_in_every_syntax() {
    let long = "a line of the file\n".repeat(20);
    for arguments in [json!({"new": long}), json!({"note": long}), json!({"tags": [long]})] {
        for family in FAMILIES.iter() {
            let call =
                hone_chat::Call::from_json(String::new(), "edit".into(), &arguments.to_string());
            let job = job(&family.chat, hello(&tools()), Options::default());
            let events = events(&family.chat, job, &family.calls.write(&[call]));
            let is_long =
                |event: &Event| matches!(event, Event::Arguments(part) if part.len() > 100);
            assert!(!events.iter().any(is_long), "{events:?}");
            assert_eq!(Reply::of(events).arguments(), std::slice::from_ref(&arguments));
        }
    }
}

#[test]
fn a_split_character_comes_whole_or_not_at_all() {
    for (limit, expected) in [(3, "a"), (5, "a🦀")] {
        let options = Options { max_tokens: Some(limit), ..Options::default() };
        let job = THINKER.prepare(Request { input: Input::Text("?".into()), options }, 99).unwrap();
        assert_eq!(Reply::of(events(&THINKER, job, "a🦀🦀")).text, expected);
    }
}

#[test]
fn stop_strings_end_only_the_answer() {
    let options = Options { stop: vec!["END".into()], ..Options::default() };
    let run =
        |script| Reply::of(events(&THINKER, job(&THINKER, hello(&[]), options.clone()), script));
    let reply = run("the END</think>one EN two END three");
    assert_eq!((&*reply.reasoning, &*reply.text), ("the END", "one EN two "));
    assert_eq!(reply.finish, Some(Finish::StopString("END".into())));
    assert_eq!(run("</think>one EN").text, "one EN");
}

#[test]
fn common_malformed_calls_still_parse() {
    let slips = [
        (&XML, "Now.\n<function=edit>\n<parameter=path>a</parameter></function>"),
        (&XML, "Now.<tool_call><function=edit><parameter=path>\na\n</parameter>\n</tool_call>"),
        (&JSON, "Now.<tool_call>{\n \"name\":\"edit\",\n \"arguments\":{'path':'a',}}</tool_call>"),
        (&BARE_JSON, r#"Now. {"type": "function", "name": "edit", "parameters": {"path": "a"}}"#),
        (&MINICPM, r#"Now.<function name="edit"> <param name="path">a</param> </function>"#),
    ];
    for (syntax, text) in slips {
        let reply = parse(of(syntax), &tools(), text);
        assert_eq!((&*reply.text, reply.arguments()), ("Now.", vec![json!({"path": "a"})]));
    }
}

#[test]
fn json_that_calls_nothing_is_text() {
    let text = r#"{"name": "Ada", "parameters": {}} and {"name": "#;
    assert_eq!(generate(of(&BARE_JSON), hello(&tools()), text).text, text);
}
