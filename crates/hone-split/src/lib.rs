//! One model on several devices, which together are one [`Device`](hone_graph::Device).
//!
//! A step blocks until the last part has its inputs, and that part then runs on by itself. So with
//! two steps in flight, it works on one while the others work on the next.

mod layers;
mod partition;
mod split;

pub use layers::{Layer, hostable, layers};
pub use partition::{HOST, Partition, Placement};
pub use split::Split;
