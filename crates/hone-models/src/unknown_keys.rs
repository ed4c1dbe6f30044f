//! Refusing a GGUF file for a key that hone does not read. As with a tensor that goes unused,
//! ignoring it could run another model.

use hone_weights::{Metadata, Value};

use crate::Reason;

/// Under an architecture's prefix: those that some family reads.
const READ: &[&str] = &[
    "attention.causal",
    "attention.head_count",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.key_length_swa",
    "attention.layer_norm_epsilon",
    "attention.layer_norm_rms_epsilon",
    "attention.rope_pattern",
    "attention.shared_kv_layers",
    "attention.sliding_window",
    "attention.sliding_window_pattern",
    "block_count",
    "context_length",
    "embedding_length",
    "embedding_length_per_layer_input",
    "expert_count",
    "expert_gating_func",
    "expert_group_count",
    "expert_used_count",
    "expert_weights_norm",
    "expert_weights_scale",
    "final_logit_softcapping",
    "logit_scale",
    "nextn_predict_layers",
    "pooling_type",
    "rope.dimension_count",
    "rope.dimension_count_swa",
    "rope.freq_base",
    "rope.freq_base_swa",
    "rope.global.freq_base",
    "rope.local.freq_base",
    "rope.scale_linear",
    "rope.scaling.factor",
    "rope.scaling.original_context_length",
    "rope.scaling.type",
    "rope.scaling.yarn_attn_factor",
    "rope.scaling.yarn_beta_fast",
    "rope.scaling.yarn_beta_slow",
    "rope.scaling.yarn_ext_factor",
    "rope.scaling.yarn_log_multiplier",
    "rope.scaling.yarn_truncate",
    "shortconv.l_cache",
    "ssm.group_count",
    "ssm.inner_size",
    "ssm.state_size",
    "ssm.time_step_rank",
];
/// Those that only one family reads.
const READ_BY_ONE: [(&str, &[&str]); 3] = [
    (
        "inkling2_loop",
        &[
            "activation.situ_beta",
            "activation.situ_linear_beta",
            "attention.log_scale_alpha",
            "attention.log_scale_floor",
            "attention.qk_clip",
            "attention.relative_clip",
            "attention.relative_extent",
            "attention.relative_length",
            "attn_res.block_size",
            "loop.count",
            "loop.end",
            "loop.start",
        ],
    ),
    ("mistral3", &["attention.temperature_scale"]),
    (
        "qwen4exp",
        &[
            "attention.compress_ratios",
            "attention.indexer.head_count",
            "attention.indexer.key_length",
            "attention.indexer.top_k",
            "hyper_connection.count",
            "hyper_connection.low_rank",
            "ple.conv_kernel",
            "ple.eos_token_id",
            "ple.head_offsets",
            "ple.head_vocab_sizes",
            "ple.heads_per_ngram",
            "ple.image_token_id",
            "ple.layer_multipliers",
            "ple.layers",
            "ple.ngram_size",
        ],
    ),
];
/// The starts of those that repeat what the tensors say, or that concern only images, sound,
/// labels or training.
const HARMLESS: &[&str] = &[
    "attention.recurrent_layers",
    "attention.value_length",
    "audio",
    "classifier.output_labels",
    "expert_feed_forward_length",
    "expert_group_used_count",
    "expert_shared_count",
    "expert_shared_feed_forward_length",
    "feed_forward_length",
    "full_attention_interval",
    "image_token_id",
    "leading_dense_block_count",
    "loop.gate_rank",
    "loop.varying",
    "mm.",
    "mrope_section",
    "n_deepstack_layers",
    "rope.dimension_sections",
    "rope.mrope_",
    "rope.scaling.finetuned",
    "rope.section_order",
    "ssm.conv_kernel",
    "tensor_data_layout",
    "vision",
    "vocab_size",
];
/// Factors, which do nothing at one.
const FACTORS: [&str; 3] = ["embedding_scale", "residual_scale", "rope.scaling.attn_factor"];
/// Other prefixes mostly hold notes on a file's making. With these words they say that a
/// transform was folded into the weights, which the engine must undo.
const TRANSFORMS: [&str; 3] = ["hadamard", "rotation", "rotated"];

pub fn check(metadata: &Metadata, architecture: &str) -> Result<(), Reason> {
    let matters = |(key, value): &(&str, &Value)| {
        let is = |number| metadata.float(key) == Some(number);
        let is_off =
            is(0.0) || matches!(value, Value::Integers(all) if all.iter().all(|&it| it == 0));
        match key.split_once('.') {
            _ if is_off => false,
            Some((prefix, own)) if prefix == architecture => {
                !(READ.contains(&own)
                    || READ_BY_ONE
                        .iter()
                        .any(|(name, keys)| *name == prefix && keys.contains(&own))
                    || HARMLESS.iter().any(|start| own.starts_with(start))
                    || FACTORS.contains(&own) && is(1.0))
            }
            _ => key.split(['.', '_']).any(|word| TRANSFORMS.contains(&word)),
        }
    };
    match metadata.iter().find(matters) {
        Some((key, _)) => Err(Reason::UnknownKey(key.into())),
        None => Ok(()),
    }
}
