//! Gemma 3: norms on both sides of each block, and five sliding layers to each global one.

use hone_graph::{Activation, Attention, CacheFormat, Graph, Pairing};

use crate::Reason;
use crate::builder::{MAX_WIDTH, ModelBuilder};
use crate::family::Family;
use crate::transformers::{Config, TransformersMapping};

pub const GEMMA3: Family = Family {
    name: "gemma3",
    describe,
    // Four-bit values are reported to cut its recall to a third.
    cache_format: CacheFormat::F16,
    transformers: TransformersMapping {
        types: &["gemma3", "gemma3_text"],
        // The larger models' folders name only what differs from these.
        defaults: r#"{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
            "max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "rope_theta": 1e6,
            "query_pre_attn_scalar": 256, "sliding_window": 4096}"#,
        norm_after_attention: "post_attention_norm",
        is_zero_centred: |_| true,
        translate,
    },
};

/// GGUF has no key for it.
const SCORE_DIVISOR: &str = "attention.squared_score_divisor";
/// The one size whose scores are scaled by its width for each head, and not by its head size.
const LAYERS_OF_27B: usize = 62;

fn describe(mut g: ModelBuilder) -> Result<Graph, Reason> {
    let (width, layers) = (g.keys.count("embedding_length", 1..=MAX_WIDTH)?, g.layers()?);
    let x = g.embedding((width as f32).sqrt());
    for layer in layers.clone() {
        g.enter_layer(layer, x);
        let attention = g.mixed_attention(Pairing::Halves, 6, 1e4)?;
        let usual = if layers.len() == LAYERS_OF_27B {
            width / attention.heads
        } else {
            attention.head_size
        };
        let divisor = g.keys.optional_number(SCORE_DIVISOR, 1.0..=1e6)?.unwrap_or(usual as f64);
        let attention =
            g.with_head_norms(Attention { scale: divisor.sqrt().recip() as f32, ..attention });
        let [after_attention, after_ffn] =
            ["post_attention_norm", "post_ffw_norm"].map(|it| Some(g.norm(it)));
        g.add_attention(x, attention, after_attention);
        g.add_dense_block(x, Activation::Gelu, after_ffn);
    }
    g.finish_with_logits(x)
}

fn translate(config: &mut Config) -> Result<(), Reason> {
    config.copy(&[("/query_pre_attn_scalar", SCORE_DIVISOR)]);
    config.expect("/hidden_activation", &["gelu_pytorch_tanh"])?;
    config.refuse("/use_bidirectional_attention", "a model that does not write text")
}
