//! Estimates memory and speed, splits a model between devices, and recommends one. It works on
//! plain data: it reads no file, and knows no back end.

mod assessment;
mod backend;
mod device_set;
mod estimate;
mod hardware;
mod layout;
mod measured_speeds;
mod preference;
mod recommend;

pub use assessment::{
    AGENT_CONTEXT, Assessment, FIRST_PROMPT_TOKENS, Figure, Recommender, Requirements,
};
pub use backend::Backend;
pub use device_set::{DeviceList, DeviceMemory, DeviceName, DeviceSet, Limits, host_reserve};
pub use estimate::footprint::{Footprint, Shape};
pub use estimate::memory::{CudaSizes, MemoryNeeds};
pub use hardware::{AttentionRates, DeviceProfile, Hardware, Rates, UnusedGpu};
pub use layout::{DeviceShare, Layout};
pub use measured_speeds::{Measurements, Phase, SpeedSample};
pub use preference::Preference;
pub use recommend::{QuantChoice, Recommendation, Recommendations};
