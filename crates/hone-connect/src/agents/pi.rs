//! Pi. Oh My Pi and OpenClaw grew from it, and describe a provider alike.

use serde_json::{Value, json};

use crate::agent::{Agent, LaunchMode, TIMEOUT_SECONDS};
use crate::key_inputs::edit_at;
use crate::{Key, ServedModel, Target};

pub const FOLDER_VARIABLE: &str = "PI_CODING_AGENT_DIR";

pub const AGENT: Agent = Agent {
    name: "pi",
    title: "Pi",
    program: "pi",
    min_window: 24_000,
    notes: |_| Vec::new(),
    files: |environment| {
        let folder = environment.path_or(FOLDER_VARIABLE, ".pi/agent");
        vec![folder.join("models.json"), folder.join("settings.json")]
    },
    keys: |context| {
        let settings = vec![
            Key::new(&["defaultProvider"], "hone"),
            context.model_key(&["defaultModel"], ""),
            Key::new(&["httpIdleTimeoutMs"], TIMEOUT_SECONDS * 1000),
        ];
        let settings = context.with_edits(settings, 1, enable_models);
        vec![vec![Key::provider(&["providers"], provider_entry(context.target))], settings]
    },
    launch: LaunchMode::Folder(
        FOLDER_VARIABLE,
        &["packages", "extensions", "skills", "prompts", "themes"],
    ),
};

/// Pi starts with the first of the enabled models, if the default is not among them.
pub fn enable_models(settings: &mut Value) {
    let ours = Value::from("hone/*");
    edit_at(settings, "enabledModels", &|it| {
        if let Some(patterns) = it.as_array_mut().filter(|it| !it.is_empty() && !it.contains(&ours))
        {
            patterns.insert(0, ours.clone());
        }
    });
}

pub fn provider_entry(target: &Target) -> Value {
    let entry = |model: &ServedModel| {
        let entry = json!({
            "id": model.id,
            "name": model.id,
            "reasoning": true,
            "contextWindow": model.window,
            "maxTokens": model.output_limit(),
        });
        model.with_images(entry, "input", json!(["text", "image"]))
    };
    json!({
        "baseUrl": target.openai_url(),
        "api": "openai-completions",
        "apiKey": target.key_or_dummy(),
        "models": Value::from_iter(target.models().map(entry)),
    })
}
