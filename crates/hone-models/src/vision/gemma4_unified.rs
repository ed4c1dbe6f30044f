//! The encoder of Gemma 4 12B, which has no layers: a large patch, a matrix and its position.

use hone_graph::Span;
use hone_image::{ChannelOrder, Patches};

use super::architecture::{Architecture, Described, HostStages, Source};
use super::gemma4;
use crate::Reason;

/// PyTorch's default, which no setting changes.
const LAYER_NORM_EPSILON: f32 = 1e-5;

pub const GEMMA4_UNIFIED: Architecture = Architecture {
    folder_names: &[
        ("patch_ln", "patch_norm."),
        ("patch_dense", "patch_embd"),
        ("pos_embedding", "position_embd.weight"),
        ("pos_norm", "patch_norm.3"),
        ("embedding_projection", "mm.input_projection"),
        ("multimodal_embedder.embedding_projection", "mm.input_projection"),
    ],
    describe,
};

struct LargePatches;

fn describe(source: &mut Source) -> Result<Described, Reason> {
    (source.layout.patch, source.layout.merge) = (source.layout.cell(), 1);
    if source.is_folder {
        source.order = ChannelOrder::Interleaved;
    }
    source.tensors.split_position_table(source.layout.most_run_rows())?;
    let mut g = source.builder()?;
    let rms_epsilon = std::mem::replace(&mut g.epsilon, LAYER_NORM_EPSILON);

    let patches = g.input(source.layout.patch_len());
    let (normed, matrix) = (g.normalized(patches, "patch_norm.1"), g.biased("patch_embd"));
    let [projected] = g.project(normed, None, [matrix]);
    let x = g.normalized(projected, "patch_norm.2");
    gemma4::add_positions(&mut g, x);
    let x = g.normalized(x, "patch_norm.3");
    g.epsilon = rms_epsilon;
    Ok((gemma4::finish_with_projection(g, x)?, Box::new(LargePatches)))
}

impl HostStages for LargePatches {
    fn span(&self, patches: Patches) -> Span {
        gemma4::span(patches)
    }
}
