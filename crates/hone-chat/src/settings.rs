//! The user's settings for one model.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Effort, RequestDefaults, Sampling};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(flatten)]
    pub sampling: Sampling,
    pub reasoning_effort: Option<Effort>,
    /// A Jinja file to use in place of the model's own chat template.
    pub template: Option<PathBuf>,
    /// It comes with a model, and is no setting of the user's.
    #[serde(skip)]
    pub defaults: RequestDefaults,
}
