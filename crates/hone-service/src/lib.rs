//! Has the system start `hone serve` at log-in. Knows nothing of models.

mod definition;
mod service;

pub use service::Service;
