//! Presents a transformers folder under GGUF's names. Only matrices that are stored in
//! another form are copied.

mod bert;
mod config;
mod gpt_oss;
pub mod inkling;
mod names;
mod ngram_table;
mod rope;
mod text_encoder;

use std::collections::BTreeMap;
use std::path::Path;

use hone_graph::GraphError;
use hone_weights::{Gguf, Packing, Tensor, read_json, safetensors};

pub use self::config::{Config, TransformersMapping};
pub use self::text_encoder::{open as open_encoder, purpose};
use crate::builder::missing;
use crate::families::FAMILIES;
use crate::family::Family;
use crate::{ModelError, Reason};

const HEAD: &str = "output.weight";

pub fn open(folder: &Path) -> Result<Gguf, ModelError> {
    let path = folder.join("config.json");
    let json = read_json(&path)?;
    // Inkling's tensors say themselves what they are.
    let is_inkling = inkling::MAPPING.types.iter().any(|&kind| json["model_type"] == kind);
    let packing = if is_inkling { None } else { packing(&json).map_err(|it| it.at(&path))? };
    let (family, mut config) = configure(json).map_err(|reason| reason.at(&path))?;
    let mut stored = safetensors::open_packed(folder, packing.as_ref())?;
    if family.name == "gpt-oss" {
        stored = gpt_oss::plain_experts(&stored);
    } else if is_inkling {
        stored = inkling::as_in_gguf(&stored, &config);
    }
    let stored = ngram_table::take_out(stored, &mut config);
    let mut tensors =
        translate(stored, &family.transformers).map_err(|reason| reason.at(folder))?;
    match config.json["tie_word_embeddings"].as_bool() {
        Some(true) => tensors.retain(|tensor| tensor.name() != HEAD),
        Some(false) if tensors.iter().all(|it| it.name() != HEAD) => tensors.push(missing(HEAD)),
        _ => {}
    }
    tensors.extend(config.rope_divisors);
    Ok(Gguf { metadata: config.metadata, tensors })
}

fn configure(json: serde_json::Value) -> Result<(&'static Family, Config), Reason> {
    let kind =
        json["model_type"].as_str().ok_or_else(|| Reason::MissingKey("model_type".into()))?;
    let family = FAMILIES.into_iter().find(|family| family.transformers.types.contains(&kind));
    let family = family.ok_or_else(|| Reason::Architecture(kind.into()))?;
    Ok((family, Config::translate(json, family.name, &family.transformers)?))
}

fn packing(json: &serde_json::Value) -> Result<Option<Packing>, Reason> {
    Packing::of(json).map_err(Reason::Unsupported)
}

/// MLX keeps a convolution's taps before its single input channel.
fn is_mlx_convolution(tensor: &Tensor) -> bool {
    let is_convolution =
        [".conv1d.weight", ".conv.weight"].iter().any(|it| tensor.name().ends_with(it));
    is_convolution && matches!(tensor.shape(), [1, _, _])
}

fn translate(stored: Vec<Tensor>, folder: &TransformersMapping) -> Result<Vec<Tensor>, Reason> {
    let (mut tensors, mut stacks) =
        (Vec::new(), BTreeMap::<String, BTreeMap<usize, Tensor>>::new());
    // In the families with convolutions, MLX also adds the one to zero-centred norms.
    let norms_have_one = stored.iter().any(is_mlx_convolution);
    let lacks_one = |name: &str| !norms_have_one && (folder.is_zero_centred)(name);
    for tensor in stored {
        let Some((name, expert)) = names::translate(tensor.name(), folder) else { continue };
        let mapped = |change: fn(f32) -> f32| {
            let values: Vec<f32> = tensor.to_f32().into_iter().map(change).collect();
            Tensor::from_f32(&name, tensor.shape(), &values)
        };
        match (expert, tensor.rows()) {
            (Some(expert), _) => _ = stacks.entry(name).or_default().insert(expert, tensor),
            (_, 1) if name.ends_with(".ssm_a") => tensors.push(mapped(|log| -log.exp())),
            (_, 1) if name.contains("norm") && lacks_one(&name) => {
                tensors.push(mapped(|weight| weight + 1.0));
            }
            _ if is_mlx_convolution(&tensor) => {
                tensors.push(Tensor::from_f32(&name, &tensor.shape()[1..], &tensor.to_f32()));
            }
            _ => tensors.push(tensor.renamed(&name)),
        }
    }
    for (name, experts) in stacks {
        let is_whole = experts.keys().copied().eq(0..experts.len());
        let stack =
            Tensor::stack(&name, &Vec::from_iter(experts.into_values())).filter(|_| is_whole);
        let problem = format!("some experts of {name} are missing, or differ in shape or type");
        tensors.push(stack.ok_or(GraphError::new(problem))?);
    }
    Ok(tensors)
}
