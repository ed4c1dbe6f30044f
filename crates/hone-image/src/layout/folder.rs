//! What an `mmproj` file would say of the encoder in a transformers folder.

use std::path::Path;

use hone_weights::{FileError, Metadata, Value, read_json, read_optional_json};
use serde_json::{Value as Json, json};

/// Paths in the folder's settings, with their keys under `clip.vision`. A later one wins.
const KEYS: [(&str, &str); 21] = [
    ("/vision/patch_size", "patch_size"),
    ("/vision/image_size", "image_size"),
    ("/vision/num_hidden_layers", "block_count"),
    ("/vision/depth", "block_count"),
    ("/vision/num_attention_heads", "attention.head_count"),
    ("/vision/num_heads", "attention.head_count"),
    ("/vision/num_key_value_heads", "attention.head_count_kv"),
    ("/vision/layer_norm_eps", "attention.layer_norm_epsilon"),
    ("/vision/rms_norm_eps", "attention.layer_norm_epsilon"),
    ("/vision/rope_parameters/rope_theta", "rope.freq_base"),
    ("/vision/hidden_act", "activation"),
    ("/vision/hidden_activation", "activation"),
    ("/vision/spatial_merge_size", "spatial_merge_size"),
    ("/vision/pooling_kernel_size", "projector.scale_factor"),
    ("/model/scale_factor", "projector.scale_factor"),
    ("/processor/size/longest_edge", "preproc_image_size"),
    ("/processor/size/shortest_edge", "image_min_pixels"),
    ("/processor/size/longest_edge", "image_max_pixels"),
    ("/processor/max_pixels", "image_max_pixels"),
    ("/processor/image_mean", "image_mean"),
    ("/processor/image_std", "image_std"),
];

pub fn metadata(folder: &Path) -> Result<Option<Metadata>, FileError> {
    let model = read_json(&folder.join("config.json"))?;
    let (kind, mean, deviation) = match model["model_type"].as_str() {
        _ if !model["vision_config"].is_object() => return Ok(None),
        Some("idefics3" | "smolvlm") => ("idefics3", 0.5, 0.5),
        Some("qwen3_5" | "qwen3_5_moe" | "qwen4_exp") => ("qwen3vl_merger", 0.5, 0.5),
        Some("gemma4") => ("gemma4v", 0.0, 1.0),
        Some("gemma4_unified") => ("gemma4uv", 0.0, 1.0),
        _ => return Ok(None),
    };
    let mut metadata = Metadata::default();
    let mut set = |key: &str, value| metadata.insert(&format!("clip.vision.{key}"), value);
    set("projector_type", Value::String(kind.into()));
    set("image_mean", Value::Floats(vec![mean; 3]));
    set("image_std", Value::Floats(vec![deviation; 3]));
    set("attention.layer_norm_epsilon", Value::Float(1e-6));

    let settings =
        json!({"model": model, "vision": model["vision_config"], "processor": processor(folder)?});
    for (path, key) in KEYS {
        settings.pointer(path).and_then(value).into_iter().for_each(|value| set(key, value));
    }
    let number = |path| settings.pointer(path).and_then(Json::as_f64);
    if let Some(rows) = number("/processor/max_soft_tokens") {
        let cell = number("/vision/patch_size").unwrap_or(0.0)
            * number("/vision/pooling_kernel_size").unwrap_or(3.0);
        set("image_max_pixels", Value::Integer((rows * cell * cell) as i64));
    }
    if let (Some(tile), Json::Bool(false)) =
        (number("/vision/image_size"), &settings["processor"]["do_image_splitting"])
    {
        set("preproc_image_size", Value::Integer(tile as i64));
    }
    Ok(Some(metadata))
}

/// Newer folders keep these settings inside those of the whole processor.
fn processor(folder: &Path) -> Result<Json, FileError> {
    let read = |name| read_optional_json(&folder.join(name));
    match &read("processor_config.json")?["image_processor"] {
        Json::Null => read("preprocessor_config.json"),
        nested => Ok(nested.clone()),
    }
}

fn value(json: &Json) -> Option<Value> {
    match json {
        Json::Number(it) => it.as_i64().map(Value::Integer).or(it.as_f64().map(Value::Float)),
        Json::String(it) => Some(Value::String(it.clone())),
        Json::Array(all) => all.iter().map(Json::as_f64).collect::<Option<_>>().map(Value::Floats),
        _ => None,
    }
}
