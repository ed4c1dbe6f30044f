//! Mistral 3, as in Devstral Small 2: Llama with YaRN, and scores that grow with each further
//! multiple of the original window.

use hone_graph::{Activation, Attention, CacheFormat, Graph, ScaleGrowth};

use crate::Reason;
use crate::builder::{ModelBuilder, ORIGINAL_WINDOW};
use crate::family::Family;
use crate::transformers::{Config, TransformersMapping};

pub const MISTRAL3: Family = Family {
    name: "mistral3",
    describe,
    cache_format: CacheFormat::K8V4,
    transformers: TransformersMapping {
        translate,
        ..TransformersMapping::plain(&["mistral3", "ministral3"])
    },
};

fn describe(mut g: ModelBuilder) -> Result<Graph, Reason> {
    let pairing = g.llama_pairing();
    let scale_growth = match g.keys.optional_number("attention.temperature_scale", 0.0..=10.0)? {
        None | Some(0.0) => None,
        Some(rate) => {
            let period = g.keys.count(ORIGINAL_WINDOW, 1..=1 << 27)?;
            Some(ScaleGrowth { rate: rate as f32, period })
        }
    };

    let x = g.embedding(1.0);
    for layer in g.layers()? {
        g.enter_layer(layer, x);
        let attention = Attention { scale_growth, ..g.attention(pairing)? };
        g.add_attention(x, attention, None);
        g.add_dense_block(x, Activation::Silu, None);
    }
    g.finish_with_logits(x)
}

fn translate(config: &mut Config) -> Result<(), Reason> {
    // A folder with an image encoder is a `mistral3` whatever its text model is.
    config.expect("/model_type", &["ministral3", "mistral"])?;
    config.refuse("/sliding_window", "mistral3 with a sliding window")
}
