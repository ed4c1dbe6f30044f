//! What every GPU back end shares. Knows no kernel and no driver.
//!
//! A step becomes [`Tables`] that the kernels read, and a [`Shape`]. A [`Walk`] over the graph's ops
//! turns a shape into stages of launches. A [`Runtime`] makes a device of any [`Backend`].

mod backend;
mod fusion;
mod model;
mod ngrams;
mod page_order;
mod pending_drafts;
pub mod profile;
pub mod readback;
mod runtime;
mod scratch;
mod shape;
mod stage;
mod tables;
mod tuning;
mod walk;

pub use backend::{Backend, Benchmark, GivenUp};
pub use fusion::{ChainedNorm, FusedGate};
pub use model::Model;
pub use pending_drafts::{PendingDrafts, replayed_rows};
pub use runtime::Runtime;
pub use scratch::{Activations, Address, Arena};
pub use shape::{PlanCache, Shape};
pub use stage::{ParameterSpec, Settings, Stage, launches, parameter, sweep};
pub use tables::{Fields, OUTPUT_WORDS, Tables};
pub use walk::{Walk, activation_code};

pub type Result<T, E = hone_graph::DeviceError> = std::result::Result<T, E>;
