//! Llama: a pre-norm decoder of grouped-query attention and a gated FFN.

use hone_graph::{Activation, CacheFormat, Graph};

use crate::Reason;
use crate::builder::{ModelBuilder, ROPE_PATTERN};
use crate::family::Family;
use crate::transformers::TransformersMapping;

pub const LLAMA: Family = Family {
    name: "llama",
    describe,
    cache_format: CacheFormat::K8V4,
    transformers: TransformersMapping::plain(&["llama", "idefics3", "smolvlm"]),
};

fn describe(g: ModelBuilder) -> Result<Graph, Reason> {
    if g.keys.optional_count("expert_count", 0..=usize::MAX)? > Some(0) {
        return Err(Reason::Architecture("llama with experts".into()));
    }
    decoder(g, |_| true)
}

/// `rotates` tells whether the layer with this number has RoPE, unless the file says.
pub fn decoder(mut g: ModelBuilder, rotates: fn(usize) -> bool) -> Result<Graph, Reason> {
    let pairing = g.llama_pairing();

    let x = g.embedding(1.0);
    for layer in g.layers()? {
        g.enter_layer(layer, x);
        let mut attention = g.attention(pairing)?;
        if !rotates(layer) && !g.keys.has(ROPE_PATTERN) {
            attention.rope.frequencies.clear();
        }
        g.add_attention(x, attention, None);
        g.add_dense_block(x, Activation::Silu, None);
    }
    g.finish_with_logits(x)
}
