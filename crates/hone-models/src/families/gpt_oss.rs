//! gpt-oss: attention with sinks, every other layer of it over a window, and experts with a clamped
//! SwiGLU. Every matrix of a layer has a bias.

use hone_graph::{Activation, Attention, CacheFormat, Experts, Graph, Pairing, Scoring, Weight};

use crate::Reason;
use crate::builder::ModelBuilder;
use crate::family::Family;
use crate::transformers::{Config, TransformersMapping};

pub const GPT_OSS: Family = Family {
    name: "gpt-oss",
    describe,
    cache_format: CacheFormat::K8V4,
    transformers: TransformersMapping {
        norm_after_attention: "post_attention_norm",
        translate,
        ..TransformersMapping::plain(&["gpt_oss"])
    },
};

fn describe(mut g: ModelBuilder) -> Result<Graph, Reason> {
    let x = g.embedding(1.0);
    for layer in g.layers()? {
        g.enter_layer(layer, x);
        // Sliding layers rotate as the others do, YaRN included.
        let window = g.sliding_window(2)?;
        let biases = ["attn_q", "attn_k", "attn_v"].map(|it| Some(g.tensor(&format!("{it}.bias"))));
        let sinks = Some(g.weight("attn_sinks"));
        let attention = Attention { window, biases, sinks, ..g.attention(Pairing::Halves)? };
        g.add_attention(x, attention, None);
        let output = g.weight("attn_output");
        add_bias(&mut g, output, "attn_output");

        let (norm, router) = (g.norm("post_attention_norm"), g.router(Scoring::Softmax)?);
        add_bias(&mut g, router.weight, "ffn_gate_inp");
        let routed = g.ffn("_exps", Activation::ClampedSwiglu);
        for (matrix, part) in routed.matrices().zip(["gate", "up", "down"]) {
            add_bias(&mut g, matrix, &format!("ffn_{part}_exps"));
        }
        let routes = g.route(x, norm, router);
        g.add_experts(x, x, norm, Experts { routes, routed, shared: None });
    }
    g.finish_with_logits(x)
}

fn add_bias(g: &mut ModelBuilder, matrix: Weight, name: &str) {
    let bias = g.tensor(&format!("{name}.bias"));
    g.bias(matrix, bias);
}

fn translate(config: &mut Config) -> Result<(), Reason> {
    let constants =
        [("swiglu_alpha", Activation::SWIGLU_SLOPE), ("swiglu_limit", Activation::SWIGLU_LIMIT)];
    for (name, own) in constants {
        if let Some(stated) = config.json[name].as_f64().filter(|&it| it as f32 != own) {
            return Err(Reason::Unsupported(format!("{name} = {stated}")));
        }
    }
    Ok(())
}
