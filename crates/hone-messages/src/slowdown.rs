//! Why a model runs more slowly than its machine could run it.

use serde::{Deserialize, Serialize};

use crate::note;

/// A load, `hone ps`, `hone doctor` and the app all show the same ones.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slowdown {
    /// What is used, and why.
    pub message: String,
    /// What would help.
    pub hint: Option<String>,
}

impl Slowdown {
    pub fn new(message: String, hint: Option<&str>) -> Self {
        Self { message, hint: hint.map(str::to_owned) }
    }

    pub fn print(&self) {
        note!("warning: {}", self.message);
        self.hint.iter().for_each(|hint| note!("hint: {hint}"));
    }
}
