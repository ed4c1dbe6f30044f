//! Test models, and the suite that holds every device to the reference. For tests only.

mod compare;
pub mod conformance;
pub mod oracle;
mod presets;
mod random;
pub mod split;

pub use compare::{kl_divergence, logits, relative_error};
pub use presets::{
    folder, generated, preset, preset_graph, preset_with, run_clients, run_with_clients,
};
pub use random::Random;
