//! The settings that stand in for a request's own system text and output limit.

use std::num::NonZero;

use hone_chat::RequestDefaults;
use serde::{Deserialize, Serialize};

use crate::token_count::deserialize_tokens;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RequestSettings {
    /// An empty one turns off the model's own.
    system: Option<String>,
    #[serde(deserialize_with = "deserialize_tokens")]
    max_tokens: Option<NonZero<usize>>,
}

impl RequestSettings {
    /// `own` comes with the model.
    pub fn over(self, own: RequestDefaults) -> RequestDefaults {
        RequestDefaults {
            system: self.system.or(own.system).filter(|text| !text.is_empty()),
            max_tokens: self.max_tokens.map(usize::from).or(own.max_tokens),
            ..own
        }
    }
}
