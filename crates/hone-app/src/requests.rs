//! What the scripts may ask of the server, as the body of `POST /hone/app`.

use std::collections::BTreeMap;

use maud::Render;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AppRequest {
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
    Discover(DiscoverFields),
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
    Preview(AgentChoice),
    Connect(AgentChoice),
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

/// An address may hold anything, so a field that makes no sense counts as absent.
#[derive(Deserialize)]
pub struct DiscoverFields {
    pub prefer: Option<String>,
    pub context: Option<String>,
    pub model: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AgentChoice {
    pub agent: String,
    pub model: String,
    /// A check box, which a form leaves out unless it is ticked.
    pub local_only: Option<String>,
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
