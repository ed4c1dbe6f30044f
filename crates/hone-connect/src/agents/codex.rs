//! Codex. It offers its patch tool only to a model that has a catalogue entry.

use serde_json::{Value, json};

use crate::agent::{Agent, LaunchMode, LaunchOverrides, TIMEOUT_SECONDS};
use crate::format::toml::inline;
use crate::{Key, KeyContext, Ownership, ServedModel};

pub const AGENT: Agent = Agent {
    name: "codex",
    title: "Codex",
    program: "codex",
    min_window: 32_000,
    notes: |_| vec!["Codex lists only hone's models until you disconnect."],
    files: |environment| {
        let folder = environment.path_or("CODEX_HOME", ".codex");
        vec![folder.join("config.toml"), folder.join("hone-models.json")]
    },
    keys,
    launch: LaunchMode::Overlay(|_, _, layers| {
        let settings = layers[0].keys.as_object().into_iter().flatten();
        let flags =
            settings.filter_map(|(key, value)| Some(format!("--config={key}={}", inline(value)?)));
        LaunchOverrides { arguments: flags.map(Into::into).collect(), variables: Vec::new() }
    }),
};

const SIDE_MODELS: [&str; 4] = [
    "review_model",
    "agents.default_subagent_model",
    "memories.extract_model",
    "memories.consolidation_model",
];

/// A catalogue entry replaces Codex's own prompt.
const INSTRUCTIONS: &str = "You are a coding agent in Codex, working in the user's terminal and \
workspace. Keep going until the task is done. Read the relevant files before you change them, and \
follow their conventions and any AGENTS.md. Use the shell to search, build and test, and \
apply_patch to edit. Keep changes small, leave the user's other work alone, and run no destructive \
command unless asked. End with a short account of what you changed and what you checked.";

fn keys(context: &KeyContext) -> Vec<Vec<Key>> {
    let target = context.target;
    let mut entry = json!({
        "name": "hone",
        "base_url": target.openai_url(),
        "wire_api": "responses",
        "stream_idle_timeout_ms": TIMEOUT_SECONDS * 1000,
    });
    if let Some(key) = &target.api_key {
        entry["http_headers"] = json!({"Authorization": format!("Bearer {key}")});
    }
    let settings = vec![
        context.model_key(&["model"], ""),
        Key::new(&["model_provider"], "hone"),
        Key::new(&["model_context_window"], declared_window(&target.model)),
        Key::new(&["model_catalog_json"], context.paths[1].to_string_lossy()),
        Key::provider(&["model_providers"], entry),
    ];
    // These go to hone too, which has no model by such a name.
    let settings = context.with_edits(settings, 0, |it| context.redirect(it, &SIDE_MODELS, ""));
    vec![
        settings,
        vec![Key::new(&["models"], catalogue(target.models())).with_ownership(Ownership::Whole)],
    ]
}

/// The `models` of Codex's catalogue, which it reads from a file or from a server.
pub fn catalogue<'a>(models: impl Iterator<Item = &'a ServedModel>) -> Value {
    models.enumerate().map(catalogue_entry).collect()
}

/// The most tokens of one tool result.
fn result_limit(model: &ServedModel) -> usize {
    (model.window / 8).min(10_000)
}

/// Codex cannot recover from an overflow, so it must compact while a reply and a result still fit.
fn declared_window(model: &ServedModel) -> usize {
    model.window - 2 * result_limit(model)
}

fn catalogue_entry((priority, model): (usize, &ServedModel)) -> Value {
    let entry = json!({
        "slug": model.id,
        "display_name": model.id,
        "supported_reasoning_levels": [],
        "shell_type": "shell_command",
        "visibility": "list",
        "supported_in_api": true,
        "priority": priority,
        "base_instructions": INSTRUCTIONS,
        "support_verbosity": false,
        "apply_patch_tool_type": "freeform",
        "truncation_policy": {"mode": "tokens", "limit": result_limit(model)},
        "context_window": declared_window(model),
        "experimental_supported_tools": [],
    });
    model.with_images(entry, "input_modalities", json!(["text", "image"]))
}
