//! The catalogue, estimates of fit and speed, downloads and the model store. Knows nothing of
//! serving, and runs no device.

mod archive;
mod assess;
mod catalog;
mod compatibility;
mod devices;
mod download;
mod elsewhere;
mod error;
mod estimate;
mod hardware;
mod hub;
mod name;
mod ollama;
mod recommend;
mod remembered;
mod selection;
mod source;
mod store;

pub use archive::Archive;
pub use assess::{AGENT_CONTEXT, Assessment, FIRST_PROMPT_TOKENS, Figure, Situation, Wishes};
pub use catalog::{Entry, INDEX, Quant, Sampling, Score, catalog, look_up};
pub use devices::{DeviceList, DeviceName, Limits, Room, Rooms};
pub use download::Progress;
pub use elsewhere::{Elsewhere, Program};
pub use error::CatalogError;
pub use estimate::{
    AttentionRates, Footprint, Layout, Measurements, Needs, Phase, Rates, Sample, Shape, Share,
};
pub use hardware::{
    Backend, Device, Hardware, UnusedGpu, card_capacity, host_capacity, host_reserve,
};
pub use hub::{Hub, http_config};
pub use name::{canonical_name, is_download};
pub use ollama::Modelfile;
pub use recommend::{Choice, Pick, Preference, Recommendation, Recommendations};
pub use store::{Listed, Missing, Model, Store, Unfinished, home};
