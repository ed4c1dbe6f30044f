//! Qwen2 and Qwen3: Llama with biases, or with a norm for each query and key head, and experts.

use hone_graph::{Activation, Attention, CacheFormat, Graph, Pairing, Scoring, Value};

use crate::Reason;
use crate::builder::{ModelBuilder, require_causal};
use crate::family::{EncoderFamily, Family};
use crate::transformers::{Config, TransformersMapping};

/// Its keys have biases a hundred times their size, which would take most of a byte's range.
pub const QWEN2: Family = family("qwen2", &["qwen2"], CacheFormat::F16);
pub const QWEN3: Family = family("qwen3", &["qwen3"], CacheFormat::K8V4);
pub const QWEN3_MOE: Family = family("qwen3moe", &["qwen3_moe"], CacheFormat::K8V4);
/// Qwen3-Embedding and Qwen3-Reranker.
pub const QWEN3_ENCODER: EncoderFamily = EncoderFamily { name: QWEN3.name, describe: encode };

const fn family(name: &'static str, types: &'static [&str], cache_format: CacheFormat) -> Family {
    Family {
        name,
        describe,
        cache_format,
        transformers: TransformersMapping { translate, ..TransformersMapping::plain(types) },
    }
}

fn describe(mut g: ModelBuilder) -> Result<Graph, Reason> {
    let x = layers(&mut g)?;
    g.finish_with_logits(x)
}

fn encode(g: &mut ModelBuilder) -> Result<Value, Reason> {
    require_causal(g.keys)?;
    let x = layers(g)?;
    g.enter(None);
    g.ignore("output.weight");
    let norm = g.norm("output_norm");
    Ok(g.rms_norm(x, norm))
}

fn layers(g: &mut ModelBuilder) -> Result<Value, Reason> {
    let x = g.embedding(1.0);
    for layer in g.layers()? {
        g.enter_layer(layer, x);
        let attention = g.attention(Pairing::Halves)?;
        let attention = if g.keys.architecture == QWEN2.name {
            let biases = ["attn_q.bias", "attn_k.bias", "attn_v.bias"].map(|it| Some(g.tensor(it)));
            Attention { biases, ..attention }
        } else {
            g.with_head_norms(attention)
        };
        g.add_attention(x, attention, None);

        if g.keys.architecture == QWEN3_MOE.name {
            let router = g.router(Scoring::Softmax)?;
            g.add_expert_block(x, "ffn_norm", router, Activation::Silu, None);
        } else {
            g.add_dense_block(x, Activation::Silu, None);
        }
    }
    Ok(x)
}

fn translate(config: &mut Config) -> Result<(), Reason> {
    config.refuse("/use_sliding_window", "Qwen with sliding windows")
}
