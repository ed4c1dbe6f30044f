//! Editors that change one key of a text and leave the rest as it was written.

mod dotenv;
mod front_matter;
pub mod json;
pub mod toml;
mod yaml;

use std::path::Path;

use serde_json::Value;

use crate::error::SyntaxError;

pub struct Format {
    /// An empty text is null or an empty map.
    pub parse: fn(&str) -> Result<Value, SyntaxError>,
    /// Follows a path as far as the text has maps, and makes the entry there what the value has.
    pub edit: fn(&str, &Value, &[String]) -> Option<String>,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        let front_matter = Self { parse: front_matter::parse, edit: front_matter::edit };
        match path.extension().and_then(|it| it.to_str()) {
            None if path.ends_with(".env") => Self { parse: dotenv::parse, edit: dotenv::edit },
            Some("yaml" | "yml") if is_sub_agent(path) => front_matter,
            Some("md") => front_matter,
            Some("toml") => Self { parse: toml::parse, edit: toml::edit },
            Some("yaml" | "yml") => Self { parse: yaml::parse, edit: yaml::edit },
            _ => Self { parse: json::parse, edit: json::edit },
        }
    }
}

/// Cline's have a prompt after their YAML. An agent's whole folder may be called `agents` too.
fn is_sub_agent(path: &Path) -> bool {
    path.parent().is_some_and(|it| it.ends_with("agents"))
        && path.file_stem().is_some_and(|it| it != "config" && it != "models")
}
