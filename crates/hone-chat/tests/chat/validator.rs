//! A plain validator of JSON schemas, which shares nothing with the grammars that it judges.

use serde_json::{Map, Value};

/// The patterns that it knows. It passes any other, and any `format`.
fn finds(pattern: &str, text: &str) -> Option<bool> {
    Some(match pattern {
        "^size$" => text == "size",
        "^x" => text.starts_with('x'),
        "[0-9]" => text.contains(|c: char| c.is_ascii_digit()),
        "^[a-c]+$" => !text.is_empty() && text.chars().all(|c| matches!(c, 'a'..='c')),
        _ => return None,
    })
}

pub fn is_valid(schema: &Value, value: &Value) -> bool {
    Validator { root: schema, open: Vec::new() }.fits(schema, value)
}

struct Validator<'a> {
    root: &'a Value,
    /// Each schema with the value that it is being held to, so that a loop of references ends.
    open: Vec<[*const Value; 2]>,
}

impl Validator<'_> {
    fn fits(&mut self, schema: &Value, value: &Value) -> bool {
        let pair = [schema, value].map(std::ptr::from_ref);
        if self.open.contains(&pair) {
            return true;
        }
        self.open.push(pair);
        let mut keywords = schema.as_object().into_iter().flatten();
        let fits = *schema != false
            && keywords.all(|(name, it)| self.holds(name, it, schema, value) != Some(false))
            && value.as_object().is_none_or(|entries| self.fit_entries(schema, entries));
        self.open.pop();
        fits
    }

    /// `None` if the keyword does not apply.
    fn holds(&mut self, name: &str, it: &Value, schema: &Value, value: &Value) -> Option<bool> {
        let order = || match (value.as_i64(), it.as_i64()) {
            (Some(value), Some(bound)) => Some(value.cmp(&bound)),
            _ => value.as_f64()?.partial_cmp(&it.as_f64()?),
        };
        let size = match (&name[name.ceil_char_boundary(3)..], value) {
            ("Length", Value::String(text)) => Some(text.chars().count() as u64),
            ("Items", Value::Array(items)) => Some(items.len() as u64),
            ("Properties", Value::Object(entries)) => Some(entries.len() as u64),
            _ => None,
        };
        Some(match name {
            "$ref" => self.fits(self.root.pointer(it.as_str()?.strip_prefix('#')?)?, value),
            "allOf" => it.as_array()?.iter().all(|part| self.fits(part, value)),
            "anyOf" => it.as_array()?.iter().any(|branch| self.fits(branch, value)),
            "oneOf" => it.as_array()?.iter().filter(|it| self.fits(it, value)).count() == 1,
            "const" => it == value,
            "enum" => it.as_array()?.contains(value),
            "type" if it.is_array() => it.as_array()?.iter().any(|name| has_type(value, name)),
            "type" => has_type(value, it),
            "minimum" => order()?.is_ge(),
            "maximum" => order()?.is_le(),
            "exclusiveMinimum" => order()?.is_gt(),
            "exclusiveMaximum" => order()?.is_lt(),
            "multipleOf" => value.as_i64()?.checked_rem(it.as_i64()?)? == 0,
            "minLength" | "minItems" | "minProperties" => size? >= it.as_u64()?,
            "maxLength" | "maxItems" | "maxProperties" => size? <= it.as_u64()?,
            "pattern" => finds(it.as_str()?, value.as_str()?)?,
            "required" => {
                let entries = value.as_object()?;
                it.as_array()?.iter().filter_map(Value::as_str).all(|key| entries.contains_key(key))
            }
            "prefixItems" if !schema["items"].is_array() => {
                it.as_array()?.iter().zip(value.as_array()?).all(|(it, item)| self.fits(it, item))
            }
            "items" => {
                let prefix = schema["prefixItems"].as_array().map_or(0, Vec::len);
                value.as_array()?.iter().skip(prefix).all(|item| self.fits(it, item))
            }
            _ => return None,
        })
    }

    fn fit_entries(&mut self, schema: &Value, entries: &Map<String, Value>) -> bool {
        entries.iter().all(|(key, value)| {
            let mut schemas = Vec::from_iter(schema["properties"].get(key));
            for (pattern, schema) in schema["patternProperties"].as_object().into_iter().flatten() {
                match finds(pattern, key) {
                    Some(true) => schemas.push(schema),
                    Some(false) => {}
                    None => schemas.push(&Value::Null),
                }
            }
            if schemas.is_empty() {
                schemas.push(&schema["additionalProperties"]);
            }
            schemas.into_iter().all(|schema| self.fits(schema, value))
        })
    }
}

fn has_type(value: &Value, name: &Value) -> bool {
    match name.as_str().unwrap_or_default() {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => true,
    }
}
