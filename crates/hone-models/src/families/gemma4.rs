//! Gemma 4: Gemma 3's block with wider global heads, and by size with embeddings for each layer,
//! layers that share a cache, or experts beside the dense FFN.

use hone_graph::{
    Activation, Attention, CacheFormat, Experts, Graph, Mask, Norm, Pairing, Scoring, Value,
};
use hone_weights::Value::{Integer, Integers};

use crate::Reason;
use crate::builder::{MAX_WIDTH, ModelBuilder};
use crate::family::Family;
use crate::transformers::{Config, TransformersMapping};

pub const GEMMA4: Family = Family {
    name: "gemma4",
    describe,
    // The size with experts is reported to drift even at eight bits.
    cache_format: CacheFormat::F16,
    transformers: TransformersMapping {
        norm_after_attention: "post_attention_norm",
        translate,
        ..TransformersMapping::plain(&[
            "gemma4",
            "gemma4_text",
            "gemma4_unified",
            "gemma4_unified_text",
        ])
    },
};

/// Whether an image's rows see each other in sliding layers. Only folders say: in GGUF files they do
/// in the sizes without embeddings for each layer.
const BIDIRECTIONAL_IMAGES: &str = "vision.bidirectional";

fn describe(mut g: ModelBuilder) -> Result<Graph, Reason> {
    let (width, layers) = (g.keys.count("embedding_length", 1..=MAX_WIDTH)?, g.layers()?);
    let sharing = g.keys.optional_count("attention.shared_kv_layers", 0..=layers.len())?;
    let x = g.embedding((width as f32).sqrt());
    let per_layer = per_layer_embeddings(&mut g, x)?;
    let stated = g.keys.optional_count(BIDIRECTIONAL_IMAGES, 0..=1)?;
    let is_bidirectional = stated.map_or(per_layer.is_none(), |it| it == 1);
    let sliding_mask = if is_bidirectional { Mask::BidirectionalInRanges } else { Mask::Causal };
    for layer in layers.clone() {
        g.enter_layer(layer, x);
        add_attention(&mut g, x, sliding_mask, layer + sharing.unwrap_or(0) >= layers.len())?;
        let scale = g.scalar("layer_output_scale.weight").unwrap_or(1.0);
        let (branch, norm) = (ffn(&mut g, x)?, g.norm("post_ffw_norm"));
        g.add_normed(x, branch, norm, if per_layer.is_some() { 1.0 } else { scale });

        if let Some(per_layer) = per_layer {
            let ([inward, outward], norm) = (g.weights(["inp_gate", "proj"]), g.norm("post_norm"));
            let [gate] = g.project(x, None, [inward]);
            let gated = g.gate(per_layer, [layer, layers.len()], gate, Activation::Gelu);
            let [branch] = g.project(gated, None, [outward]);
            g.add_normed(x, branch, norm, scale);
        }
    }
    g.finish_with_logits(x)
}

/// Those of all layers, end to end.
fn per_layer_embeddings(g: &mut ModelBuilder, x: Value) -> Result<Option<Value>, Reason> {
    let len = g.keys.optional_count("embedding_length_per_layer_input", 0..=MAX_WIDTH)?;
    let Some(len @ 1..) = len else { return Ok(None) };
    let [table, projection] = g.weights(["per_layer_token_embd", "per_layer_model_proj"]);
    let embeddings = g.embed(table, (len as f32).sqrt());
    let [projected] = g.project(x, None, [projection]);
    // The projection is to be divided by the root of the width, which only the epsilon notices.
    let norm = Norm { epsilon: g.epsilon * x.width as f32, ..g.norm("per_layer_proj_norm") };
    g.add_normed_groups(embeddings, projected, len, norm, 0.5f32.sqrt());
    Ok(Some(embeddings))
}

fn add_attention(
    g: &mut ModelBuilder,
    x: Value,
    sliding_mask: Mask,
    shares_cache: bool,
) -> Result<(), Reason> {
    let mut attention = Attention { scale: 1.0, ..g.mixed_attention(Pairing::Halves, 6, 1e4)? };
    if attention.window.is_some() {
        attention.mask = sliding_mask;
    }
    let (norm, query_norm) = (g.norm("attn_norm"), Some(g.norm("attn_q_norm")));
    let mixed = if shares_cache {
        ["attn_k", "attn_v"].into_iter().for_each(|unused| g.ignore(unused));
        let query = g.weight("attn_q");
        let [query] = g.project(x, norm, [query]);
        g.attend_shared(query, Attention { norms: [query_norm, None, None], ..attention })
    } else {
        let qkv = if g.has("attn_v.") || g.has("attn_qkv.") || attention.window.is_some() {
            let projections = g.qkv(&attention);
            g.project(x, norm, projections)
        } else {
            let projections = g.weights(["attn_q", "attn_k"]);
            let [query, key] = g.project(x, norm, projections);
            [query, key, key]
        };
        let value_norm = g.plain_norm(attention.head_size, 1.0);
        let norms = [query_norm, Some(g.norm("attn_k_norm")), Some(value_norm)];
        g.attend(qkv, Attention { norms, ..attention })
    };
    let post_norm = g.norm("post_attention_norm");
    g.add_output(x, mixed, "attn_output", Some(post_norm));
    Ok(())
}

fn ffn(g: &mut ModelBuilder, x: Value) -> Result<Value, Reason> {
    let dense = g.zeros(x.width);
    g.add_dense(dense, x, "ffn_norm", Activation::Gelu);
    if !g.has("ffn_gate_inp.") {
        return Ok(dense);
    }
    let router_norm = g.scaled_norm("ffn_gate_inp.scale", (x.width as f32).sqrt().recip());
    let (router, ffn) = (g.router(Scoring::Softmax)?, g.ffn("_exps", Activation::Gelu));
    let (routed, norm) = (g.zeros(x.width), g.norm("pre_ffw_norm_2"));
    let routes = g.route(x, router_norm, router);
    g.add_experts(routed, x, norm, Experts { routes, routed: ffn, shared: None });
    let sum = g.zeros(x.width);
    for (branch, norm) in [(dense, "post_ffw_norm_1"), (routed, "post_ffw_norm_2")] {
        let norm = g.norm(norm);
        g.add_normed(sum, branch, norm, 1.0);
    }
    Ok(sum)
}

/// Global layers have heads of their own, which newer folders list layer by layer.
fn translate(config: &mut Config) -> Result<(), Reason> {
    let slides = config.sliding_layers();
    let global = slides.iter().position(|slides| !slides).unwrap_or(0);
    let listed = config.json["per_layer_config"].as_object().into_iter().flatten();
    let listed = listed.filter(|(layer, _)| layer.parse() == Ok(global)).map(|(_, it)| it).next();
    let of_global = |key, old_key| listed.map_or(&config.json[old_key], |it| &it[key]).clone();
    let (head_size, kv_heads) = (
        of_global("head_dim", "global_head_dim"),
        of_global("num_key_value_heads", "num_global_key_value_heads"),
    );
    let usual = config.json["num_key_value_heads"].as_i64().unwrap_or(0);
    let fewer = kv_heads.as_i64().filter(|_| config.json["attention_k_eq_v"] != false);
    let counts = slides.iter().map(|&slides| fewer.filter(|_| !slides).unwrap_or(usual));
    config.set("attention.head_count_kv", Integers(counts.collect()));
    config.json["global_head_dim"] = head_size;
    config.copy(&[
        ("/head_dim", "attention.key_length_swa"),
        ("/global_head_dim", "attention.key_length"),
        ("/num_kv_shared_layers", "attention.shared_kv_layers"),
        ("/hidden_size_per_layer_input", "embedding_length_per_layer_input"),
        ("/top_k_experts", "expert_used_count"),
    ]);
    let is_bidirectional = config.json["use_bidirectional_attention"] == "vision";
    config.set(BIDIRECTIONAL_IMAGES, Integer(is_bidirectional.into()));
    config.expect("/use_bidirectional_attention", &["vision"])?;
    config.expect("/hidden_activation", &["gelu_pytorch_tanh"])
}
