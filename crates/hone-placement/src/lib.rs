//! Decides which device takes which layers of a model, from the memory that those need. It works on
//! plain data: it reads no file, and knows no back end.

mod backend;
mod device_list;
mod device_set;
mod estimate;
mod hardware;
mod layout;
mod paging;
mod planner;
mod splitter;

pub use backend::Backend;
pub use device_list::{DeviceList, DeviceName};
pub use device_set::{DeviceMemory, DeviceSet, Limits, host_reserve};
pub use estimate::footprint::{Footprint, Kind, Shape, Stage};
pub use estimate::memory::{CudaSizes, MemoryNeeds};
pub use hardware::{AttentionRates, DeviceProfile, Hardware, Rates, UnusedGpu};
pub use layout::{DeviceShare, Layout};
pub use planner::AGENT_CONTEXT;
