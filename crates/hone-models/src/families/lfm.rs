//! Liquid's LFM: short convolutions among attention layers. LFM2 may have experts; LFM3 has
//! sliding layers, a gate on each head, and norms after each block.

use hone_graph::{
    Activation, CacheFormat, Graph, Norm, Pairing, Recurrent, Scoring, ShortConv, Value,
};

use crate::Reason;
use crate::builder::ModelBuilder;
use crate::family::Family;
use crate::transformers::{Config, TransformersMapping};

pub const LFM2: Family = family("lfm2", &["lfm2", "lfm2_vl"]);
pub const LFM2_MOE: Family = family("lfm2moe", &["lfm2_moe"]);
pub const LFM3: Family = family("lfm3", &["lfm3", "lfm3_vl"]);

const fn family(name: &'static str, types: &'static [&str]) -> Family {
    let transformers = TransformersMapping {
        defaults: r#"{"rope_theta": 1e6}"#,
        translate,
        ..TransformersMapping::plain(types)
    };
    Family { name, describe, cache_format: CacheFormat::K8V4, transformers }
}

fn describe(mut g: ModelBuilder) -> Result<Graph, Reason> {
    let x = g.embedding(1.0);
    for layer in g.layers()? {
        g.enter_layer(layer, x);
        let [after_mixer, after_ffn] =
            ["post_attention_norm", "post_ffw_norm"].map(|it| g.optional_norm(it));
        if g.has("shortconv.") {
            add_convolution(&mut g, x, after_mixer)?;
        } else {
            // Where LFM2 has a window, every layer slides.
            let attention = g.mixed_attention(Pairing::Halves, usize::MAX, g.rope_base()?)?;
            let attention = g.with_head_norms(attention);
            match g.has("attn_gate.") {
                true => g.add_gated_attention(x, attention, after_mixer),
                false => g.add_attention(x, attention, after_mixer),
            }
        }

        if g.has("ffn_gate_inp.") || g.has("ffn_down_exps.") {
            let router = g.router(Scoring::Sigmoid)?;
            g.add_expert_block(x, "ffn_norm", router, Activation::Silu, None);
        } else {
            g.add_dense_block(x, Activation::Silu, after_ffn);
        }
    }
    g.finish_with_logits(x)
}

fn add_convolution(g: &mut ModelBuilder, x: Value, post_norm: Option<Norm>) -> Result<(), Reason> {
    let (norm, projections) = (g.norm("attn_norm"), g.split("shortconv.in_proj", [1; 3]));
    let (taps, convolution) =
        (g.keys.count("shortconv.l_cache", 1..=64)?, g.weight("shortconv.conv"));
    let inputs = g.project(x, norm, projections);
    let mixed = g.recurrent(
        &inputs,
        Recurrent::ShortConv(ShortConv {
            gated: true,
            ..ShortConv::plain(x.width, taps, convolution)
        }),
    );
    g.add_output(x, mixed, "shortconv.out_proj", post_norm);
    Ok(())
}

fn translate(config: &mut Config) -> Result<(), Reason> {
    config.copy(&[
        ("/norm_eps", "attention.layer_norm_rms_epsilon"),
        ("/conv_L_cache", "shortconv.l_cache"),
    ]);
    Ok(())
}
