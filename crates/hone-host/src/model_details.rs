//! What clients are told of a model's files and weights.

use std::fs;

use hone_graph::Graph;
use hone_loader::weight_summary::{bytes_by_type, parameters};
use hone_models::TextEncoder;
use hone_placement::Shape;
use hone_server::ModelDetails;
use hone_store::model_files;

use crate::ModelConfig;

/// Also for a model that cannot be served.
pub fn of_files(ModelConfig { path, stamp, .. }: &ModelConfig) -> ModelDetails {
    ModelDetails {
        format: if path.is_dir() { "safetensors" } else { "gguf" },
        file_bytes: model_files::size(path),
        modified: fs::metadata(path).and_then(|file| file.modified()).ok(),
        stamp: stamp.clone(),
        ..ModelDetails::default()
    }
}

pub fn of_chat_model(setup: &ModelConfig, graph: &Graph, shape: &Shape) -> ModelDetails {
    ModelDetails {
        architecture: shape.architecture.clone(),
        parameters: shape.parameters,
        layers: shape.layers,
        width: shape.width,
        tensor_type: main_tensor_type(graph),
        ..of_files(setup)
    }
}

pub fn of_encoder(setup: &ModelConfig, encoder: &TextEncoder) -> ModelDetails {
    ModelDetails {
        architecture: encoder.architecture.into(),
        parameters: parameters(&encoder.graph),
        layers: encoder.layers,
        width: encoder.width(),
        tensor_type: main_tensor_type(&encoder.graph),
        ..of_files(setup)
    }
}

fn main_tensor_type(graph: &Graph) -> String {
    let bytes = bytes_by_type(graph);
    bytes.into_iter().max_by_key(|&(_, bytes)| bytes).map(|(name, _)| name).unwrap_or_default()
}
