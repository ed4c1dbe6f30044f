//! SmolLM3: Llama, with no rotation in every fourth layer.

use hone_graph::{CacheFormat, Graph};

use super::llama;
use crate::Reason;
use crate::builder::ModelBuilder;
use crate::family::Family;
use crate::transformers::{Config, TransformersMapping};

pub const SMOLLM3: Family = Family {
    name: "smollm3",
    describe,
    cache_format: CacheFormat::K8V4,
    transformers: TransformersMapping {
        defaults: DEFAULTS,
        translate,
        ..TransformersMapping::plain(&["smollm3"])
    },
};

const DEFAULTS: &str = r#"{"no_rope_layer_interval": 4, "num_key_value_heads": 4, "rms_norm_eps": 1e-6, "rope_theta": 2e6}"#;
/// Older GGUF files do not state it.
const INTERVAL: usize = 4;

fn describe(g: ModelBuilder) -> Result<Graph, Reason> {
    llama::decoder(g, rotates)
}

fn rotates(layer: usize) -> bool {
    !(layer + 1).is_multiple_of(INTERVAL)
}

fn translate(config: &mut Config) -> Result<(), Reason> {
    let is_usual = match config.json["no_rope_layers"].as_array() {
        // Despite its name, the list has a 1 for each layer that rotates.
        Some(listed) => {
            listed.iter().enumerate().all(|(layer, it)| *it == u8::from(rotates(layer)))
        }
        None => config.json["no_rope_layer_interval"] == INTERVAL,
    };
    if !is_usual {
        return Err(Reason::Unsupported("no_rope_layers other than every fourth".into()));
    }
    config.refuse("/use_sliding_window", "SmolLM3 with a sliding window")
}
