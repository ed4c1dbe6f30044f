//! Qwen3-Next and Qwen3-Coder-Next: the layers of Qwen3.5 with experts, but DeltaNet's fused input
//! matrices are grouped by key head.

use hone_graph::{DeltaNet, Weight};

use super::qwen35;
use crate::builder::ModelBuilder;
use crate::family::Family;

pub const QWEN3_NEXT: Family = qwen35::family("qwen3next", &["qwen3_next"]);

/// The matrices for queries, keys and values together, the gate, alpha and beta.
pub fn delta_net_inputs(g: &mut ModelBuilder, net: &DeltaNet) -> [Weight; 4] {
    let (groups, values) = (net.key_heads, (net.value_heads / net.key_heads).max(1));
    // Only folders and old GGUF files have the first two as one.
    let [qkv, gate] = match g.has("ssm_in.") {
        true => g.ungroup("ssm_in", groups, [&[1, 1, values], &[values]]),
        false => g.weights(["attn_qkv", "attn_gate"]),
    };
    let [beta, alpha] = g.ungroup("ssm_ba", groups, [&[1], &[1]]);
    [qkv, gate, alpha, beta]
}
