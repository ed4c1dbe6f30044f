//! What `hone show` says of an embedding or reranking model.

use hone_catalog::TextEncoderEntry;
use hone_loader::{TextEncoderPlan, weight_summary};
use hone_messages::Result;
use hone_settings::{Config, LoadSettings};
use hone_store::Model;
use serde_json::json;

use super::show_fact::{Fact, count, size, tensor_types, text};

pub fn of_file(model: &Model, flags: &LoadSettings) -> Result<Vec<Fact>> {
    let plan = TextEncoderPlan::new(model, Config::read()?.resolve(Some(&model.id), flags))?;
    let TextEncoderPlan { encoder, layout, .. } = &plan;
    let (graph, purpose) = (&encoder.graph, encoder.purpose());
    let parameters = weight_summary::parameters(graph);
    let mut facts = vec![
        text("id", "Model", &model.id),
        text("path", "Path", model.path.display()),
        ("purpose", "Purpose", json!(purpose), format!("{purpose}, for {}", purpose.route())),
        text("architecture", "Architecture", encoder.architecture),
        (
            "parameters",
            "Parameters",
            json!(parameters),
            format!("{:.0} M", parameters as f64 / 1e6),
        ),
        count("layers", "Layers", encoder.layers),
        count("vocabulary", "Vocabulary", graph.vocabulary()),
        tensor_types(graph),
        size("weight_bytes", "Weights", graph.weight_bytes()),
        ("device", "Device", json!(layout.main().device.backend), layout.devices()),
        count("context_length", "Window", layout.window),
        count("longest_context_length", "Longest window", encoder.longest),
        size("full_window_memory_bytes", "Memory", plan.budget().least),
    ];
    if purpose == hone_embed::Purpose::Embedding {
        let normalizes = if encoder.normalizes { "yes" } else { "no" }.into();
        facts.extend([
            count("dimensions", "Dimensions", encoder.width()),
            text("pooling", "Pooling", format!("{:?}", encoder.pooling()).to_lowercase()),
            ("normalizes", "Of length one", json!(encoder.normalizes), normalizes),
        ]);
    }
    Ok(facts)
}

pub fn of_download(entry: &TextEncoderEntry) -> Vec<Fact> {
    vec![
        text("id", "Model", &entry.id),
        ("path", "Path", json!(null), format!("not here; `hone pull {}` fetches it", entry.id)),
        text("purpose", "Purpose", &entry.purpose),
        text("repo", "Repository", &entry.repo),
        text("licence", "Licence", &entry.licence),
    ]
}
