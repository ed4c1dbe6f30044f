//! Tool definitions. Ollama enforces no schema, so its clients write some that are not valid.

use hone_chat::Tool;
use serde_json::Value;

use crate::error::Result;
use crate::json::Field;
use crate::tool_definitions::read_tool;

pub(super) fn tool(entry: &Field) -> Result<Tool> {
    if !matches!(&*entry.kind()?, "" | "function") {
        return Err(entry.get("type").unsupported_value());
    }
    let mut tool = read_tool(&entry.get("function"), "parameters")?;
    // Go's client writes an empty value for what was not set.
    if tool.parameters["type"] == "" {
        tool.parameters["type"] = "object".into();
    }
    let Value::Object(schema) = &mut tool.parameters else { return Ok(tool) };
    schema.retain(|_, value| !value.is_null());
    // Python's writes a union as one name, such as "string, integer".
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for kind in properties.into_iter().flatten().filter_map(|(_, it)| it.get_mut("type")) {
        if let Some(names) = kind.as_str().filter(|names| names.contains(", ")) {
            *kind = names.split(", ").collect();
        }
    }
    Ok(tool)
}
