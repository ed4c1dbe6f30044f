//! From a graph and a step's shape to launches, in stages that the tuner can time.

mod attention;
mod depths;
mod elementwise;
mod encoder;
mod experts;
mod gemm;
mod gemv;
mod heads;
mod indexer;
mod linear;
mod matmul;
mod ops;
mod planner;
mod precompile;
mod recurrent;
mod streams;

pub use self::ops::SAMPLING_LAUNCHES;
pub use self::planner::Stage;
pub use self::precompile::{fixed_bytes, variants};
