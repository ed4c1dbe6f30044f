//! Models whose weights are all zero, to time kernels on. No kernel's speed depends on values.

use std::path::Path;

use hone_graph::Graph;
use hone_messages::Result;
use hone_models::Checkpoint;
use hone_placement::AttentionRates;
use hone_weights::{Gguf, Metadata, Tensor, TensorType, Value};

const HEAD_SIZE: usize = AttentionRates::HEAD_SIZE;
const VOCABULARY: usize = 256;

/// A Llama.
#[derive(Clone, Copy)]
pub struct ZeroModel {
    pub kind: TensorType,
    pub layers: usize,
    pub width: usize,
    pub ffn: usize,
    pub heads: usize,
}

impl ZeroModel {
    pub const SMALL: Self =
        Self { kind: TensorType::Q4K, layers: 1, width: 256, ffn: 256, heads: 16 };

    pub fn graph(self) -> Result<Graph> {
        let Self { kind, layers, width, ffn, heads } = self;
        let mut metadata = Metadata::default();
        metadata.insert("general.architecture", Value::String("llama".into()));
        metadata.insert("llama.attention.layer_norm_rms_epsilon", Value::Float(1e-5));
        for (key, count) in [
            ("context_length", 1 << 20),
            ("block_count", layers),
            ("attention.head_count", heads),
            ("attention.head_count_kv", heads / 4),
            ("attention.key_length", HEAD_SIZE),
        ] {
            metadata.insert(&format!("llama.{key}"), Value::Integer(count as i64));
        }
        let matrix = |columns: usize, rows: usize| {
            Tensor::new("", kind, &[columns, rows], vec![0; kind.bytes_for(columns * rows)])
        };
        let (norm, queries) =
            (Tensor::from_f32("", &[width], &vec![1.0; width]), heads * HEAD_SIZE);
        let (keys, up) = (matrix(width, queries / 4), matrix(width, ffn));
        // Layers share these bytes, but a device packs a copy for each.
        let layer = [
            ("attn_norm", &norm),
            ("attn_q", &matrix(width, queries)),
            ("attn_k", &keys),
            ("attn_v", &keys),
            ("attn_output", &matrix(queries, width)),
            ("ffn_norm", &norm),
            ("ffn_gate", &up),
            ("ffn_up", &up),
            ("ffn_down", &matrix(ffn, width)),
        ];
        let mut tensors = vec![
            matrix(width, VOCABULARY).renamed("token_embd.weight"),
            norm.clone().renamed("output_norm.weight"),
        ];
        for index in 0..layers {
            let named = |(name, it): &(_, &Tensor)| {
                (*it).clone().renamed(&format!("blk.{index}.{name}.weight"))
            };
            tensors.extend(layer.iter().map(named));
        }
        Ok(Checkpoint::from_gguf(Path::new("the test model"), Gguf { metadata, tensors })?
            .graph()?)
    }
}
