//! JSON, JSONC and JSON5.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use crate::error::SyntaxError;

fn tree(text: &str) -> Result<CstRootNode, SyntaxError> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    CstRootNode::parse(text, &options).map_err(|error| SyntaxError {
        line: error.line_display(),
        message: error.kind().to_string(),
    })
}

pub fn parse(text: &str) -> Result<Value, SyntaxError> {
    Ok(tree(text)?.to_serde_value().unwrap_or_default())
}

pub fn edit(text: &str, wanted: &Value, path: &[String]) -> Option<String> {
    let root = tree(text).ok()?;
    put(root.object_value_or_create()?, wanted, path)?;
    Some(root.to_string())
}

fn put(object: CstObject, wanted: &Value, path: &[String]) -> Option<()> {
    let (key, rest) = path.split_first()?;
    if let Some(inner) = object.object_value(key).filter(|_| !rest.is_empty()) {
        return put(inner, wanted.get(key)?, rest);
    }
    match (object.get(key), wanted.get(key)) {
        (Some(property), Some(value)) => property.set_value(input(value)),
        (None, Some(value)) => _ = object.append(key, input(value)),
        (property, None) => property?.remove(),
    }
    Some(())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(map) => {
            CstInputValue::Object(map.iter().map(|(key, it)| (key.clone(), input(it))).collect())
        }
    }
}
