//! Seeded schemas of objects: small and recursive ones, wide ones and deep ones.

use fastrand::Rng;
use serde_json::{Map, Value, json};

const KEYS: [&str; 6] = ["a", "size", "x1", "b c", "og:title", "é"];

pub fn reference(index: usize) -> Value {
    json!({"$ref": format!("#/$defs/t{index}")})
}

/// An object whose one property is the first of `count` types.
pub fn with_types(count: usize, mut define: impl FnMut(usize) -> Value) -> Value {
    let types: Value = (0..count).map(|index| (format!("t{index}"), define(index))).collect();
    let properties = json!({"a": reference(0)});
    json!({"type": "object", "properties": properties, "required": ["a"], "$defs": types})
}

/// Each tenth round is wide, a long chain of references, or deeply nested.
pub fn schema(random: &mut Rng, round: usize) -> Value {
    match round % 10 {
        0 => {
            let mut properties = Map::new();
            for index in 0..random.usize(50..150) {
                properties.insert(format!("p{index}"), scalar(random));
            }
            let required = Vec::from_iter(properties.keys().filter(|_| random.usize(..40) == 0));
            json!({"type": "object", "properties": properties, "required": required})
        }
        1 => {
            let count = random.usize(200..400);
            with_types(count, |index| match random.usize(..20) {
                _ if index + 1 == count => scalar(random),
                0 => json!({"type": "array", "items": reference(index + 1), "maxItems": 1}),
                1 => json!({"allOf": [reference(index + 1)]}),
                _ => reference(index + 1),
            })
        }
        2 => with_types(1, |_| {
            (0..random.usize(15..40)).fold(scalar(random), |inner, _| match random.bool() {
                true => json!({"type": "array", "items": inner, "minItems": 1, "maxItems": 1}),
                false => json!({"properties": {"a": inner}, "required": ["a"], "maxProperties": 1}),
            })
        }),
        _ => with_types(3, |_| nested(random, 0)),
    }
}

fn scalar(random: &mut Rng) -> Value {
    let low = random.i64(-30..30);
    let high = low + random.i64(..).rem_euclid(200);
    match random.usize(..12) {
        0 => json!({"type": "integer", "minimum": low, "exclusiveMaximum": high + 1}),
        1 => json!({"type": "number", "exclusiveMinimum": low as f64 / 8.0, "maximum": 40.25}),
        2 => json!({"type": "integer", "multipleOf": 7, "minimum": low, "maximum": high + 7}),
        3 => json!({"type": "string", "minLength": 1, "maxLength": random.usize(1..6)}),
        4 => json!({"type": "string", "pattern": random.choice(["^x", "[0-9]", "^[a-c]+$"])}),
        5 => json!({"enum": ["a", "7", 1234567890123456789u64, null, [1]]}),
        6 => json!({"type": "string", "enum": ["ab", "abcd", 5], "maxLength": 3}),
        7 => json!({"type": ["integer", "string"], "minimum": 10, "maxLength": 2}),
        8 => json!({"type": ["boolean", "null"]}),
        9 => json!({"type": "number"}),
        10 => json!({"type": "string"}),
        _ => json!({}),
    }
}

fn inner(random: &mut Rng, depth: usize) -> Value {
    match random.usize(..20) {
        0 => false.into(),
        1..6 => reference(random.usize(..3)),
        6..12 if depth < 2 => nested(random, depth + 1),
        _ => scalar(random),
    }
}

fn nested(random: &mut Rng, depth: usize) -> Value {
    match random.usize(..9) {
        0 => json!({"anyOf": [array(random, depth), scalar(random), object(random, depth)]}),
        1 => json!({"allOf": [object(random, depth), object(random, depth)]}),
        2 => {
            let mut branch = |kind: u8| {
                let properties = json!({"kind": {"const": kind}, "a": inner(random, depth)});
                json!({"properties": properties, "required": ["kind"]})
            };
            json!({"type": "object", "oneOf": [branch(0), branch(1)]})
        }
        3 | 4 => array(random, depth),
        _ => object(random, depth),
    }
}

fn array(random: &mut Rng, depth: usize) -> Value {
    let prefix = Vec::from_iter((0..random.usize(..3)).map(|_| inner(random, depth)));
    let (min, more) = (random.usize(..3), random.usize(..3));
    let items = inner(random, depth);
    json!({"type": "array", "prefixItems": prefix, "items": items, "minItems": min, "maxItems": min + more})
}

fn object(random: &mut Rng, depth: usize) -> Value {
    let mut schema = json!({"type": "object", "properties": {}});
    for key in random.choose_multiple(KEYS, 3) {
        schema["properties"][key] = inner(random, depth);
    }
    schema["required"] = KEYS.into_iter().filter(|_| random.usize(..6) == 0).collect();
    for pattern in ["^size$", "^x", "[0-9]"] {
        if random.usize(..6) == 0 {
            schema["patternProperties"][pattern] = inner(random, depth);
        }
    }
    let others = if random.bool() { false.into() } else { inner(random, depth) };
    let counts = [("minProperties", 1.into()), ("maxProperties", random.usize(1..4).into())];
    for (keyword, value) in counts.into_iter().chain([("additionalProperties", others)]) {
        if random.usize(..3) == 0 {
            schema[keyword] = value;
        }
    }
    schema
}
