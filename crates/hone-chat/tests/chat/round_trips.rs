//! Seeded properties of every family's syntax.

use fastrand::Rng;
use hone_chat::syntax::{BARE_JSON, HARMONY};
use hone_chat::{Call, Finish};
use serde_json::{Map, Value, json};

use crate::families::{FAMILIES, Family};
use crate::support::{generate, hello, parse_in, tool};

const FRAGMENTS: [&str; 30] = [
    " ",
    "  ",
    "\n",
    "\n\n",
    "\t",
    "\r\n",
    "\"",
    "'",
    "\\",
    "\\n",
    "{",
    "}",
    "[",
    "]",
    ")",
    ",",
    ":",
    "=",
    "<",
    "<|",
    "&",
    "</parameter> x",
    "</think>",
    "<tool_call>",
    "true",
    "42",
    "é",
    "🦀",
    "word",
    "\u{1}",
];

fn text(random: &mut Rng) -> String {
    (0..random.usize(..8)).map(|_| random.choice(FRAGMENTS).unwrap()).collect()
}

/// A value, and a schema that it fits.
fn value(random: &mut Rng, depth: usize) -> (Value, Value) {
    match random.usize(..if depth < 3 { 9 } else { 7 }) {
        0 => (random.i32(..).into(), json!({"type": "integer"})),
        1 => ((f64::from(random.i16(..)) / 8.0).into(), json!({"type": "number", "maximum": 5000})),
        2 => (random.bool().into(), json!({"type": "boolean"})),
        3 => (Value::Null, json!({"type": ["integer", "null"]})),
        4 => ("b c".into(), json!({"enum": ["b", "b c", 7]})),
        5 | 6 => (text(random).into(), json!({"type": "string"})),
        7 => {
            let items = (0..random.usize(..3)).map(|_| value(random, depth + 1));
            let (items, schemas): (Vec<_>, Vec<_>) = items.unzip();
            (
                items.into(),
                json!({"type": "array", "items": if random.bool() { json!({}) } else { json!({"anyOf": schemas}) }}),
            )
        }
        _ => object(random, depth + 1),
    }
}

fn object(random: &mut Rng, depth: usize) -> (Value, Value) {
    let mut keys = ["path", "path_2", "-i", "from", "é"];
    random.shuffle(&mut keys);
    let (mut object, mut properties) = (Map::new(), Map::new());
    for key in &keys[..random.usize(..4)] {
        let (value, schema) = value(random, depth);
        object.insert((*key).into(), value);
        properties.insert((*key).into(), schema);
    }
    properties.sort_keys();
    let required: Vec<&String> = properties.keys().filter(|_| random.bool()).collect();
    (object.into(), json!({"type": "object", "properties": properties, "required": required}))
}

fn check(family: &Family, random: &mut Rng, with_grammar: bool) {
    let count = if [&BARE_JSON, &HARMONY].contains(&family.calls) { 1 } else { random.usize(1..3) };
    let (mut tools, mut calls, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    for name in &["edit", "edit_all"][..count] {
        let (arguments, schema) = object(random, 0);
        tools.push(tool(name, schema));
        calls.push(Call::from_json(String::new(), (*name).into(), &arguments.to_string()));
        expected.push(arguments);
    }
    let thought = family.chat.syntax().reasoning.filter(|_| random.bool());
    let mut script =
        thought.map_or(String::new(), |it| format!("{}\nI see.\n{}", it.open, it.close));
    let said = if !family.lead.is_empty() || random.bool() { "" } else { "On it." };
    script += &format!("{}{said}\n{}", family.lead, family.calls.write(&calls));

    let reply = match with_grammar {
        true => generate(&family.chat, hello(&tools), &script),
        false => parse_in(&family.chat, &tools, &script, || random.usize(1..12)),
    };
    assert_eq!(reply.arguments(), expected, "{script}\n{tools:?}");
    assert!(reply.calls.iter().map(|call| &call.0).eq(tools.iter().map(|tool| &tool.name)));
    assert_eq!(
        (&*reply.reasoning, &*reply.text),
        (thought.map_or("", |_| "I see."), said),
        "{script}"
    );
    assert_eq!(reply.finish, with_grammar.then_some(Finish::Called));
}

#[test]
fn random_calls_come_back_from_any_split() {
    let mut random = Rng::with_seed(1);
    for family in FAMILIES.iter() {
        (0..500).for_each(|_| check(family, &mut random, false));
    }
}

#[test]
fn grammars_allow_every_valid_call() {
    let mut random = Rng::with_seed(2);
    for family in FAMILIES.iter() {
        (0..20).for_each(|_| check(family, &mut random, true));
    }
}

#[test]
fn damaged_output_reads_alike_for_every_split_and_whole_calls_are_json() {
    let mut random = Rng::with_seed(3);
    for family in FAMILIES.iter() {
        for _ in 0..500 {
            let (arguments, schema) = object(&mut random, 0);
            let call = Call::from_json(String::new(), "edit".into(), &arguments.to_string());
            let mut output = family.calls.write(&[call.clone(), call]);
            for _ in 0..random.usize(1..4) {
                let start = output.floor_char_boundary(random.usize(..=output.len()));
                let end = output.floor_char_boundary(start + random.usize(..6));
                output.replace_range(start..end, &text(&mut random));
            }
            let tools = [tool("edit", schema)];
            let whole = parse_in(&family.chat, &tools, &output, || usize::MAX);
            assert_eq!(
                parse_in(&family.chat, &tools, &output, || random.usize(1..5)),
                whole,
                "{output}"
            );
            for (_, json) in &whole.calls[..whole.whole_calls] {
                assert!(serde_json::from_str::<Map<_, _>>(json).is_ok(), "{output} gave {json}");
            }
        }
    }
}
