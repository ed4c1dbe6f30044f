//! Muse Glimmer: gated attention with norms on both sides of each block. Three sliding layers,
//! which rotate, precede each global one, which does not.

use hone_graph::{Activation, CacheFormat, Graph, Norm};

use crate::Reason;
use crate::builder::ModelBuilder;
use crate::family::Family;
use crate::transformers::{Config, TransformersMapping};

pub const MUSE_GLIMMER: Family = Family {
    name: "muse-glimmer",
    describe,
    cache_format: CacheFormat::K8V4,
    transformers: TransformersMapping {
        norm_after_attention: "post_attention_norm",
        is_zero_centred: |norm| norm.starts_with("blk."),
        translate,
        ..TransformersMapping::plain(&["muse_glimmer", "muse_glimmer_text"])
    },
};

/// GGUF has no key for it.
const POST_NORM_EPSILON: &str = "attention.post_norm_epsilon";
/// GGUF has it in the weights of the queries' norm.
const QUERY_GAIN: &str = "attention.query_gain";

fn describe(mut g: ModelBuilder) -> Result<Graph, Reason> {
    let pairing = g.llama_pairing();
    let embedding = g.embedding(1.0);
    let (x, norm) = (g.zeros(embedding.width), g.plain_norm(embedding.width, 1.0));
    g.add_normed(x, embedding, norm, 1.0);
    let epsilon = g.keys.optional_number(POST_NORM_EPSILON, 1e-15..=0.1)?.unwrap_or(1e-8) as f32;
    for layer in g.layers()? {
        g.enter_layer(layer, x);
        let mut attention = g.mixed_attention(pairing, 4, g.rope_base()?)?;
        if attention.window.is_none() {
            attention.rope.frequencies.clear();
        }
        if let Some(gain) = g.keys.optional_number(QUERY_GAIN, 1e-3..=1e3)? {
            let [query, key] =
                [gain as f32, 1.0].map(|it| Some(g.plain_norm(attention.head_size, it)));
            attention.norms = [query, key, None];
        } else {
            attention = g.with_head_norms(attention);
        }
        let [after_attention, after_ffn] = ["post_attention_norm", "post_ffw_norm"]
            .map(|name| Some(Norm { epsilon, ..g.norm(name) }));
        g.add_gated_attention(x, attention, after_attention);
        g.add_dense_block(x, Activation::Silu, after_ffn);
    }
    g.finish_with_logits(x)
}

fn translate(config: &mut Config) -> Result<(), Reason> {
    config.copy(&[
        ("/qk_scale_factor", QUERY_GAIN),
        ("/output_multiplier", "logit_scale"),
        ("/post_norm_eps", POST_NORM_EPSILON),
    ]);
    config.expect("/hidden_activation", &["silu"])
}
