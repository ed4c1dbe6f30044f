//! Test models, and the suite that holds every device to the reference. `hone doctor --report`
//! runs that suite too, and the rest is for tests only.

mod compare;
pub mod conformance;
pub mod drafted_replies;
pub mod drafter_oracle;
mod forwarding;
pub mod image_oracle;
pub mod oracle;
mod presets;
mod python;
mod random;
pub mod split;
pub mod text_encoders;
pub mod tuning;

pub use self::python::{run_clients, run_with_clients};
pub use compare::{kl_divergence, logits, relative_error};
pub use presets::{
    catalog_graphs, drafter, folder, generated, mmproj, preset, preset_graph, preset_with,
};
pub use random::Random;
