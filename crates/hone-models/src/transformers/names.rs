//! GGUF's names for the tensors of a transformers folder.

use super::TransformersMapping;

/// What the text model's names may start with. The first that fits counts.
const PREFIXES: [&str; 6] = [
    "model.language_model.",
    "model.text_model.",
    "language_model.model.",
    "language_model.",
    "model.",
    "backbone.",
];
/// Parts of the names of what is not needed for text: other senses, the MTP block,
/// and rotary frequencies, which follow from the configuration.
const UNUSED: [&str; 7] =
    ["vision", "visual", "connector", "audio", "multi_modal", "mtp.", "inv_freq"];

/// What follows an FP8 matrix's name in those of its factors, in folders and in GGUF.
const FP8_FACTORS: [(&str, &str); 2] =
    [(".weight_scale_inv", ".scale"), (".activation_scale", ".input_scale")];

/// GGUF's name, and the folders' names for it. A `.weight` or `.bias` after them is kept.
pub type Names = &'static [(&'static str, &'static [&'static str])];

const OF_MODEL: Names = &[
    ("token_embd", &["embed_tokens", "embeddings"]),
    ("output_norm", &["norm", "norm_f", "embedding_norm"]),
    ("output", &["lm_head"]),
    ("per_layer_token_embd", &["embed_tokens_per_layer"]),
    ("per_layer_model_proj", &["per_layer_model_projection"]),
    ("per_layer_proj_norm", &["per_layer_projection_norm"]),
    ("output_hc_norm", &["hyper_connection_mixer.hc_norm"]),
    ("output_hc_down", &["hyper_connection_mixer.input_mix_weight_down"]),
    ("output_hc_up", &["hyper_connection_mixer.input_mix_weight_up"]),
];

const OF_LAYER: Names = &[
    ("attn_norm", &["input_layernorm", "operator_norm", "norm"]),
    ("post_attention_norm", &["post_operator_norm"]),
    ("ffn_norm", &["pre_feedforward_layernorm"]),
    ("post_ffw_norm", &["post_feedforward_layernorm", "post_ffn_norm"]),
    ("attn_q", &["self_attn.q_proj", "mixer.q_proj"]),
    ("attn_k", &["self_attn.k_proj", "mixer.k_proj"]),
    ("attn_v", &["self_attn.v_proj", "mixer.v_proj"]),
    ("attn_output", &["self_attn.o_proj", "self_attn.out_proj", "mixer.o_proj"]),
    ("attn_q_norm", &["self_attn.q_norm", "self_attn.q_layernorm"]),
    ("attn_k_norm", &["self_attn.k_norm", "self_attn.k_layernorm"]),
    ("attn_gate", &["self_attn.gate_proj", "linear_attn.in_proj_z"]),
    ("attn_sinks.weight", &["self_attn.sinks"]),
    // FFNs and experts.
    ("ffn_gate", &["mlp.gate_proj", "feed_forward.gate_proj", "feed_forward.w1"]),
    ("ffn_up", &["mlp.up_proj", "feed_forward.up_proj", "feed_forward.w3", "mixer.up_proj"]),
    (
        "ffn_down",
        &["mlp.down_proj", "feed_forward.down_proj", "feed_forward.w2", "mixer.down_proj"],
    ),
    ("ffn_gate_inp", &["mlp.gate", "feed_forward.gate", "mixer.gate", "router.proj", "mlp.router"]),
    ("exp_probs_b.bias", &["feed_forward.expert_bias", "mixer.gate.e_score_correction_bias"]),
    ("ffn_gate_shexp", &["mlp.shared_expert.gate_proj"]),
    ("ffn_up_shexp", &["mlp.shared_expert.up_proj", "mixer.shared_experts.up_proj"]),
    ("ffn_down_shexp", &["mlp.shared_expert.down_proj", "mixer.shared_experts.down_proj"]),
    ("ffn_gate_inp_shexp", &["mlp.shared_expert_gate"]),
    // Recurrent layers.
    ("attn_qkv", &["linear_attn.in_proj_qkv"]),
    ("ssm_alpha", &["linear_attn.in_proj_a"]),
    ("ssm_beta", &["linear_attn.in_proj_b"]),
    ("ssm_ba", &["linear_attn.in_proj_ba"]),
    ("ssm_in", &["mixer.in_proj", "linear_attn.in_proj_qkvz"]),
    ("ssm_conv1d", &["linear_attn.conv1d", "mixer.conv1d"]),
    ("ssm_a", &["linear_attn.A_log", "mixer.A_log"]),
    ("ssm_d", &["mixer.D"]),
    ("ssm_dt.bias", &["linear_attn.dt_bias", "mixer.dt_bias"]),
    ("ssm_norm", &["linear_attn.norm", "mixer.norm"]),
    ("ssm_out", &["linear_attn.out_proj", "mixer.out_proj"]),
    ("shortconv.in_proj", &["conv.in_proj"]),
    ("shortconv.conv", &["conv.conv"]),
    ("shortconv.out_proj", &["conv.out_proj"]),
    // Qwen3.8-Flash-Next.
    ("hc_attn_norm", &["attn_hyper_connection.hc_norm"]),
    ("hc_attn_down", &["attn_hyper_connection.input_mix_weight_down"]),
    ("hc_attn_up", &["attn_hyper_connection.input_mix_weight_up"]),
    ("hc_attn_inject", &["attn_hyper_connection.block_inject_weight"]),
    ("hc_ffn_norm", &["mlp_hyper_connection.hc_norm"]),
    ("hc_ffn_down", &["mlp_hyper_connection.input_mix_weight_down"]),
    ("hc_ffn_up", &["mlp_hyper_connection.input_mix_weight_up"]),
    ("hc_ffn_inject", &["mlp_hyper_connection.block_inject_weight"]),
    ("indexer.qk_proj", &["self_attn.indexer.index_qk_proj"]),
    ("indexer.q_norm", &["self_attn.indexer.q_layernorm"]),
    ("indexer.k_norm", &["self_attn.indexer.k_layernorm"]),
    ("ple_key", &["ple.key_proj"]),
    ("ple_value", &["ple.value_proj"]),
    ("ple_norm_key", &["ple.norm_key"]),
    ("ple_norm_query", &["ple.norm_query"]),
    ("ple_norm_conv", &["ple.norm_conv"]),
    ("ple_conv1d", &["ple.conv1d"]),
    // Gemma 4.
    ("layer_output_scale.weight", &["layer_scalar"]),
    ("inp_gate", &["per_layer_input_gate"]),
    ("proj", &["per_layer_projection"]),
    ("post_norm", &["post_per_layer_input_norm"]),
    ("pre_ffw_norm_2", &["pre_feedforward_layernorm_2"]),
    ("post_ffw_norm_1", &["post_feedforward_layernorm_1"]),
    ("post_ffw_norm_2", &["post_feedforward_layernorm_2"]),
    ("ffn_gate_inp.scale", &["router.scale"]),
    ("ffn_down_exps.scale", &["router.per_expert_scale"]),
];

/// Each is one tensor for each expert, or one for all.
const OF_EXPERTS: Names = &[
    ("ffn_gate_exps", &["gate_proj", "w1"]),
    ("ffn_up_exps", &["up_proj", "w3", "fc1"]),
    ("ffn_down_exps", &["down_proj", "w2", "fc2"]),
    ("ffn_gate_up_exps", &["gate_up_proj"]),
];

/// The name in GGUF, with the expert's number if the tensor is just one's. `None` if it is unused.
/// An unknown name is kept, so that it can be reported.
pub fn translate(name: &str, folder: &TransformersMapping) -> Option<(String, Option<usize>)> {
    if UNUSED.iter().any(|part| name.contains(part)) {
        return None;
    }
    for (stored, own) in FP8_FACTORS {
        if let Some(matrix) = name.strip_suffix(stored) {
            let (matrix, expert) = translate(matrix, folder)?;
            return Some((matrix + own, expert));
        }
    }
    let name = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let suffix = [".weight", ".bias"].into_iter().find(|it| name.ends_with(it)).unwrap_or("");
    let stem = &name[..name.len() - suffix.len()];
    let Some((layer, stem)) = stem.strip_prefix("layers.").and_then(|it| it.split_once('.')) else {
        return Some((format!("{}{suffix}", look_up(OF_MODEL, stem)), None));
    };
    // MLX calls a stack of experts a switch.
    let marks = ["switch_mlp.", "switch_glu.", "experts."];
    let of_experts = marks.into_iter().find_map(|mark| stem.split_once(mark));
    let Some((_, part)) = of_experts.filter(|it| !it.0.ends_with("shared_")) else {
        let is_ambiguous = stem == "post_attention_layernorm";
        let part = if is_ambiguous { folder.norm_after_attention } else { look_up(OF_LAYER, stem) };
        return Some((format!("blk.{layer}.{part}{suffix}"), None));
    };
    let (expert, part) = part.split_once('.').unwrap_or(("", part));
    let suffix = if suffix.is_empty() { ".weight" } else { suffix };
    Some((format!("blk.{layer}.{}{suffix}", look_up(OF_EXPERTS, part)), expert.parse().ok()))
}

pub fn look_up(names: Names, stem: &str) -> &str {
    names.iter().find(|(_, stored)| stored.contains(&stem)).map_or(stem, |(name, _)| name)
}
