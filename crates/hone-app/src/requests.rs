//! What the scripts may ask of the server, as the body of `POST /hone/app`.

use std::collections::BTreeMap;

use maud::Render;
use serde::{Deserialize, Serialize};

use super::pages::{connections, discover};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Show(Page),
    Act(Action),
    Markdown(String),
    /// An error of the API, to be put in the app's words.
    Message(String),
}

/// The fields come from the address, as in `#chat?model=ID`.
#[derive(Deserialize)]
#[serde(tag = "page", rename_all = "snake_case")]
pub enum Page {
    Discover(discover::Fields),
    Models,
    /// What is chosen on each agent's card, and under `model` the model to offer on all others.
    Connections(BTreeMap<String, String>),
    Activity,
    Chat {
        model: Option<String>,
    },
    Settings {
        model: Option<String>,
    },
}

/// A button carries one in `data-action`. The fields of its form are laid over it.
#[derive(Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    Measure,
    /// Downloads or resumes a model if need be, and loads it.
    Get {
        name: String,
    },
    /// The same for a name that was typed, and so may be wrong.
    Add {
        name: String,
    },
    Pause {
        name: String,
    },
    Dismiss {
        name: String,
    },
    Unload {
        id: String,
    },
    AskToRemove {
        id: String,
    },
    Remove {
        id: String,
    },
    Preview(connections::Choice),
    Connect(connections::Choice),
    Disconnect {
        agent: String,
    },
    /// Only the fields that the user changed, so that an old page undoes no newer change.
    Save {
        model: Option<String>,
        #[serde(flatten)]
        fields: BTreeMap<String, String>,
    },
}

impl Render for Action {
    fn render_to(&self, html: &mut String) {
        serde_json::to_string(self).unwrap_or_default().render_to(html);
    }
}

/// The address of a page with one field.
pub fn link(page: &str, field: &str, value: &str) -> String {
    let value = percent_encoding::utf8_percent_encode(value, percent_encoding::NON_ALPHANUMERIC);
    format!("#{page}?{field}={value}")
}
