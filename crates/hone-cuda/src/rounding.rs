//! Which models may prefill in int8.

use hone_graph::{Graph, Op};
use hone_weights::TensorType;

use crate::weights::TILE_COLUMNS;

/// The int8 kernels give 256 activations one scale, which on trained weights costs 6 to 15 times the
/// KL of one for each 32. Most of a model's weights must be of types that are usually run so coarsely.
pub fn tolerates_int8(graph: &Graph) -> bool {
    let layers = graph.ops().iter().filter(|op| !matches!(op, Op::Logits { .. }));
    let (mut coarse, mut all) = (0, 0);
    for tensor in layers.flat_map(Op::matrices).map(|weight| &graph[weight]) {
        let (kind, len) = (tensor.kind(), tensor.rows() * tensor.columns());
        // Blackwell's own instructions give FP4 weights activations of four bits.
        let is_fp4 = matches!(kind, TensorType::Mxfp4 | TensorType::Nvfp4);
        coarse += if is_fp4 || kind.block_len() == TILE_COLUMNS { len } else { 0 };
        all += len;
    }
    // An encoder reads a text in one step, so its attention sinks would be rounded too.
    2 * coarse > all && !graph.is_encoder()
}

#[cfg(test)]
mod tests {
    use hone_graph::{Builder, Pooling};

    use super::*;

    #[test]
    fn it_follows_most_of_a_models_weights() {
        let tolerates = |id| {
            let folder = tempfile::tempdir().unwrap();
            tolerates_int8(&hone_testkit::catalog_graphs(folder.path(), &[id])[0])
        };
        // Q4_K, Q4_K with Q5_1 where rows are short, and MXFP4.
        assert!(["llama-3.1-8b", "qwen3.8-flash-next", "gpt-oss-20b"].into_iter().all(tolerates));
        // Q4_0, and Q5_0 with Q4_K where rows are long.
        assert!(!["gemma-4-e2b", "nemotron-3-nano-4b"].into_iter().any(tolerates));
    }

    #[test]
    fn an_encoder_never_does() {
        let model = hone_testkit::preset_graph("tiny-llama", "q4_k_m");
        let mut g = Builder::encoder(64);
        let matrix = model.ops().iter().flat_map(Op::matrices).map(|it| &model[it]).next().unwrap();
        let (input, weight) = (g.input(matrix.columns()), g.weight(matrix));
        let [output] = g.project(input, None, [weight]);
        g.output(output, Pooling::None);
        assert!(matrix.kind() == TensorType::Q4K && !tolerates_int8(&g.finish().unwrap()));
    }
}
