//! Reading a request's tool definitions, which all protocols write alike.

use hone_chat::Tool;
use serde_json::{Value, json};

use crate::error::Result;
use crate::json::Field;

const MAX_NAME_BYTES: usize = 256;

/// `schema` is the field that holds the parameters.
pub(crate) fn read_tool(tool: &Field, schema: &str) -> Result<Tool> {
    let name = read_name(&tool.get("name"))?;
    let parameters = match tool.get(schema).object()?.json()? {
        Value::Null => json!({"type": "object", "properties": {}}),
        schema => schema,
    };
    // Templates have no place for these but the description.
    let mut description = tool.get("description").string()?;
    for (key, title) in
        [("input_examples", "Examples of input"), ("output_schema", "Schema of its output")]
    {
        let value: Value = tool.get(key).json()?;
        if !value.is_null() {
            description = paragraphs([description, format!("{title}: {value}")]);
        }
    }
    Ok(Tool { name, description, parameters, ..Tool::default() })
}

pub(crate) fn read_name(field: &Field) -> Result<String> {
    let name: String = field.required()?;
    let is_plain = |c: char| c.is_alphanumeric() || "_-.:/@".contains(c);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) {
        let rule = format!("must be 1 to {MAX_NAME_BYTES} letters, digits and signs of _-.:/@");
        return Err(field.invalid(&rule));
    }
    Ok(name)
}

/// Whether the model itself may call it, and not just code that the provider runs.
pub(crate) fn is_direct(tool: &Field) -> Result<bool> {
    let callers = tool.get("allowed_callers");
    Ok(!callers.is_given() || callers.items()?.any(|caller| caller.is("direct")))
}

/// Joins those of the texts that are not empty.
pub(crate) fn paragraphs(texts: impl IntoIterator<Item = String>) -> String {
    let texts = texts.into_iter().filter(|text| !text.is_empty());
    texts.reduce(|all, text| all + "\n\n" + &text).unwrap_or_default()
}
