//! What a model will need and how fast it will run, known before its weights are.

mod curve;
mod footprint;
mod layout;
mod measured;
mod memory;
mod speed;

pub use footprint::{Footprint, Shape};
pub use layout::{Layout, Share};
pub use measured::{Measurements, Phase, Sample};
pub use memory::Needs;
pub(crate) use speed::Pace;
pub use speed::{AttentionRates, Rates};
