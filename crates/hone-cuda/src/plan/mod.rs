//! The launches that run a graph for one shape of step. Planning needs no GPU.

mod attention;
mod cached_experts;
mod delta_net;
mod depths;
mod elementwise;
mod encoder;
mod experts;
mod gemm;
mod gemv;
mod heads;
mod indexer;
mod input;
mod lookahead;
mod matmul;
mod norms;
mod ops;
mod outputs;
mod packing;
mod planner;
mod precompile;
mod recurrent;
mod routing;
mod small_gemm;
mod streams;

pub use self::gemm::HALF_SUMS;
pub use self::input::MAX_BATCH;
pub use self::planner::Stage;
pub use self::precompile::{Candidates, kernels};
