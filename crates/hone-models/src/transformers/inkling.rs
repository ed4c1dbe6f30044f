//! Inkling's folders, whose names and settings are its makers' own.

use hone_weights::{Tensor, Value};
use serde_json::Value as Json;

use super::names::{Names, look_up};
use super::{Config, TransformersMapping};
use crate::Reason;
use crate::builder::MAX_LAYERS;

pub const MAPPING: TransformersMapping = TransformersMapping {
    defaults: r#"{"tie_word_embeddings": false, "rms_norm_eps": 1e-6}"#,
    translate,
    ..TransformersMapping::plain(&["inkling2_loop", "inkling2_loop_text"])
};

/// The text model's tensors. The others are the image encoder's and a drafter's.
const PREFIX: &str = "model.llm.";
/// Two rows for each looped layer: for its queries and its FFN, and for its keys and its values.
const MESSAGE_QUERIES: [&str; 2] =
    ["middle_cycle_cross_pass_queries", "middle_cycle_cross_pass_kv_queries"];

const OF_MODEL: Names = &[
    ("token_embd", &["embed"]),
    ("token_embd_norm", &["embed_norm"]),
    ("output", &["unembed"]),
    ("output_norm", &["norm"]),
    ("output_res_query", &["attn_res.output_query"]),
];

const OF_LAYER: Names = &[
    ("attn_q_inp_norm", &["q_input_norm"]),
    ("attn_k_inp_norm", &["k_input_norm"]),
    ("attn_v_inp_norm", &["v_input_norm"]),
    ("attn_q", &["attn.wq_du"]),
    ("attn_k", &["attn.wk_dv"]),
    ("attn_v", &["attn.wv_dv"]),
    ("attn_gate", &["attn.gate_attn"]),
    ("attn_sink_proj", &["attn.attn_sink_proj"]),
    ("attn_rel", &["attn.wr_du"]),
    ("attn_rel_bias", &["attn.rel_logits_proj.proj"]),
    ("attn_q_clip", &["attn.q_l2_clip.scale"]),
    ("attn_rel_clip", &["attn.rel_l2_clip.scale"]),
    ("attn_k_conv", &["attn.k_sconv", "attn.k_sconv.static_w"]),
    ("attn_v_conv", &["attn.v_sconv", "attn.v_sconv.static_w"]),
    ("attn_k_conv_proj", &["attn.k_sconv.weight_proj"]),
    ("attn_v_conv_proj", &["attn.v_sconv.weight_proj"]),
    ("attn_output", &["attn.wo_ud"]),
    ("attn_post_conv", &["attn_sconv"]),
    ("ffn_norm", &["mlp_norm"]),
    ("ffn_gate_inp", &["mlp.gate"]),
    ("ffn_post_conv", &["mlp_sconv"]),
];

/// A later one wins. transformers has names of its own for some.
const KEYS: [(&str, &str); 22] = [
    ("/model_max_length", "context_length"),
    ("/unpadded_vocab_size", "vocab_size_unpadded"),
    ("/swa_head_dim", "attention.key_length_swa"),
    ("/sliding_window_size", "attention.sliding_window"),
    ("/d_rel", "attention.relative_length"),
    ("/rel_extent", "attention.relative_extent"),
    ("/rel_l2_clip_threshold", "attention.relative_clip"),
    ("/qk_l2_clip_threshold", "attention.qk_clip"),
    ("/log_scaling_n_floor", "attention.log_scale_floor"),
    ("/log_scaling_alpha", "attention.log_scale_alpha"),
    ("/n_layers_per_attn_res_block", "attn_res.block_size"),
    ("/conv_kernel_size", "shortconv.l_cache"),
    ("/sconv_kernel_size", "shortconv.l_cache"),
    ("/route_scale", "expert_weights_scale"),
    ("/mlp_gate_softcap", "activation.situ_beta"),
    ("/mlp_up_softcap", "activation.situ_linear_beta"),
    ("/loop_layer_index_start", "loop.start"),
    ("/loop_layer_index_end", "loop.end"),
    ("/loop_num_passes", "loop.count"),
    ("/loop_config/core_start", "loop.start"),
    ("/loop_config/core_end", "loop.end"),
    ("/loop_config/num_passes", "loop.count"),
];

fn translate(config: &mut Config) -> Result<(), Reason> {
    config.expect("/scoring_func", &["sigmoid"])?;
    for key in ["use_global_scale", "pre_norm_pre_affine", "final_norm_pre_affine"] {
        config.refuse(&format!("/{key}"), key)?;
    }
    for key in ["use_value_norm_no_gamma", "attn_res_normalize_values"] {
        if config.json[key] == false {
            return Err(Reason::Unsupported(format!("{key} = false")));
        }
    }
    config.copy(&KEYS);
    let json = config.json.clone();
    let layers = json["num_hidden_layers"].as_u64().unwrap_or(0).min(MAX_LAYERS as u64) as usize;
    let slides = |layer: usize| match json["layer_types"][layer].as_str() {
        Some(kind) => kind == "hybrid_sliding",
        None => {
            json["local_layer_ids"].as_array().is_some_and(|it| it.contains(&Json::from(layer)))
        }
    };
    let pattern = (0..layers).map(|layer| slides(layer).into()).collect();
    config.set("attention.sliding_window_pattern", Value::Integers(pattern));
    for (name, key) in [
        ("num_attention_heads", "attention.head_count"),
        ("num_key_value_heads", "attention.head_count_kv"),
    ] {
        let sliding = json[format!("swa_{name}")].as_i64();
        let count = |layer| sliding.filter(|_| slides(layer)).or(json[name].as_i64()).unwrap_or(0);
        config.set(key, Value::Integers((0..layers).map(count).collect()));
    }
    Ok(())
}

/// The tensors as a GGUF file has them. One that is unknown or of the wrong shape keeps its name,
/// and is reported.
pub fn as_in_gguf(stored: &[Tensor], config: &Config) -> Vec<Tensor> {
    let find = |name: &str| stored.iter().find(|it| it.name().strip_prefix(PREFIX) == Some(name));
    let loop_start = config.metadata.integer(&format!("{}.loop.start", config.architecture));
    let translate = |tensor: &Tensor| {
        let name = tensor.name().strip_prefix(PREFIX)?;
        let translated = match name.split_once(".mlp.experts.") {
            Some((layer, part)) => {
                experts(tensor, layer, part, |end| find(&format!("{name}{end}")))
            }
            None if name == MESSAGE_QUERIES[0] => {
                message_queries(tensor, find(MESSAGE_QUERIES[1]), loop_start)
            }
            None if name == MESSAGE_QUERIES[1] => Some(Vec::new()),
            None => gguf_name(name).map(|own| vec![rearranged(tensor, name).renamed(&own)]),
        };
        Some(translated.unwrap_or_else(|| vec![tensor.clone()]))
    };
    stored.iter().filter_map(translate).flatten().collect()
}

fn gguf_name(name: &str) -> Option<String> {
    let stem = name.strip_suffix(".weight").unwrap_or(name);
    let (layer, part) = match Vec::from_iter(stem.splitn(3, '.'))[..] {
        // The first layer's attention has none.
        ["attn_res", "attn_queries", at] => {
            (at.parse::<u16>().ok()?.checked_add(1)?, "attn_res_query")
        }
        ["attn_res", "mlp_queries", at] => (at.parse().ok()?, "ffn_res_query"),
        ["layers", at, "mlp.gate.bias"] => return Some(format!("blk.{at}.exp_probs_b.bias")),
        ["layers", at, part] => (at.parse().ok()?, look_up(OF_LAYER, part)),
        _ => return Some(format!("{}.weight", look_up(OF_MODEL, stem))),
    };
    let Some((input, matrix)) = part.strip_prefix("controllers.").and_then(|it| it.split_once('.'))
    else {
        return Some(format!("blk.{layer}.{part}.weight"));
    };
    let input = look_up(&[("q", &["attn"]), ("ffn", &["mlp"])], input);
    Some(format!("blk.{layer}.loop_{input}_ctrl_{}.weight", matrix.strip_suffix("_weight")?))
}

/// The bias by distance lies transposed. So do the taps of a convolution that varies, newest first.
fn rearranged(tensor: &Tensor, name: &str) -> Tensor {
    let is_reversed = name.ends_with(".static_w");
    if !is_reversed && !name.ends_with(".rel_logits_proj.proj") {
        return tensor.clone();
    }
    let (values, columns, rows) = (tensor.to_f32(), tensor.columns(), tensor.rows());
    let source = |row: usize| if is_reversed { rows - 1 - row } else { row };
    let turned = (0..values.len()).map(|at| values[source(at % rows) * columns + at / rows]);
    Tensor::from_f32(name, &[rows, columns], &Vec::from_iter(turned))
}

fn message_queries(
    outer: &Tensor,
    inner: Option<&Tensor>,
    start: Option<i64>,
) -> Option<Vec<Tensor>> {
    let (inner, width) = (inner.filter(|it| it.shape() == outer.shape())?, outer.columns());
    let (start, outer, inner) = (usize::try_from(start?).ok()?, outer.to_f32(), inner.to_f32());
    let pairs = outer.chunks_exact(2 * width.max(1)).zip(inner.chunks(2 * width.max(1)));
    let of_layer = |(at, (outer, inner)): (usize, (&[f32], &[f32]))| {
        let rows = [&outer[..width], inner, &outer[width..]].concat();
        Tensor::from_f32(&format!("blk.{}.loop_msg_query.weight", start + at), &[width, 4], &rows)
    };
    Some(pairs.enumerate().map(of_layer).collect())
}

/// `w13` has the gate's rows in turn with those that they gate. `beside` finds a matrix's scales by
/// the ends of their names: NVFP4 has three kinds, and MXFP8 only the first.
fn experts<'a>(
    tensor: &Tensor,
    layer: &str,
    part: &str,
    beside: impl Fn(&str) -> Option<&'a Tensor>,
) -> Option<Vec<Tensor>> {
    let parts: &[&str] = match part.split_once("_weight")? {
        ("w13", "") => &["gate", "up"],
        ("w2", "") => &["down"],
        ("w13" | "w2", "_scale" | "_amax" | "_outer_scale_denominator") => &[],
        _ => return None,
    };
    let (layer, step) = (layer.strip_prefix("layers.")?, parts.len());
    let matrix = |(first, part)| {
        let matrix = match (beside("_scale"), beside("_amax")) {
            (Some(scales), Some(largest)) => {
                let divisor = *beside("_outer_scale_denominator")?.to_f32().first()?;
                let factors = Vec::from_iter(largest.to_f32().into_iter().map(|it| it / divisor));
                Tensor::from_nvfp4(tensor, scales, first, step)?.scaled(&factors)?
            }
            (Some(scales), None) => Tensor::from_mxfp8(tensor, scales, first, step)?,
            _ => tensor.alternate_rows(first, step)?,
        };
        Some(matrix.renamed(&format!("blk.{layer}.ffn_{part}_exps.weight")))
    };
    parts.iter().enumerate().map(matrix).collect()
}
