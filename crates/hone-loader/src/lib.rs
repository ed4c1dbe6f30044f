//! Turns a model's files into a tuned, checked and running engine. Knows no back end, and nothing
//! of HTTP.

pub mod context_window;
mod device_parts;
mod drafter;
mod encoder_device;
mod fetch;
mod file_watcher;
pub mod layout_text;
mod load;
mod memory_budget;
mod memory_guard;
mod plan;
mod reload;
mod self_check;
mod slowdowns;
mod speed_recorder;
mod step_timer;
mod text_encoder_plan;
mod tuning;
mod tuning_gains;
mod vision;
pub mod weight_summary;

pub use encoder_device::open_encoder;
pub use fetch::{fetch, update};
pub use memory_budget::Budget;
pub use plan::Plan;
pub use reload::Reload;
pub use self_check::record::CheckRecord;
pub use self_check::summary::CheckSummary;
pub use speed_recorder::SpeedRecorder;
pub use text_encoder_plan::TextEncoderPlan;
pub use tuning_gains::TuningGains;
pub use vision::{LoadedEncoder, Vision};
