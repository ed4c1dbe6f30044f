//! What a graph may hold if the kernels are to run it.

use hone_graph::{Graph, Op};

use crate::attention_blocks::WIDEST_RESULT;

/// One warp ranks them all, in its registers.
const MAX_EXPERTS: usize = 2048;
/// `gemv.cu` has room for so many choices of a row.
const MAX_USED_EXPERTS: usize = 128;

/// The first thing in `graph` that has no kernel.
pub fn missing_kernel(graph: &Graph) -> Option<String> {
    let lacking = |op: &Op| match op {
        Op::AddExperts { experts, .. } if experts.routes.count > MAX_EXPERTS => {
            Some(format!("over {MAX_EXPERTS} experts"))
        }
        Op::AddExperts { experts, .. } if experts.routes.used > MAX_USED_EXPERTS => {
            Some(format!("over {MAX_USED_EXPERTS} experts a token"))
        }
        Op::Attend { attention: it, .. }
            if it.head_size != it.value_size && it.head_size.max(it.value_size) > WIDEST_RESULT =>
        {
            Some(format!("keys and values of different widths, one of them over {WIDEST_RESULT}"))
        }
        _ => None,
    };
    graph.all_ops().iter().find_map(lacking)
}
