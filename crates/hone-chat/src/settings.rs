//! The user's settings for one model.

use std::path::PathBuf;

use hone_image::ImageLayout;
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
    /// These two come with a model, and are no settings of the user's.
    #[serde(skip)]
    pub defaults: RequestDefaults,
    #[serde(skip)]
    pub images: Option<ImageLayout>,
}
