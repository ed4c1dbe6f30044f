//! Which keywords apply to which types, and which are never enforced.

use serde_json::{Map, Value};

use super::JsonTypes;

/// A schema's own keywords, with its references and alternatives aside.
pub(super) type Keywords<'a> = &'a Map<String, Value>;

/// Without a `type`, only the types that a schema speaks of are written.
const KEYWORDS: [(JsonTypes, &[&str]); 4] = [
    (
        JsonTypes::NUMBER,
        &["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"],
    ),
    (JsonTypes::STRING, &["pattern", "format", "minLength", "maxLength"]),
    (JsonTypes::ARRAY, &["items", "prefixItems", "minItems", "maxItems"]),
    (
        JsonTypes::OBJECT,
        &[
            "properties",
            "patternProperties",
            "additionalProperties",
            "required",
            "minProperties",
            "maxProperties",
        ],
    ),
];
pub(super) const RELAXED_KEYWORDS: [&str; 12] = [
    "not",
    "if",
    "contains",
    "uniqueItems",
    "propertyNames",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
];

pub(super) fn constrains(part: Keywords) -> bool {
    part.keys().map(String::as_str).any(|key| {
        matches!(key, "type" | "const" | "enum")
            || RELAXED_KEYWORDS.contains(&key)
            || KEYWORDS.iter().any(|(_, keywords)| keywords.contains(&key))
    })
}

pub(super) fn implied_types(parts: &[Keywords]) -> JsonTypes {
    let has = |keyword: &&str| parts.iter().any(|part| part.contains_key(*keyword));
    KEYWORDS.iter().filter(|(_, keywords)| keywords.iter().any(has)).map(|it| it.0).collect()
}

pub(super) fn rules_nothing_out(keyword: &str, value: &Value) -> bool {
    match keyword {
        "uniqueItems" => *value == false,
        "propertyNames" => *value == serde_json::json!({"type": "string"}),
        _ => false,
    }
}
