//! Writes calls and their values in a family's format.

use serde_json::{Map, Value};

use super::{Arguments, CallSyntax, Dialect, GEMMA_QUOTE, Tags};
use crate::Call;
use crate::json_numbers::spelled_number;
use crate::template::json_text;

impl CallSyntax {
    /// The calls as a model of this family writes them.
    pub fn write(&self, calls: &[Call]) -> String {
        let Self { marker, opening, before_name, after_name, after_arguments, closing, .. } = self;
        let written = calls.iter().map(|Call { name, arguments, .. }| {
            let arguments = match &self.arguments {
                Arguments::Literal(dialect) => dialect.write_arguments(arguments),
                Arguments::Tags(tags) => tags.write(arguments),
            };
            format!("{before_name}{name}{after_name}{arguments}{after_arguments}")
        });
        let between = match self.separator {
            Some(separator) => format!("{separator} "),
            None => format!("{closing}\n{marker}{opening}"),
        };
        format!("{marker}{opening}{}{closing}", written.collect::<Vec<_>>().join(&between))
    }
}

impl Dialect {
    /// All that follows the opening bracket.
    fn write_arguments(self, arguments: &Map<String, Value>) -> String {
        if self != Self::Python {
            return self.write(&arguments.clone().into())[1..].to_owned();
        }
        let keywords = arguments.iter().map(|(key, value)| format!("{key}={}", self.write(value)));
        keywords.collect::<Vec<_>>().join(", ") + ")"
    }

    /// A key of Gemma's, which is bare unless it could not be read back so.
    pub fn write_key(self, key: &str) -> String {
        let is_bare =
            !key.is_empty() && key.trim() == key && !key.contains([',', ':', ')', ']', '}']);
        if is_bare && !key.starts_with(['"', '\'']) { key.into() } else { self.write(&key.into()) }
    }

    pub fn write(self, value: &Value) -> String {
        let listed = |parts: Vec<String>| parts.join(if self == Self::Gemma { "," } else { ", " });
        match (self, value) {
            _ if spelled_number(value).is_some() => json_text(value),
            (_, Value::Array(items)) => {
                format!("[{}]", listed(items.iter().map(|item| self.write(item)).collect()))
            }
            (Self::Gemma, Value::Object(object)) => {
                let entry = |(key, value): (&String, _)| {
                    format!("{}:{}", self.write_key(key), self.write(value))
                };
                format!("{{{}}}", listed(object.iter().map(entry).collect()))
            }
            (Self::Gemma, Value::String(text)) => format!("{GEMMA_QUOTE}{text}{GEMMA_QUOTE}"),
            (Self::Python, Value::Null) => "None".into(),
            (Self::Python, Value::Bool(flag)) => if *flag { "True" } else { "False" }.into(),
            _ => json_text(value),
        }
    }
}

impl Tags {
    fn write(&self, arguments: &Map<String, Value>) -> String {
        let Self { open, after_key, close, end, gap, frame, .. } = self;
        let tags = arguments.iter().map(|(key, value)| {
            format!("{gap}{open}{key}{after_key}{frame}{}{frame}{close}", self.write_value(value))
        });
        tags.collect::<String>() + gap + end
    }

    pub fn write_value(&self, value: &Value) -> String {
        match value {
            Value::String(text) if self.cdata && text.contains(['<', '&', '\n']) => {
                format!("<![CDATA[{text}]]>")
            }
            Value::String(text) if spelled_number(value).is_none() => text.clone(),
            _ => self.dialect.write(value),
        }
    }
}
