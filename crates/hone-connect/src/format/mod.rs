//! Editors that change one key of a text and leave the rest as it was written.

mod dotenv;
mod front_matter;
mod json;
pub mod toml;
mod yaml;

use std::path::Path;

use serde_json::Value;

use crate::error::SyntaxError;

#[derive(Clone, Copy)]
pub enum Format {
    Dotenv,
    FrontMatter,
    /// With comments, trailing commas and the rest of JSON5.
    Json,
    Toml,
    Yaml,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        match path.extension().and_then(|it| it.to_str()) {
            None if path.ends_with(".env") => Self::Dotenv,
            Some("yaml" | "yml") if is_sub_agent(path) => Self::FrontMatter,
            Some("md") => Self::FrontMatter,
            Some("toml") => Self::Toml,
            Some("yaml" | "yml") => Self::Yaml,
            _ => Self::Json,
        }
    }

    /// An empty text is null or an empty map.
    pub fn parse(self, text: &str) -> Result<Value, SyntaxError> {
        match self {
            Self::Dotenv => Ok(dotenv::parse(text)),
            Self::FrontMatter => front_matter::parse(text),
            Self::Json => json::parse(text),
            Self::Toml => toml::parse(text),
            Self::Yaml => yaml::parse(text),
        }
    }

    /// Follows `path` as far as the text has maps, and makes the entry there what `wanted` has.
    pub fn edit(self, text: &str, wanted: &Value, path: &[String]) -> Option<String> {
        match self {
            Self::Dotenv => dotenv::edit(text, wanted, path),
            Self::FrontMatter => front_matter::edit(text, wanted, path),
            Self::Json => json::edit(text, wanted, path),
            Self::Toml => toml::edit(text, wanted, path),
            Self::Yaml => yaml::edit(text, wanted, path),
        }
    }
}

/// Cline's have a prompt after their YAML. An agent's whole folder may be called `agents` too.
fn is_sub_agent(path: &Path) -> bool {
    path.parent().is_some_and(|it| it.ends_with("agents"))
        && path.file_stem().is_some_and(|it| it != "config" && it != "models")
}
