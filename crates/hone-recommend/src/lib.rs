//! Tells how fast models would run on a machine, and which to choose. It works on plain data: it
//! reads no file, and knows no back end.

mod assessment;
mod measured_speeds;
mod preference;
mod ranking;
mod reason;
mod speed;

pub use assessment::{Assessment, FIRST_PROMPT_TOKENS, Figure, Recommender, Requirements};
pub use measured_speeds::{Measurements, Phase, SpeedSample};
pub use preference::Preference;
pub use ranking::{QuantChoice, Recommendation, Recommendations};
