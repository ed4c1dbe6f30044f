//! Qwen3.5 and later: three Gated DeltaNet layers to each of gated attention, with dense FFNs or
//! experts, and in some files an MTP block. Qwen3-Next and Qwen3-Coder-Next have the same layers.

use hone_graph::{
    Activation, Attention, CacheFormat, DeltaNet, Graph, Norm, Pairing, Recurrent, Router, Scoring,
    Value, Weight,
};
use hone_weights::Value::Integers;

use crate::Reason;
use crate::builder::{MAX_HEAD_SIZE, MAX_HEADS, ModelBuilder};
use crate::family::Family;
use crate::transformers::{Config, TransformersMapping};

pub const QWEN35: Family = family("qwen35", &["qwen3_5", "qwen3_5_text"]);
pub const QWEN35_MOE: Family = family("qwen35moe", &["qwen3_5_moe", "qwen3_5_moe_text"]);
pub const QWEN3_NEXT: Family = family("qwen3next", &["qwen3_next"]);

/// How many pairs turn by each of the three positions.
const ROPE_SECTIONS: &str = "rope.dimension_sections";
const USUAL_SECTIONS: [usize; 3] = [11, 11, 10];

pub(super) const fn family(name: &'static str, types: &'static [&str]) -> Family {
    let transformers = TransformersMapping {
        types,
        defaults: r#"{"partial_rotary_factor": 0.25}"#,
        norm_after_attention: "post_attention_norm",
        is_zero_centred: |norm| !norm.contains("ssm_norm"),
        translate,
    };
    Family { name, describe, cache_format: CacheFormat::K8V4, transformers }
}

fn describe(mut g: ModelBuilder) -> Result<Graph, Reason> {
    let (x, layers) = (g.embedding(1.0), g.layers()?);
    for layer in layers.clone() {
        g.enter_layer(layer, x);
        add_block(&mut g, x)?;
    }
    g.finish_with_mtp(x, layers.end, attention, add_block)
}

fn add_block(g: &mut ModelBuilder, x: Value) -> Result<(), Reason> {
    if g.has("ssm_") {
        let norm = g.norm("attn_norm");
        let mixed = delta_net(g, x, Some(norm), Activation::Silu)?;
        g.add_output(x, mixed, "ssm_out", None);
    } else {
        let attention = attention(g)?;
        g.add_attention(x, attention, None);
    }
    if g.keys.architecture == QWEN35.name {
        g.add_dense(x, x, "post_attention_norm", Activation::Silu);
        return Ok(());
    }
    let (shared, shared_gate) =
        (g.ffn("_shexp", Activation::Silu), Some(g.weight("ffn_gate_inp_shexp")));
    let router = Router { shared_gate, ..g.router(Scoring::Softmax)? };
    g.add_expert_block(x, "post_attention_norm", router, Activation::Silu, Some(shared));
    Ok(())
}

pub(super) fn attention(g: &mut ModelBuilder) -> Result<Attention, Reason> {
    let mut attention = Attention { gated: true, ..g.attention(Pairing::Halves)? };
    // M-RoPE: pairs turn by time, row and column in turn, until a section is used up.
    let has_images = g.keys.architecture != QWEN3_NEXT.name;
    for (pair, axis) in attention.rope.axes.iter_mut().enumerate().filter(|_| has_images) {
        let section = g.keys.layer_count(ROPE_SECTIONS, pair % 3, 0..=MAX_HEAD_SIZE)?;
        *axis = if pair / 3 < section.unwrap_or(USUAL_SECTIONS[pair % 3]) { pair % 3 } else { 0 };
    }
    Ok(g.with_head_norms(attention))
}

/// Up to its output matrix.
pub(super) fn delta_net(
    g: &mut ModelBuilder,
    x: Value,
    norm: Option<Norm>,
    gate: Activation,
) -> Result<Value, Reason> {
    let is_next = g.keys.architecture == QWEN3_NEXT.name;
    // The keys are Mamba's, and their names mislead.
    let net = DeltaNet {
        key_heads: g.keys.count("ssm.group_count", 1..=MAX_HEADS)?,
        value_heads: g.keys.count("ssm.time_step_rank", 1..=MAX_HEADS)?,
        head_size: g.keys.count("ssm.state_size", 1..=MAX_HEAD_SIZE)?,
        // Conversion to GGUF reorders the value heads, but not Qwen3-Next's.
        tiled_heads: !g.is_folder && !is_next,
        convolution: g.weight("ssm_conv1d"),
        decay: g.tensor("ssm_a"),
        alpha_bias: g.tensor("ssm_dt.bias"),
        norm: g.norm("ssm_norm"),
        gate,
    };
    let matrices =
        if is_next { grouped_delta_net_inputs(g, &net) } else { delta_net_inputs(g, &net) };
    let inputs = g.project(x, norm, matrices);
    Ok(g.recurrent(&inputs, Recurrent::DeltaNet(net)))
}

/// The matrices for queries, keys and values together, the gate, alpha and beta.
fn delta_net_inputs(g: &mut ModelBuilder, net: &DeltaNet) -> [Weight; 4] {
    let [qkv, gate] = match g.has("attn_qkv_gate.") {
        true => g.split("attn_qkv_gate", [2 * net.key_heads + net.value_heads, net.value_heads]),
        false => g.weights(["attn_qkv", "attn_gate"]),
    };
    let [beta, alpha] = match g.has("ssm_beta_alpha.") {
        true => g.split("ssm_beta_alpha", [1, 1]),
        false => g.weights(["ssm_beta", "ssm_alpha"]),
    };
    [qkv, gate, alpha, beta]
}

/// The same in Qwen3-Next, whose fused matrices are grouped by key head.
fn grouped_delta_net_inputs(g: &mut ModelBuilder, net: &DeltaNet) -> [Weight; 4] {
    let (groups, values) = (net.key_heads, (net.value_heads / net.key_heads).max(1));
    // Only folders and old GGUF files have the first two as one.
    let [qkv, gate] = match g.has("ssm_in.") {
        true => g.ungroup("ssm_in", groups, [&[1, 1, values], &[values]]),
        false => g.weights(["attn_qkv", "attn_gate"]),
    };
    let [beta, alpha] = g.ungroup("ssm_ba", groups, [&[1], &[1]]);
    [qkv, gate, alpha, beta]
}

pub(super) fn translate(config: &mut Config) -> Result<(), Reason> {
    config.copy(&[
        ("/linear_num_key_heads", "ssm.group_count"),
        ("/linear_num_value_heads", "ssm.time_step_rank"),
        ("/linear_key_head_dim", "ssm.state_size"),
    ]);
    if let Some(sections) = config.json["rope_parameters"]["mrope_section"].as_array() {
        let sections = sections.iter().filter_map(|it| it.as_i64()).collect();
        config.set(ROPE_SECTIONS, Integers(sections));
    }
    Ok(())
}
