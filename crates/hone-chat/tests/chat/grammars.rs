//! What grammars forbid, and what they must not.

use hone_chat::syntax::{ATEM, GEMMA, JSON, MINICPM, XML};
use hone_chat::{
    AnswerSchema, Call, Conversation, Effort, Failure, Finish, Input, Message, Options, Request,
    Tool, ToolChoice,
};
use serde_json::{Value, json};

use crate::families::{FAMILIES, Family, THINKER, of};
use crate::support::{generate, hello, job, tool};

pub fn written(family: &Family, arguments: &Value) -> String {
    let call = Call::from_json(String::new(), "edit".into(), &arguments.to_string());
    format!("{}{}", family.lead, family.calls.write(&[call]))
}

/// In every syntax, a model can write each of `allowed` as `a`, and none of `forbidden`.
pub fn check(schema: Value, allowed: &[Value], forbidden: &[Value]) {
    let definitions = json!({"tree": {"type": "array", "items": {"$ref": "#/$defs/tree"}}});
    let parameters = json!({"properties": {"a": schema}, "required": ["a"], "$defs": definitions});
    let tools = [tool("edit", parameters)];
    for family in FAMILIES.iter() {
        for value in allowed.iter().chain(forbidden) {
            let arguments = json!({"a": value});
            let script = written(family, &arguments);
            let options = Options { max_tokens: Some(script.len() + 4), ..Options::default() };
            let events = crate::support::events(
                &family.chat,
                job(&family.chat, hello(&tools), options),
                &script,
            );
            let reply = crate::support::Reply::of(events);
            let came_through = reply.calls == [("edit".into(), arguments.to_string())];
            assert_eq!(came_through, allowed.contains(value), "{schema}: {script} gave {reply:?}");
        }
    }
}

#[test]
fn large_bounds_and_empty_objects_compile() {
    check(
        json!({"type": "string", "maxLength": 524_288, "minLength": 2}),
        &[json!("ab")],
        &[json!("a")],
    );
    check(json!({"type": "string", "maxLength": 3}), &[json!("aé🦀")], &[json!("abcd")]);
    check(
        json!({"type": "object", "properties": {}}),
        &[json!({}), json!({"k": [1]})],
        &[json!(1)],
    );
    let integer = json!({"type": "integer", "exclusiveMinimum": 0, "maximum": (1u64 << 53) - 1});
    check(
        integer,
        &[json!(1), json!((1u64 << 53) - 1)],
        &[json!(0), json!(1u64 << 53), json!(1.5)],
    );
    let list =
        json!({"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": 100_000});
    check(list, &[json!([1, 2])], &[json!([]), json!(["a"])]);
    check(
        json!({"type": "array", "maxItems": 2}),
        &[json!([]), json!([1, "a"])],
        &[json!([1, 2, 3])],
    );
}

#[test]
fn patterns_are_unanchored_and_loosen_only_their_string() {
    let string = |pattern| json!({"type": "string", "pattern": pattern, "minLength": 2});
    check(string(r"\d+"), &[json!("v12x")], &[json!("vx")]);
    check(string("^src|/$"), &[json!("src/a"), json!("a/")], &[json!("a/src")]);
    check(string("^(?!tmp).*$"), &[json!("ab"), json!("tmp")], &[json!("a")]);
}

#[test]
fn combined_and_referenced_schemas_hold() {
    let both = json!({"allOf": [{"type": "integer", "minimum": 2}, {"maximum": 4, "unknown": 1}]});
    check(both, &[json!(3)], &[json!(1), json!(5)]);
    check(json!({"$ref": "#/$defs/tree"}), &[json!([[], [[]]])], &[json!([[1]])]);
    check(
        json!({"oneOf": [{"const": "x"}, {"type": "boolean"}]}),
        &[json!("x"), json!(true)],
        &[json!("y")],
    );
    check(json!({"enum": ["1", 2]}), &[json!("1"), json!(2)], &[json!(3)]);
    check(json!({"type": ["integer", "string"]}), &[json!("1.5"), json!(1)], &[json!(1.5)]);
    let map = json!({"type": "object", "patternProperties": {"^x_": {"type": "integer"}}});
    check(map, &[json!({"x_a": 1, "x_b": 2})], &[json!({"y": 1}), json!({"x_a": "b"})]);
    let open = json!({"properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": {"type": "boolean"}});
    check(
        open,
        &[json!({"no": true, "n": 1})],
        &[json!({"m": true}), json!({"n": true}), json!({"n": 1, "m": 1})],
    );
}

#[test]
fn an_inputs_grammar_holds_where_strings_stand_unescaped() {
    let grammar = r#"start: "BEGIN" LF line+ "END" LF?
line: ("+" | "-") /(.*)/ LF -> change // a comment
%import common.LF"#;
    let schema = json!({"properties": {"a": {"type": "string"}}, "required": ["a"]});
    for family in FAMILIES.iter() {
        let passes = |grammar: &str, input: &str| {
            let tool = Tool { input_grammar: Some(grammar.into()), ..tool("edit", schema.clone()) };
            let arguments = json!({"a": input});
            let reply = generate(&family.chat, hello(&[tool]), &written(family, &arguments));
            reply.calls == [("edit".into(), arguments.to_string())] && reply.whole_calls == 1
        };
        for input in ["BEGIN\n+a \"<b>\"\n-\nEND", "BEGIN\n+\\\nEND\n"] {
            assert!(passes(grammar, input), "{input:?} in {:?}", family.calls);
        }
        let is_enforced = [&XML, &GEMMA, &MINICPM, &ATEM].contains(&family.calls);
        for input in ["BEGIN\na\nEND", "BEGIN\n+a\n"] {
            assert_eq!(passes(grammar, input), !is_enforced, "{input:?} in {:?}", family.calls);
        }
        assert!(passes("start: missing\n}", "anything"));
    }
}

#[test]
fn a_hundred_large_tools_work() {
    let properties: Value =
        (0..70).map(|index| (format!("field_{index}"), json!({"type": "string"}))).collect();
    let mut tools: Vec<_> = (0..99)
        .map(|index| tool(&format!("edit_{index}"), json!({"properties": properties})))
        .collect();
    tools.push(tool("edit", json!({"properties": properties, "additionalProperties": true})));
    let arguments = json!({"field_69": "a", "field_0": "b", "other": 1});
    let reply = generate(of(&XML), hello(&tools), &written(&FAMILIES[2], &arguments));
    assert_eq!(reply.arguments(), [arguments]);
}

#[test]
fn a_forced_call_is_made_and_ends_the_turn() {
    let schema = json!({"properties": {"a": {"enum": ["x"]}}, "required": ["a"]});
    let tools = [tool("edit", schema.clone()), tool("other", schema)];
    for family in FAMILIES.iter() {
        let forced = |tool_choice, script: &str| {
            let reply = generate(
                &family.chat,
                Conversation { tool_choice, effort: Some(Effort::None), ..hello(&tools) },
                script,
            );
            assert_eq!((&*reply.text, &reply.finish), ("", &Some(Finish::Called)), "{reply:?}");
            assert_eq!(reply.arguments(), [json!({"a": "x"})]);
            reply.calls[0].0.clone()
        };
        let call = written(family, &json!({"a": "x"}));
        assert_eq!(forced(ToolChoice::Required, &format!("{call}\nAnd more.")), "edit");
        assert_eq!(forced(ToolChoice::Named("edit".into()), &call.repeat(2)), "edit");
        assert_eq!(forced(ToolChoice::Named("other".into()), "Hello!"), "other");
    }
    let input =
        Input::Conversation(Conversation { tool_choice: ToolChoice::Required, ..hello(&[]) });
    let refusal = THINKER.prepare(Request { input, options: Options::default() }, 999);
    assert!(matches!(refusal, Err(Failure::Invalid(why)) if why.contains("no tools")));
}

#[test]
fn reasoning_is_free_and_then_comes_a_call_or_an_answer() {
    let schema =
        json!({"properties": {"n": {"type": "string"}}, "required": ["n"], "type": "object"});
    let answer = Some(AnswerSchema { schema, strict: true });
    let conversation = Conversation { answer, ..hello(&[tool("edit", json!({}))]) };
    let run = |script: &str| {
        generate(&THINKER, conversation.clone(), &format!("Hm {{\n</think>\n\n{script}"))
    };
    let text = r#"{"n": "<tool_call><function=edit></function>"}"#;
    let reply = run(text);
    assert_eq!((&*reply.reasoning, &*reply.text), ("Hm {", text));
    assert_eq!(run(&written(&FAMILIES[2], &json!({}))).arguments(), [json!({})]);
    assert!(!run("Sure!").text.contains("Sure"));

    let script = r#" to=self<|message|>Hm.<|eom|><|start|>assistant to=user<|message|>{"n": ""}"#;
    assert_eq!(generate(of(&ATEM), conversation.clone(), script).text, r#"{"n": ""}"#);
    assert_eq!(
        generate(of(&XML), conversation, r#"<think>Hm.</think>{"n": ""}"#).text,
        r#"{"n": ""}"#
    );
}

#[test]
fn only_a_strict_answer_schema_is_refused() {
    let prepare = |strict| {
        let schema = json!({"type": "array", "items": {"type": "integer"}, "not": {"const": [1]}});
        let answer = Some(AnswerSchema { schema, strict });
        let input = Input::Conversation(Conversation { answer, ..hello(&[]) });
        of(&JSON).prepare(Request { input, options: Options::default() }, 999)
    };
    assert!(matches!(prepare(true), Err(Failure::Invalid(why)) if why.contains("not")));
    let events = crate::support::events(of(&JSON), prepare(false).unwrap(), "[2, true]");
    assert!(serde_json::from_str::<Vec<f64>>(&crate::support::Reply::of(events).text).is_ok());
}

#[test]
fn under_auto_the_grammar_applies_from_the_marker() {
    let tools = [tool("edit", json!({"properties": {"a": {"const": 1}}, "required": ["a"]}))];
    for chat in [&FAMILIES[0].chat, of(&JSON), of(&XML)] {
        let reply = generate(chat, hello(&tools), "Let me see.\n<tool_call>nonsense");
        assert_eq!((&*reply.text, reply.arguments()), ("Let me see.", vec![json!({"a": 1})]));

        let mut begun = Conversation { continues: true, ..hello(&tools) };
        let text = "Let me see.<tool_call>".into();
        begun.messages.push(Message::Assistant { reasoning: String::new(), text, calls: vec![] });
        assert_eq!(generate(chat, begun, "nonsense").arguments(), [json!({"a": 1})]);
    }
}

#[test]
fn no_call_is_made_when_the_choice_is_none() {
    let conversation =
        Conversation { tool_choice: ToolChoice::None, ..hello(&[tool("edit", json!({}))]) };
    let reply = generate(of(&XML), conversation, &written(&FAMILIES[2], &json!({})));
    assert_eq!((reply.calls, reply.finish), (vec![], Some(Finish::Answered)));
}

/// Speculation advances over drafts and takes the rejected ones back.
#[test]
fn a_grammar_that_rolls_back_gives_the_same_masks() {
    let mut random = fastrand::Rng::with_seed(4);
    let tools =
        [tool("edit", json!({"properties": {"a": {"type": "string"}, "n": {"type": "integer"}}}))];
    for family in FAMILIES.iter() {
        let conversation = Conversation { tool_choice: ToolChoice::Required, ..hello(&tools) };
        let job = job(&family.chat, conversation, Options::default());
        let [mut straight, mut drafting] =
            [job.clone(), job].map(|job| family.chat.begin(job).0.grammar.unwrap());
        for token in family.chat.tokenizer().encode(&written(family, &json!({"a": "é!", "n": 12})))
        {
            let mut drafts = 0;
            for _ in 0..random.usize(..6) {
                let Some(mask) = drafting.mask().unwrap() else { break };
                let allowed = (0..mask.len() as u32 * 32).filter(|&it| {
                    mask[it as usize / 32] >> (it % 32) & 1 == 1
                        && !family.chat.stop_tokens().contains(&it)
                });
                let Some(draft) = random.choice(allowed.collect::<Vec<_>>()) else { break };
                drafting.advance(draft).unwrap();
                drafts += 1;
            }
            drafting.roll_back(drafts);
            assert_eq!(drafting.mask(), straight.mask(), "{:?}", family.calls);
            straight.advance(token).and(drafting.advance(token)).unwrap();
        }
    }
}

#[test]
fn a_turn_ends_where_prose_follows_its_calls() {
    let tools = [tool("edit", json!({"properties": {"a": {"type": "integer"}}}))];
    for family in FAMILIES.iter() {
        let script = written(family, &json!({"a": 1})) + "\nThe edit has worked.";
        let reply = generate(&family.chat, hello(&tools), &script);
        assert_eq!(reply.arguments(), [json!({"a": 1})]);
        assert_eq!((reply.text.as_str(), reply.finish), ("", Some(Finish::Called)), "{script}");
    }
}
