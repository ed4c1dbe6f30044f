//! Schemas are enforced exactly, at any depth, and none can harm the process.

use fastrand::Rng;
use hone_chat::syntax::{JSON, XML};
use hone_chat::{
    AnswerSchema, Conversation, Effort, Failure, Finish, Input, Job, Options, Request, Template,
    Tool, ToolChoice, scripted,
};
use serde_json::{Value, json};

use crate::families::{FAMILIES, Family, of};
use crate::grammars::{check, written};
use crate::random_schemas::{self, reference, with_types};
use crate::support::{Reply, events, generate, hello, parse, tool};
use crate::validator::is_valid;

fn prepare(conversation: Conversation) -> Result<Job, Failure> {
    let request = Request { input: Input::Conversation(conversation), options: Options::default() };
    of(&JSON).prepare(request, usize::MAX)
}

fn strict(schema: &Value) -> Result<Job, Failure> {
    let answer = Some(AnswerSchema { schema: schema.clone(), strict: true });
    prepare(Conversation { answer, ..hello(&[]) })
}

fn refusal(schema: &Value) -> String {
    match strict(schema) {
        Err(Failure::Invalid(problem)) => problem,
        other => panic!("{:?}", other.map(drop)),
    }
}

/// Whether a model can give `text` as its answer.
fn passes(job: &Job, text: &str) -> bool {
    let mut job = job.clone();
    job.options.max_tokens = Some(text.len() + 1);
    let reply = Reply::of(events(of(&JSON), job, text));
    reply.text == text && reply.finish == Some(Finish::Answered)
}

fn check_answer(schema: Value, allowed: &[&str], forbidden: &[&str]) {
    let job = strict(&schema).unwrap();
    for text in allowed.iter().chain(forbidden) {
        assert_eq!(passes(&job, text), allowed.contains(text), "{text} under {schema}");
    }
}

/// A call whose argument `a` is `number`, which may be too long for a `Value`.
fn call_with(family: &Family, number: &str) -> String {
    written(family, &json!({"a": 777})).replace("777", number)
}

#[test]
fn a_tools_number_comes_through_with_every_digit() {
    let long = "1234567890".repeat(8);
    let cases = [
        (json!({"type": "integer"}), "1234567890123456789"),
        (json!({"type": ["integer", "string"]}), &long),
        (json!({"type": "integer", "minimum": 0, "maximum": u64::MAX}), "18446744073709551615"),
        (json!({"type": "integer", "minimum": i64::MIN}), "-9223372036854775808"),
        (json!({"type": "number"}), "0.0012345678901234567e-300"),
        (json!({"type": "number", "minimum": 1e-8, "maximum": 1}), "1e-05"),
    ];
    for family in FAMILIES.iter() {
        for (schema, number) in &cases {
            let tools = [tool("edit", json!({"properties": {"a": schema}}))];
            let (script, expected) = (call_with(family, number), format!(r#"{{"a":{number}}}"#));
            assert_eq!(generate(&family.chat, hello(&tools), &script).calls[0].1, expected);
            assert_eq!(parse(&family.chat, &tools, &script).calls[0].1, expected);
        }
    }
    let tools = [tool("edit", json!({}))];
    let listed = call_with(&FAMILIES[2], &format!("[{long}]"));
    assert_eq!(parse(of(&XML), &tools, &listed).calls[0].1, format!(r#"{{"a":[{long}]}}"#));
}

#[test]
fn an_answers_constants_and_bounds_are_not_rounded() {
    let (exact, rounded) = ("1234567890123456789", "1234567890123456768");
    check_answer(json!({"const": 1234567890123456789u64}), &[exact], &[rounded]);
    let above = json!({"type": "integer", "exclusiveMinimum": 1234567890123456788u64});
    check_answer(above, &[exact], &[rounded, "1234567890123456788"]);
    let time = json!({"type": "string", "format": "time"});
    let endless = format!(r#""10:00:00.{}Z""#, "0".repeat(30));
    check_answer(time, &[r#""10:00:00.123456789012+01:00""#], &[r#""10""#, &endless]);
}

#[test]
fn a_number_passes_exactly_if_it_is_between_its_bounds() {
    let mut random = Rng::with_seed(6);
    let mut number = || {
        let digits = random.choice([0, 1, 9, 10, 15, 99, 101, 250, 999]).unwrap();
        let sign = if digits > 0 && random.usize(..3) == 0 { "-" } else { "" };
        format!("{sign}{digits}e{}", random.i32(-4..3)).parse::<f64>().unwrap()
    };
    for round in 0..12 {
        let mut bounds = [number(), number()];
        bounds.sort_by(f64::total_cmp);
        let min = ["minimum", "exclusiveMinimum"][round % 2];
        let max = ["maximum", "exclusiveMaximum", "title"][round % 3];
        let schema = json!({"type": "number", min: bounds[0], max: bounds[1]});
        let Ok(job) = strict(&schema) else {
            assert_eq!(bounds[0], bounds[1]);
            continue;
        };
        for value in bounds.into_iter().chain([(); 6].map(|()| number())) {
            let fits = |value: f64| is_valid(&schema, &value.into());
            assert_eq!(passes(&job, &value.to_string()), fits(value), "{value} under {schema}");
            let short = format!("{value:e}");
            let mantissa = short.split('e').next().unwrap().parse().unwrap();
            let expected = value != 0.0 && fits(value) && fits(mantissa);
            assert_eq!(passes(&job, &short), expected, "{short} under {schema}");
        }
    }
}

#[test]
fn a_pattern_that_matches_only_a_required_key_leaves_no_room_for_a_comma() {
    let schema = json!({
        "type": "object",
        "required": ["size"],
        "patternProperties": {"^size$": {"type": "integer"}},
        "additionalProperties": false,
    });
    let reply = Reply::of(events(of(&JSON), strict(&schema).unwrap(), r#"{"size": 1, "more": 2}"#));
    assert_eq!((&*reply.text, reply.finish), (r#"{"size": 1}"#, Some(Finish::Answered)));
    check(schema.clone(), &[json!({"size": 1})], &[json!({"size": "1"})]);
    for family in FAMILIES.iter() {
        let script = written(family, &json!({"size": 1, "more": 2}));
        let reply = generate(&family.chat, hello(&[tool("edit", schema.clone())]), &script);
        assert_eq!(reply.arguments(), [json!({"size": 1})]);
    }
}

#[test]
fn a_grammar_has_no_dead_end() {
    let endless = json!({"properties": {"a": {"$ref": "#/properties/loop"}}, "required": ["a"]});
    let properties = json!({
        "loop": endless,
        "gap": {"type": "integer", "exclusiveMinimum": 1, "maximum": 1.5},
        "list": {"items": false},
    });
    let job = strict(&json!({"properties": properties, "additionalProperties": false})).unwrap();
    for script in [r#"{"loop": {"#, r#"{"gap": 1"#, r#"{"list": [1"#] {
        assert_eq!(
            Reply::of(events(of(&JSON), job.clone(), script)).text.replace(' ', ""),
            r#"{"list":[]}"#
        );
    }
    let schema = json!({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]});
    assert!(refusal(&schema).contains("no value fits"));
}

#[test]
fn an_answer_keeps_its_order_its_counts_and_its_tuples() {
    let properties = json!({"a": {}, "b": {}, "c": {}});
    check_answer(
        json!({"properties": properties, "required": ["b"]}),
        &[r#"{"a": 1, "b": 2}"#, r#"{"b": 2, "it's": "\ud83e\udd80"}"#],
        &[r#"{"b": 2, "a": 1}"#, r#"{"a": 1}"#, r#"{"b": 2, "\u0062": 1}"#, r#"{"b": "\ud83e"}"#],
    );
    check_answer(
        json!({"properties": properties, "minProperties": 2, "maxProperties": 2, "additionalProperties": false}),
        &[r#"{"a": 1, "c": 2}"#, r#"{"b": 1, "c": 2}"#],
        &[r#"{"c": 1}"#, r#"{"a": 1, "b": 2, "c": 3}"#],
    );
    check_answer(
        json!({"items": [{"type": "integer"}, {"type": "string"}], "additionalItems": false}),
        &["[]", r#"[1, "a"]"#],
        &[r#"["a"]"#, r#"[1, "a", 2]"#],
    );
    assert!(refusal(&json!({"oneOf": [{"type": "integer"}, {"minimum": 3}]})).contains("oneOf"));
}

#[test]
fn a_branch_that_is_no_object_opens_no_way_round_the_others() {
    let object = json!({"properties": {"a": {"const": 1}}, "required": ["a"]});
    let tools = [tool("edit", json!({"anyOf": [object, {"type": "null"}]}))];
    let reply = generate(of(&XML), hello(&tools), &written(&FAMILIES[2], &json!({"b": 2})));
    assert_eq!(reply.arguments(), [json!({"a": 1})]);
}

#[test]
fn a_string_beside_other_types_leaves_them_their_values() {
    let schema = json!({"anyOf": [
        {"type": "string", "minLength": 20},
        {"type": "integer"},
        {"type": "array", "items": {"type": "boolean"}},
    ]});
    check(schema, &[json!(12), json!([true]), json!("a".repeat(20))], &[json!("a"), json!([1])]);
    let lists =
        json!({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]});
    check(lists, &[json!("[1]"), json!(["a"])], &[json!([1])]);
}

#[test]
fn a_chain_of_250_references_is_enforced() {
    let link = |index| if index == 249 { json!({"type": "integer"}) } else { reference(index + 1) };
    check_answer(with_types(250, link), &[r#"{"a": 1}"#], &[r#"{"a": true}"#]);
}

#[test]
fn three_hundred_types_that_name_each_other_are_enforced_at_any_depth() {
    let schema = with_types(300, |index| {
        let properties =
            json!({"n": reference((index + 1) % 300), "m": reference(index * 7 % 300)});
        json!({"type": "object", "properties": properties, "additionalProperties": false})
    });
    let nested = |end: Value| json!({"a": (0..30).fold(end, |inner, _| json!({"n": inner}))});
    let (valid, invalid) = (nested(json!({})), nested(json!(1)));
    check_answer(schema.clone(), &[&valid.to_string()], &[&invalid.to_string()]);
    for arguments in [&valid, &invalid] {
        let script = written(&FAMILIES[2], arguments);
        let reply = generate(of(&XML), hello(&[tool("edit", schema.clone())]), &script);
        let text = arguments.to_string();
        assert_eq!(reply.calls[0].1 == text, *arguments == valid);
    }
}

/// These overflow the compiler's stack if it is too small for the limits.
#[test]
fn the_largest_schemas_are_enforced_and_larger_ones_refused() {
    let chain = |count| {
        with_types(count, |index| json!({"items": reference((index + 1) % count), "maxItems": 9}))
    };
    assert!(strict(&chain(4_990)).is_ok());
    assert!(refusal(&chain(5_000)).contains("size"));
    let wide = |count, next: Value| {
        let properties = (0..count).map(|index| (format!("p{index}"), json!({})));
        let properties: Value = properties.chain([("z".into(), next)]).collect();
        json!({"properties": properties, "additionalProperties": false})
    };
    let widest = with_types(7, |index| wide(1999, reference((index + 1) % 7)));
    assert!(strict(&widest).is_ok());
    check_answer(wide(1999, json!({})), &[r#"{"z":1}"#], &[]);
    assert!(refusal(&wide(2000, json!({}))).contains("size"));
}

#[test]
fn schemas_whose_parts_multiply_are_refused() {
    let choice = |index: usize| json!({"anyOf": [{"minimum": index}, {"maximum": index}]});
    assert!(refusal(&json!({"allOf": Vec::from_iter((0..40).map(choice))})).contains("size"));
}

#[test]
fn no_grammar_of_a_tool_overflows_a_stack() {
    let rules = |count: usize| {
        let (open, close) = ("(".repeat(25), ")".repeat(25));
        let rule = |at| format!("r{at}:{open}r{}{close}\n", at + 1);
        format!("start: r0\n{}r{count}: \"a\"", (0..count).map(rule).collect::<String>())
    };
    let negating = |count: usize| {
        let (open, close) = ("(A|B".repeat(25), ")".repeat(25));
        let terminal = |at| format!("T{at}:{open} T{}{close}\n", at + 1);
        let terminals: String = (0..count).map(terminal).collect();
        format!("start: S\nS: /.{{0,99}}/ & ~T0\nA: /[cd]/\nB: /[ef]/\n{terminals}T{count}: A")
    };
    assert!(rules(545).len() < 32 << 10 && negating(30).len() < 4 << 10);
    let grammars = [
        rules(545),
        rules(20_000),
        negating(30),
        negating(230),
        format!("start: {}", "a{".repeat(16_000)),
        format!("start: \"a\" %if {}", "not(".repeat(8_000)),
        format!("start: /{}a{}/", "(".repeat(16_000), ")".repeat(16_000)),
    ];
    for grammar in grammars {
        let schema = json!({"properties": {"a": {"type": "string"}}, "required": ["a"]});
        let tools = [Tool { input_grammar: Some(grammar), ..tool("edit", schema) }];
        let reply = generate(of(&XML), hello(&tools), &written(&FAMILIES[2], &json!({"a": "a"})));
        assert_eq!(reply.calls[0].0, "edit");
    }
}

#[test]
fn a_pattern_of_any_depth_is_enforced_or_relaxed() {
    for (depth, is_enforced) in [(25, true), (5000, false)] {
        let pattern = format!("^{}{}$", "(a|b".repeat(depth), ")".repeat(depth));
        let string = json!({"type": "string", "pattern": pattern});
        let schema = json!({"patternProperties": {pattern: string}, "additionalProperties": false});
        assert_eq!(strict(&schema).is_ok(), is_enforced);
        let arguments = json!({"ba": "bba"});
        let script = written(&FAMILIES[2], &arguments);
        assert_eq!(
            generate(of(&XML), hello(&[tool("edit", schema)]), &script).arguments(),
            [arguments]
        );
    }
}

#[test]
fn an_answer_whose_grammar_does_not_compile_is_refused_or_still_json() {
    let schema = json!({"type": "array", "minItems": 1u64 << 40});
    assert!(refusal(&schema).contains("Simplify"));
    let answer = Some(AnswerSchema { schema, strict: false });
    let job = prepare(Conversation { answer, ..hello(&[]) }).unwrap();
    assert!(passes(&job, "[1]") && !passes(&job, "[1,]"));
}

#[test]
fn a_template_that_recurses_for_ever_is_an_error() {
    let template = Template::new("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}").unwrap();
    assert!(template.render(&json!({})).unwrap_err().contains("recursion"));
}

#[test]
fn a_call_at_random_fits_its_schema_in_every_syntax() {
    let (mut random, mut finished) = (Rng::with_seed(7), 0);
    let rounds = 27;
    for (round, family) in (0..rounds).zip(FAMILIES.iter().cycle()) {
        let schema = random_schemas::schema(&mut random, round);
        if strict(&schema).is_err() {
            continue;
        }
        let tools = [tool("edit", schema.clone())];
        let tool_choice = ToolChoice::Named("edit".into());
        let conversation =
            Conversation { tool_choice, effort: Some(Effort::None), ..hello(&tools) };
        let reply = generate(&family.chat, conversation, scripted::AT_RANDOM);
        if reply.finish == Some(Finish::Called) {
            match serde_json::from_str(&reply.calls[0].1) {
                Ok(value) => {
                    assert!(is_valid(&schema, &value), "{:?} {value} under {schema}", family.calls)
                }
                Err(error) => assert!(error.to_string().contains("out of range"), "{reply:?}"),
            }
            finished += 1;
        }
    }
    assert!(finished > rounds / 2, "{finished}");
}
