//! Qwen3.8-Flash-Next's folders keep the n-gram table in its layer, and its hash in tensors.

use hone_weights::{Tensor, Value};

use super::Config;

const HASH: [(&str, &str); 3] = [
    ("layer_multipliers", "ple.layer_multipliers"),
    ("ngram_heads_offsets", "ple.head_offsets"),
    ("ngram_heads_vocab_sizes", "ple.head_vocab_sizes"),
];

/// Moves the hash into the keys, and names the table's parts as the model's own.
pub fn take_out(stored: Vec<Tensor>, config: &mut Config) -> Vec<Tensor> {
    let translate = |tensor: Tensor| {
        let Some((_, part)) = tensor.name().split_once(".ple_embedding.") else {
            return Some(tensor);
        };
        if let Some((_, key)) = HASH.iter().find(|it| it.0 == part && tensor.rows() == 1) {
            let numbers = tensor.bytes(0..1).as_chunks().0.iter().map(|&it| i64::from_le_bytes(it));
            config.set(key, Value::Integers(numbers.collect()));
            return None;
        }
        let name = part.replace("ngram_embedding", "per_layer_token_embd").replace("shard_", "");
        Some(tensor.renamed(&name))
    };
    stored.into_iter().filter_map(translate).collect()
}
