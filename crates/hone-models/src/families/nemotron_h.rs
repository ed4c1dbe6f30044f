//! Nemotron-H: each layer is one block, of Mamba-2, of attention without rotation, or of an FFN.

use hone_graph::{
    Activation, Attention, CacheFormat, Graph, Mamba, Pairing, Recurrent, Scoring, Value,
};
use hone_weights::Value::Integer;

use crate::Reason;
use crate::builder::{MAX_HEAD_SIZE, MAX_HEADS, MAX_WIDTH, ModelBuilder};
use crate::family::Family;
use crate::transformers::{Config, TransformersMapping};

pub const NEMOTRON_H: Family = Family {
    name: "nemotron_h",
    describe,
    cache_format: CacheFormat::K8V4,
    transformers: TransformersMapping { translate, ..TransformersMapping::plain(&["nemotron_h"]) },
};
/// A folder's type does not tell the two apart.
pub const NEMOTRON_H_MOE: Family = Family { name: "nemotron_h_moe", ..NEMOTRON_H };

const ACTIVATION: Activation = Activation::ReluSquared;
/// The shortest row that matmuls take.
const MEAN_COPIES: usize = 32;

fn describe(mut g: ModelBuilder) -> Result<Graph, Reason> {
    let (x, layers) = (g.embedding(1.0), g.layers()?);
    for layer in layers.clone() {
        g.enter_layer(layer, x);
        if g.has("ssm_") {
            add_mamba(&mut g, x)?;
        } else if g.has("ffn_gate_inp.") || g.has("ffn_down_exps.") {
            add_experts(&mut g, x, "attn_norm")?;
        } else if g.has("ffn_") {
            g.add_dense(x, x, "attn_norm", ACTIVATION);
        } else {
            let attention = attention(&mut g)?;
            g.add_attention(x, attention, None);
        }
    }
    g.finish_with_mtp(x, layers.end, attention, add_mtp_block)
}

fn attention(g: &mut ModelBuilder) -> Result<Attention, Reason> {
    let mut attention = g.attention(Pairing::Halves)?;
    attention.rope.frequencies.clear();
    Ok(attention)
}

fn add_experts(g: &mut ModelBuilder, x: Value, norm: &str) -> Result<(), Reason> {
    let (router, shared) = (g.router(Scoring::Sigmoid)?, g.ffn("_shexp", ACTIVATION));
    g.add_expert_block(x, norm, router, ACTIVATION, Some(shared));
    Ok(())
}

fn add_mtp_block(g: &mut ModelBuilder, x: Value) -> Result<(), Reason> {
    let attention = attention(g)?;
    g.add_attention(x, attention, None);
    add_experts(g, x, "post_attention_norm")?;
    // Its final norm first takes away the row's mean.
    let averaging = g.constant([x.width, MEAN_COPIES], 1.0 / x.width as f32);
    let spreading = g.constant([MEAN_COPIES, x.width], -1.0 / MEAN_COPIES as f32);
    let [means] = g.project(x, None, [averaging]);
    g.add_projection(x, means, spreading);
    Ok(())
}

fn add_mamba(g: &mut ModelBuilder, x: Value) -> Result<(), Reason> {
    let heads = g.keys.count("ssm.time_step_rank", 1..=MAX_HEADS)?;
    let mamba = Mamba {
        heads,
        groups: g.keys.count("ssm.group_count", 1..=MAX_HEADS)?,
        head_size: g.keys.count("ssm.inner_size", heads..=MAX_WIDTH)? / heads,
        state_size: g.keys.count("ssm.state_size", 1..=MAX_HEAD_SIZE)?,
        convolution: g.weight("ssm_conv1d"),
        convolution_bias: g.tensor("ssm_conv1d.bias"),
        decay: g.tensor("ssm_a"),
        step_bias: g.tensor("ssm_dt.bias"),
        skip: g.tensor("ssm_d"),
        norm: g.norm("ssm_norm"),
    };
    let (norm, projections) =
        (g.norm("attn_norm"), g.split("ssm_in", [mamba.width(), mamba.channels(), heads]));
    let inputs = g.project(x, norm, projections);
    let mixed = g.recurrent(&inputs, Recurrent::Mamba(mamba));
    g.add_output(x, mixed, "ssm_out", None);
    Ok(())
}

fn translate(config: &mut Config) -> Result<(), Reason> {
    let [heads, size] =
        ["mamba_num_heads", "mamba_head_dim"].map(|it| config.json[it].as_i64().unwrap_or(0));
    config.set("ssm.inner_size", Integer(heads.saturating_mul(size)));
    if let Some(layers) = config.json["layers_block_type"].as_array() {
        config.set("block_count", Integer(layers.len() as i64));
    }
    config.copy(&[
        ("/attention_head_dim", "attention.key_length"),
        ("/head_dim", "attention.key_length"),
        ("/layer_norm_epsilon", "attention.layer_norm_epsilon"),
        ("/mamba_num_heads", "ssm.time_step_rank"),
        ("/n_groups", "ssm.group_count"),
        ("/ssm_state_size", "ssm.state_size"),
        ("/n_group", "expert_group_count"),
    ]);
    config.expect("/mamba_hidden_act", &["silu", "swish"])?;
    config.expect("/mlp_hidden_act", &["relu2"])
}
