//! The other programs whose models hone can use.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExternalProgram {
    HubCache,
    LmStudio,
    LlamaCpp,
    Ollama,
}

impl ExternalProgram {
    pub(crate) fn short_name(self) -> &'static str {
        match self {
            Self::HubCache => "hub",
            Self::LmStudio => "lmstudio",
            Self::LlamaCpp => "llamacpp",
            Self::Ollama => "ollama",
        }
    }
}

impl fmt::Display for ExternalProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::HubCache => "the hub's cache",
            Self::LmStudio => "LM Studio",
            Self::LlamaCpp => "llama.cpp",
            Self::Ollama => "Ollama",
        })
    }
}
